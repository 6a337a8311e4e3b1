import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.graph.exact.expectation import spell_out_expectations
from tests.graph.exact.test_passes import operators, rewritten
from tests.quantizer.nets import Net, decibels, quantize, run

perms = st.permutations([1, 2, 3]).map(lambda perm: [0, *perm])


def mean_of(net, shares, bins, outputs=1):
    return net.op("Conv", shares, net.random.normal(size=(outputs, bins, 1, 1)), net.random.normal(size=outputs))


@given(before=perms, after=perms, opset=st.sampled_from([13, 18]), steepness=st.sampled_from([1.0, 200.0]))
def test_the_mean_of_a_softmax_is_the_same_without_the_softmax(before, after, opset, steepness):
    net = Net(size=5, opset=opset)
    logits = net.op("Transpose", net.op("Mul", net.input, np.float32(steepness)), perm=before)
    shares = net.op("Transpose", net.op("Softmax", logits, axis=after[1]), perm=after)
    graph = rewritten(net, mean_of(net, shares, 3 if before[after[1]] == 1 else 5), spell_out_expectations)
    assert not {"Softmax", "Conv"} & set(operators(graph))


@pytest.mark.parametrize(("axis", "outputs"), [(2, 1), (1, 2)])
def test_a_convolution_that_is_no_such_mean_stays(axis, outputs):
    net = Net(size=5)
    graph = rewritten(net, mean_of(net, net.op("Softmax", net.input, axis=axis), 3, outputs), spell_out_expectations)
    assert operators(graph) == {"Softmax": 1, "Conv": 1}


def test_a_quantized_file_has_that_form():
    net = Net(size=16)
    head = net.conv(net.conv(net.input, 32, then="Relu"), 16, 1)
    model = net.model(mean_of(net, net.op("Softmax", head, axis=1), 16))
    written, images = quantize(model, net.images(8))[1].model, net.images(2, seed=3)
    assert "Softmax" not in {node.op_type for node in written.graph.node}
    assert decibels(run(model, images)[0], run(written, images)[0]) > 20
