"""The rewrites for integer-only targets must leave the outputs and the multiply-adds as they were."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from octavo.graph.exact.activations import fold_hard_sigmoids
from octavo.graph.exact.parts import find_blocks, part_channels
from octavo.graph.exact.twins import twin_channels, unread_channels
from tests.graph.exact.test_passes import convolutions, operators, rewritten
from tests.quantizer.nets import Net, swish


def excited(net, x):
    """Through a squeeze-and-excite gate."""
    pooled = net.conv(net.op("GlobalAveragePool", x), 4, 1, then="Relu")
    return net.op("Mul", x, net.op("HardSigmoid", net.conv(pooled, net.channels[x], 1), alpha=0.3, beta=0.4))


@given(
    order=st.permutations(range(12)),
    cuts=st.sets(st.sampled_from([2, 5, 7, 10]), min_size=1),
    gate=st.sampled_from(["Sigmoid", "HardSigmoid"]),
    then=st.sampled_from([None, "Relu", "Relu6"]),
    stride=st.sampled_from([1, 2]),
    after=st.sampled_from([excited, swish, lambda net, x: net.op("Concat", net.conv(x, 3), x, axis=1)]),
)
def test_channels_go_in_any_groups_through_a_swish_and_a_depthwise_layer(order, cuts, gate, then, stride, after):
    net, groups, origins = Net(), np.split(np.array(order), sorted(cuts)), {}
    x = net.conv(swish(net, net.conv(net.input, 12), gate), 12, groups=12, stride=stride, then=then)
    output = net.conv(after(net, x), 5, 1)

    def part(graph):
        origins.update(part_channels(graph, dict.fromkeys(find_blocks(graph), groups)))
        return True

    whole, parted = rewritten(net, output), rewritten(net, output, part)
    assert len(convolutions(parted)) == len(convolutions(whole)) + 2 * len(cuts)
    assert sum(conv.weight.size for conv in convolutions(parted)) == sum(c.weight.size for c in convolutions(whole))
    assert [list(o.channels) for o in origins.values() if o.name == "Conv0.out"][-len(groups) :] == list(
        map(list, groups)
    )


def test_a_block_whose_channels_are_an_output_is_not_parted():
    net = Net()
    assert not find_blocks(rewritten(net, net.conv(swish(net, net.conv(net.input, 8)), 8, groups=8)))


@given(unread=st.sets(st.integers(0, 3), min_size=1), twins=st.permutations(range(4, 8)))
def test_an_unread_channel_becomes_the_twin_of_any_other(unread, twins):
    net, unread = Net(), sorted(unread)
    x = net.conv(net.conv(net.input, 8, then="Relu6"), 8, groups=8, then="Relu6")
    weight = net.random.normal(size=(5, 8, 1, 1))
    weight[:, unread] = 0

    def twin(graph):
        ((first, found),) = unread_channels(graph).items()
        order = np.arange(8)
        order[found] = twins[: len(found)]
        return bool(twin_channels(graph, {first: order}))

    first, _, last = convolutions(rewritten(net, net.op("Conv", x, weight), twin))
    assert last.weight.all() and (first.weight[unread] == first.weight[list(twins[: len(unread)])]).all()


@given(st.integers(2, 20))
def test_a_gates_hard_sigmoid_becomes_a_clip_and_a_swishs_stays(width):
    net = Net()
    graph = rewritten(net, excited(net, swish(net, net.conv(net.input, width), "HardSigmoid")), fold_hard_sigmoids)
    assert (operators(graph)["Clip"], operators(graph)["HardSigmoid"]) == (1, 1)
