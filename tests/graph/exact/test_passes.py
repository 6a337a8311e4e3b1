"""Each pass must change the generated graph in the stated way, and leave its outputs as they were."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.graph import exact
from octavo.graph.exact.channels import pad_channels
from octavo.graph.exact.convolution import Conv
from octavo.graph.exact.edit import origins
from octavo.graph.exact.stem import widen_stem
from octavo.graph.exact.transposes import join_split_transposes
from octavo.graph.variants import with_variants
from tests.quantizer.nets import Net, run

widths = st.integers(2, 20)
kernels = st.sampled_from([1, 2, 3, 5])


def rewritten(net, output, *passes):
    original, images = net.model(output), net.images(2)
    model = ir.from_proto(net.model(output))
    model, left_out = exact.rewrite(model, with_variants(model, {"image": images[0]}), passes)
    assert not left_out
    result = ir.to_proto(model)
    onnx.checker.check_model(result)
    assert result.graph.output == original.graph.output
    batch = [np.concatenate(images)]
    np.testing.assert_allclose(run(result, batch)[0], run(original, batch)[0], rtol=1e-4, atol=1e-4)
    return model.graph


def operators(graph):
    return Counter(node.op_type for node in graph)


def convolutions(graph):
    return list(filter(None, map(Conv.of, graph)))


@given(st.sampled_from(["divide first", "multiply first", "reciprocal", "operator", "gate"]), widths)
def test_hard_swish_in_any_spelling_becomes_hard_sigmoid(spelling, width):
    net = Net()
    x = net.conv(net.input, width)
    if spelling == "operator":
        y = net.op("HardSwish", x)
    else:
        clipped = net.op("Clip", net.op("Add", x, 3.0), 0.0, 6.0)
        y = net.op("Mul", x, clipped) if spelling == "multiply first" else clipped
        y = net.op("Mul", 1 / 6, y) if spelling == "reciprocal" else net.op("Div", y, 6.0)
        y = net.op("Mul", y, x) if spelling in ("divide first", "reciprocal") else y
    found = operators(rewritten(net, y, exact.fuse_hard_gates))
    assert found == Counter(Conv=1, HardSigmoid=1, Mul=spelling != "gate")


def test_a_clip_that_is_no_hard_sigmoid_stays():
    net = Net()
    y = net.op("Div", net.op("Clip", net.op("Add", net.input, 3.0), 0.0, 6.0), 5.0)
    assert operators(rewritten(net, y, exact.fuse_hard_gates))["Clip"] == 1


@given(st.lists(st.sampled_from(["Mul", "Div", "Add", "Sub"]), min_size=1, max_size=3), st.booleans(), kernels, widths)
def test_scales_and_shifts_fold_into_the_convolution_beside_them(ops, after, kernel, width):
    net = Net(width)
    x = net.conv(net.input, width, kernel) if after else net.input
    for op in ops:
        x = net.op(op, x, net.random.uniform(0.5, 2, (width, 1, 1)))
    x = net.op("Relu", x) if after else net.conv(x, 2 * width, kernel, groups=width, pad=0)
    assert not operators(rewritten(net, x, exact.fold_affine)).keys() & set(ops)


def test_a_shift_ahead_of_a_padded_convolution_stays():
    net = Net()
    assert operators(rewritten(net, net.conv(net.op("Add", net.input, 1.0), 4), exact.fold_affine))["Add"] == 1


@given(widths)
def test_a_lone_normalisation_becomes_a_depthwise_convolution(width):
    net = Net(width)
    y = net.op("Relu", net.op("BatchNormalization", net.input, *net.random.uniform(0.5, 2, (4, width))))
    assert [conv.depthwise for conv in convolutions(rewritten(net, y, exact.fold_affine))] == [True]


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4), kernels, st.integers(1, 2))
def test_zero_padding_folds_and_the_convolution_answers_to_its_name(pads, kernel, stride):
    net = Net()
    y = net.conv(net.op("Pad", net.input, [0, 0, *pads[:2], 0, 0, *pads[2:]]), 4, kernel, stride=stride)
    (node,) = rewritten(net, y, exact.fold_pads)
    assert origins(node) == {"Pad0", "Conv1"}


@given(st.permutations(range(4)), st.booleans(), kernels)
def test_a_focus_layer_becomes_one_convolution(order, sliced, kernel):
    net = Net()
    if sliced:
        parts = [net.op("Slice", net.input, [phase // 2], [99], [2], [2]) for phase in order]
        parts = [net.op("Slice", x, [phase % 2], [99], [3], [2]) for x, phase in zip(parts, order, strict=True)]
        x = net.op("Concat", *parts, axis=1)
    else:
        x = net.op("SpaceToDepth", net.input, blocksize=2, channels=12)
        x = net.op("Gather", x, [3 * phase + c for phase in order for c in range(3)], axis=1)
    assert operators(rewritten(net, net.conv(x, 5, kernel), exact.fold_focus)) == {"Conv": 1}


@given(st.lists(st.integers(1, 6), min_size=2, max_size=3, unique=True))
def test_parallel_pools_become_a_cascade(reaches):
    net = Net()
    pools = [net.op("MaxPool", net.input, kernel_shape=[2 * r + 1] * 2, pads=[r] * 4) for r in reaches]
    graph = rewritten(net, net.op("Concat", *pools, axis=1), exact.cascade_max_pools)
    assert sum(node.attributes["pads"].value[0] for node in graph if node.op_type == "MaxPool") == max(reaches)


@given(st.sampled_from(["CRD", "DCR", "Transpose"]), st.integers(2, 3), st.integers(1, 3))
def test_a_pixel_shuffle_becomes_two_simple_transposes(form, block, channels):
    net = Net(size=6)
    x = net.op("Slice", net.conv(net.input, channels * block**2), [0], [4], [3])
    if form == "Transpose":
        x = net.op("Transpose", net.op("Reshape", x, [-1, channels, block, block, 6, 4]), perm=[0, 1, 4, 2, 5, 3])
    else:
        x = net.op("DepthToSpace", x, blocksize=block, mode=form)
    found = operators(rewritten(net, x, exact.split_pixel_shuffles))
    assert (found["DepthToSpace"], found["Transpose"]) == ((1, 0) if form == "DCR" and channels > 1 else (0, 2))


@given(st.booleans(), st.sampled_from([[2, 3], [-1, -2]]), widths)
def test_a_spatial_mean_becomes_a_global_pool_and_a_flatten(keep, axes, width):
    net = Net(width, opset=18)
    y = net.op("ReduceMean", net.input, axes, keepdims=int(keep))
    y = net.op("Relu", net.op("Reshape", y, [-1, width]) if keep else y)
    found = operators(rewritten(net, y, exact.name_global_pools, exact.name_flattens))
    assert found == {"GlobalAveragePool": 1, "Flatten": 1, "Relu": 1}


@given(st.sampled_from(["nearest", "linear"]), st.sampled_from(["half_pixel", "align_corners"]), st.integers(2, 3))
def test_computed_resize_sizes_become_constant_scales(mode, transform, times):
    net = Net(size=6)
    sizes = net.op("Concat", net.op("Shape", net.input, end=2), [6 * times] * 2, axis=0)
    y = net.op("Resize", net.input, "", "", sizes, mode=mode, coordinate_transformation_mode=transform)
    assert operators(rewritten(net, y, exact.fix_resize_scales)) == {"Resize": 1}


@given(st.integers(2, 4), st.integers(1, 3), st.integers(16, 19))
def test_wide_groups_become_dense_branches(groups, times, width):
    net = Net(size=6)
    x = net.conv(net.input, groups * width, then="Relu")
    x = net.conv(x, groups * width * times, groups=groups * width, then="Relu6")
    graph = rewritten(net, net.conv(x, groups * 5, 1, groups=groups, then="Relu"), exact.split_groups)
    assert sum(conv.dense for conv in convolutions(graph)) == 2 * groups


@given(widths, st.integers(2, 4), st.booleans())
def test_a_depth_multiplier_becomes_a_true_depthwise_convolution(width, times, dense_reader):
    net = Net(width)
    y = net.conv(net.input, width * times, groups=width, then="Relu")
    graph = rewritten(net, net.conv(y, 4, 1) if dense_reader else y, exact.expand_multipliers)
    assert convolutions(graph)[0].depthwise
    assert ("Gather" in operators(graph)) != dense_reader


@given(st.integers(1, 3), st.integers(2, 7), st.integers(0, 3), st.integers(1, 2), st.sampled_from([15, 16]))
def test_a_stem_gets_a_multiple_of_four_channels(channels, kernel, pad, stride, size):
    net = Net(channels, size)
    y = net.conv(net.input, 5, kernel, stride=stride, pad=pad)
    (conv,) = convolutions(rewritten(net, y, lambda graph: bool(widen_stem(convolutions(graph)[0]))))
    if stride == 2 and size == 16 and pad >= kernel // 2 - 1:
        assert conv.weight.shape[1] == 4 * channels
    elif kernel <= 5:
        assert conv.weight.shape[1] % 4 == 0


@given(widths, widths, widths, st.sampled_from(["Relu", "Sigmoid", "Relu6"]))
def test_channels_are_padded_through_residuals_gates_and_concats(narrow, wide, side, activation):
    net = Net(size=8)
    x = net.conv(net.input, narrow)
    y = net.conv(net.conv(x, wide, 1, then=activation), wide, groups=wide, then=activation)
    y = net.op("Mul", y, net.conv(net.op("GlobalAveragePool", y), wide, 1, then="Sigmoid"))
    x = net.op("Concat", net.op("Add", x, net.conv(y, narrow, 1)), net.conv(x, side), axis=1)
    y = net.classifier(net.conv(x, narrow + side, groups=narrow + side))
    for conv in convolutions(rewritten(net, y, lambda graph: bool(pad_channels(graph, lambda _: True)))):
        assert len(conv.weight) >= 16
        assert len(conv.weight) % (16 if conv.depthwise else 8) == 0


@pytest.mark.parametrize("reader", ["output", "softmax", "scale"])
def test_channels_that_something_counts_are_not_padded(reader):
    net = Net()
    y = net.conv(net.input, 10)
    if reader != "output":
        y = net.conv(net.op("Softmax", y, axis=1) if reader == "softmax" else net.op("Mul", y, np.ones((10, 1, 1))), 16)
    assert len(convolutions(rewritten(net, y, lambda g: bool(pad_channels(g, lambda _: True))))[0].weight) == 10


@given(st.lists(st.sampled_from(["Relu", "bias", "residual", "concat"]), min_size=1, max_size=4), widths)
def test_transposes_between_convolutions_cancel(joints, width):
    net = Net()
    x = net.op("Transpose", net.conv(net.input, width), perm=[0, 2, 3, 1])
    for joint in joints:
        if joint == "concat":
            x = net.op("Concat", x, x, axis=-1)
        elif joint == "Relu":
            x = net.op("Relu", x)
        else:
            x = net.op("Add", x, net.random.normal(size=net.channels[x]) if joint == "bias" else net.op("Tanh", x))
    y = net.conv(net.op("Transpose", x, perm=[0, 3, 1, 2]), 4)
    assert "Transpose" not in operators(rewritten(net, y, exact.sink_transposes))


@given(st.integers(1, 3), widths, st.permutations(range(1, 5)))
def test_a_head_needs_one_transpose(anchors, width, perm):
    net = Net(size=anchors * width)
    x = net.op("Transpose", net.input, perm=[0, 3, 1, 2])
    y = net.op("Transpose", net.op("Reshape", x, [-1, anchors, width, 3, anchors * width]), perm=[0, *perm])
    assert operators(rewritten(net, y, join_split_transposes)) == {"Reshape": 1, "Transpose": 1}
