"""Seeded generators of valid graphs, from many operators, shapes and opsets.

A block takes a feature map and returns one. The layers are wide enough that the real planner chooses integers.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from octavo.graph import opset
from tests.quantizer.nets import Net

BLOCKS, HEADS = {}, {}
LAST = np.iinfo(np.int64).max


def registered(table, since=13):
    def register(function):
        table[function.__name__] = since, function
        return function

    return register


def block(since=13):
    return registered(BLOCKS, since)


def head(since=13):
    return registered(HEADS, since)


def pick(net, *options):
    return options[net.random.integers(len(options))]


def width(net):
    return pick(net, 24, 32, 40, 48, 50)


def relu(net, x, channels=None):
    return net.conv(x, channels or width(net), then="Relu")


def linear(net, x, inputs, outputs):
    product = net.op("MatMul", x, net.random.normal(0, inputs**-0.5, (inputs, outputs)), channels=outputs)
    return net.op("Add", product, net.random.normal(0, 0.1, outputs))


def reduce(net, op, x, axes, **attributes):
    """The axes moved from an attribute to an input in opset 18."""
    if net.opset >= 18 or op == "ReduceSum":
        return net.op(op, x, axes, **attributes)
    return net.op(op, x, axes=axes, **attributes)


def several(net, op, inputs, count, channels, **attributes):
    """A node with more outputs than one."""
    first = net.op(op, *inputs, channels=channels, **attributes)
    net.nodes[-1].output.extend(f"{first}{index}" for index in range(1, count))
    net.channels |= dict.fromkeys(net.nodes[-1].output, channels)
    return list(net.nodes[-1].output)


@block()
def convolution(net, x):
    kernel, dilation = pick(net, (1, 1), (2, 1), (3, 1), (3, 2), (5, 1))
    then = pick(net, None, "Relu", "Relu6", "LeakyRelu")
    return net.conv(
        x, width(net), kernel, stride=pick(net, 1, 1, 2), dilations=[dilation] * 2, pad=kernel - 1, then=then
    )


@block()
def same_padding(net, x):
    x = net.conv(x, 32, then=pick(net, None, "Relu"))
    return net.conv(x, width(net), pick(net, 2, 3), stride=2, auto_pad=pick(net, "SAME_UPPER", "SAME_LOWER"))


@block()
def groups(net, x):
    count = pick(net, 2, 4, 32)
    return net.conv(relu(net, x, 32), pick(net, 32, 64), groups=count, then="Relu")


@block()
def residual(net, x):
    total = net.op("Add", x, net.conv(relu(net, x), net.channels[x]))
    return pick(net, lambda: total, lambda: net.op("Relu", total), lambda: net.op("Clip", total, -1.0, 4.0))()


@block()
def swish(net, x):
    x = net.conv(x, width(net))
    return net.op("Mul", x, net.op(pick(net, "Sigmoid", "HardSigmoid"), x))


@block()
def excite(net, x):
    pooled = pick(net, lambda: net.op("GlobalAveragePool", x), lambda: reduce(net, "ReduceMean", x, [2, 3]))()
    return net.op("Mul", x, net.conv(pooled, net.channels[x], 1, then=pick(net, "Sigmoid", "HardSigmoid")))


@block()
def spatial_gate(net, x):
    return net.op("Mul", x, net.conv(x, 1, then="Sigmoid"))


@block()
def activation(net, x):
    names = ["Tanh", "Elu", "Selu", "Softplus", "Softsign", "Abs", "Neg", "Celu", "Erf"]
    names += [name for name, since in (("HardSwish", 14), ("Mish", 18), ("Gelu", 20)) if net.opset >= since]
    return net.op(pick(net, *names), net.conv(x, width(net)))


@block()
def affine(net, x):
    shape = pick(net, (), (net.channels[x], 1, 1))
    return net.op(pick(net, "Mul", "Add", "Sub", "Div", "PRelu"), x, net.random.uniform(0.5, 1.5, shape))


@block()
def normalization(net, x):
    count = net.channels[x]
    scale, shift = net.random.uniform(0.5, 1.5, count), net.random.normal(0, 0.2, count)
    if net.random.random() < 0.5:
        return net.op("BatchNormalization", x, scale, shift, shift, scale)
    return net.op("InstanceNormalization", x, scale, shift, epsilon=0.1)


@block(21)
def group_normalization(net, x):
    return net.op("GroupNormalization", relu(net, x, 32), np.ones(32), np.zeros(32), num_groups=4)


@block()
def max_pool(net, x):
    options = pick(
        net, {"pads": [1] * 4}, {"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}, {"dilations": [2, 2], "pads": [1] * 4}
    )
    return net.op("MaxPool", relu(net, x), kernel_shape=[2, 2], strides=[pick(net, 1, 2)] * 2, **options)


@block()
def average_pool(net, x):
    options = {"ceil_mode": pick(net, 0, 1), "count_include_pad": pick(net, 0, 1), "pads": [pick(net, 1, 2)] * 4}
    if net.opset >= 19:
        options |= pick(net, {}, {"dilations": [1, 1]}, {"dilations": [2, 2]})
    return net.op("AveragePool", relu(net, x), kernel_shape=[3, 3], strides=[pick(net, 1, 2)] * 2, **options)


@block()
def pad(net, x):
    amounts = [0, 0, 1, 0, 0, 0, 1, 1]
    options = [{}, {"mode": "edge"}, {"mode": "reflect"}, *([{"mode": "wrap"}] if net.opset >= 19 else [])]
    if net.opset >= 18 and net.random.random() < 0.3:
        return relu(net, net.op("Pad", x, [1, 0, 1, 1], pick(net, 0.0, 0.5), [2, 3]))
    return relu(net, net.op("Pad", x, amounts, **pick(net, *options)))


@block()
def pad_for_maximum(net, x):
    lowest = pick(net, -np.inf, float(np.finfo(np.float32).min))
    padded = net.op("Pad", net.conv(x, width(net)), [0, 0, 1, 1, 0, 0, 1, 1], lowest)
    return net.op("MaxPool", padded, kernel_shape=[3, 3])


@block()
def resize(net, x):
    modes = pick(net, {}, {"mode": "linear"}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"})
    factor = pick(net, 2.0, 1.5)
    if net.opset >= 18 and net.random.random() < 0.5:
        larger = net.op("Resize", x, "", [factor, factor], axes=[2, 3], **modes)
    else:
        larger = net.op("Resize", x, "", [1, 1, factor, factor], **modes)
    return net.conv(larger, width(net), stride=2, then="Relu")


@block()
def transposed(net, x):
    weight = net.random.normal(0, net.channels[x] ** -0.5, (net.channels[x], 24, 2, 2))
    return net.conv(net.op("ConvTranspose", x, weight, strides=[2, 2], channels=24), 32, stride=2, then="Relu")


@block()
def pixel_shuffle(net, x):
    shuffled = net.op("DepthToSpace", relu(net, x, 64), blocksize=2, mode=pick(net, "CRD", "DCR"), channels=16)
    return net.conv(shuffled, width(net), stride=2, then="Relu")


@block()
def concat(net, x):
    other = net.conv(x, 16)
    other = pick(
        net, lambda: other, lambda: net.op("LogSoftmax", other, axis=1), lambda: net.op("Neg", net.op("Relu", other))
    )()
    return relu(net, net.op("Concat", relu(net, x), other, axis=pick(net, 1, -3)))


@block()
def concat_far_larger(net, x):
    """The layer behind it weighs the large part down again, so both parts matter."""
    joined = net.op("Concat", relu(net, x, 32), net.op("Mul", net.conv(x, 16), 1000.0), axis=1)
    joined = pick(
        net,
        lambda: joined,
        lambda: net.op("MaxPool", joined, kernel_shape=[1, 1]),
        lambda: net.op("Add", joined, joined),
    )()
    weight = net.random.normal(0, 0.05, (32, 48, 3, 3)) / np.r_[np.ones(32), np.full(16, 1000)][:, None, None]
    return net.op("Relu", net.op("Conv", joined, weight, pads=[1] * 4, channels=32))


@block()
def concat_rows(net, x):
    return net.conv(net.op("Concat", relu(net, x, 32), net.conv(x, 32), axis=2, channels=32), 32, stride=2)


@block()
def split(net, x):
    options = {"num_outputs": 2} if net.opset >= 18 else {}
    kept, changed = several(net, "Split", [relu(net, x, 48)], 2, 24, axis=1, **options)
    return net.op("Concat", kept, relu(net, changed), axis=1) if net.random.random() < 0.7 else relu(net, changed)


@block()
def pick_channels(net, x):
    x = relu(net, x, 40)
    if net.random.random() < 0.5:
        return net.op("Slice", x, [3], [LAST], [1], channels=37)
    return net.op("Gather", x, net.random.permutation(40)[:32], axis=1, channels=32)


@block()
def channels_last(net, x):
    """As ConvNeXt's and Swin's blocks."""
    count = net.channels[x]
    y = moved = net.op("Transpose", x, perm=[0, 2, 3, 1])
    if net.opset >= 17 and net.random.random() < 0.7:
        y = net.op("LayerNormalization", y, np.ones(count), np.zeros(count), epsilon=0.1)
    y = linear(net, net.op(pick(net, "Relu", "Tanh"), linear(net, y, count, 192)), 192, count)
    y = net.op("Add", moved, y) if net.random.random() < 0.5 else y
    return net.op("Transpose", y, perm=[0, 3, 1, 2], channels=count)


@block()
def masked_attention(net, x):
    rows = net.op("Reshape", relu(net, x, 32), [0, 4, 8, -1])
    scores = net.op("Div", net.op("MatMul", rows, net.op("Transpose", rows, perm=[0, 1, 3, 2])), 1000.0)
    weights = net.op("Softmax", net.op("Add", scores, np.triu(np.full((8, 8), -np.inf), 1)))
    shape = net.op("Concat", [-1, 32], net.op("Slice", net.op("Shape", x), [2], [4]), axis=0)
    return net.op("Reshape", net.op("MatMul", weights, rows), shape, channels=32)


@block()
def sequence(net, x):
    parts = net.op("SplitToSequence", relu(net, x, 48), np.array(24), axis=1)
    first, second = (net.op("SequenceAt", parts, np.array(index), channels=24) for index in (0, 1))
    longer = net.op("SequenceInsert", parts, relu(net, first, 16))
    return net.op("Concat", net.op("ConcatFromSequence", longer, axis=1, channels=64), second, axis=1)


@block()
def branch(net, x):
    def body(op):
        node = helper.make_node(op, [x], [name := f"{x}.{op}{len(net.nodes)}"])
        return helper.make_graph([node], op, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

    positive = net.op("Greater", net.op("ReduceMax", net.input, keepdims=0), 0.0)
    return net.op("If", positive, then_branch=body("Neg"), else_branch=body("Abs"), channels=net.channels[x])


@block()
def where(net, x):
    y = net.conv(x, width(net))
    return net.op("Where", net.op("Greater", y, 0.0), y, net.op("Mul", y, 0.1))


@block()
def double_precision(net, x):
    return net.op("Cast", net.op("Neg", net.op("Cast", x, to=TensorProto.DOUBLE)), to=TensorProto.FLOAT)


@block(16)
def grid_sample(net, x):
    points = np.stack(np.meshgrid(*[np.linspace(-0.9, 0.9, 8)] * 2), axis=-1)[None]
    batch = net.op("Concat", net.op("Shape", x, end=1), [1, 1, 1], axis=0)
    return net.op("GridSample", x, net.op("Expand", points, batch, channels=1))


@head()
def feature_map(net, x):
    return [net.conv(x, pick(net, 1, 5, 16), pick(net, 1, 3))]


@head()
def logits(net, x):
    return [net.classifier(relu(net, x))]


@head()
def inner_tensor_too(net, x):
    return [inner := relu(net, x), net.conv(inner, 8)]


@head()
def constant_too(net, x):
    return [net.conv(x, 8), net.constant(net.random.normal(size=(6, 4)))]


@head()
def class_map(net, x):
    scores = net.conv(x, 6, 1)
    return [scores, net.op("ArgMax", scores, axis=1)]


@head()
def shape_too(net, x):
    return [net.conv(x, 8), net.op("Shape", x)]


@head()
def unused_indices(net, x):
    pooled, _ = several(net, "MaxPool", [relu(net, x, 32)], 2, 32, kernel_shape=[2, 2], pads=[1] * 4)
    return [net.conv(pooled, 8)]


@head()
def length_by_image(net, x):
    """A layer on as many rows as the image has strong pixels."""
    rows = net.op("Reshape", net.op("Transpose", relu(net, x, 32), perm=[0, 2, 3, 1]), [-1, 32])
    strong = net.op(
        "Greater",
        reduce(net, "ReduceSum", rows, [1], keepdims=0),
        net.op("ReduceMean", net.op("Mul", rows, 32.0), keepdims=0),
    )
    if net.random.random() < 0.5:
        chosen = net.op("Compress", rows, strong, axis=0)
    else:
        count = net.op("ReduceSum", net.op("Cast", strong, to=TensorProto.INT64))
        chosen = net.op("Slice", rows, [0], count, [0])
    return [net.conv(x, 8), linear(net, chosen, 32, 40)]


@head()
def batched_weights(net, x):
    rows = net.op("Transpose", net.op("Reshape", relu(net, x, 64), [0, 4, 16, -1]), perm=[0, 1, 3, 2])
    return [linear(net, net.op("Relu", net.op("MatMul", rows, net.random.normal(0, 0.25, (4, 16, 48)))), 48, 24)]


@head()
def recurrent(net, x):
    op, gates = pick(net, ("LSTM", 4), ("GRU", 3), ("RNN", 1))
    columns = net.op("Transpose", reduce(net, "ReduceMean", relu(net, x, 32), [2], keepdims=0), perm=[2, 0, 1])
    weights = [net.random.normal(0, 0.12, (1, gates * 40, inputs)) for inputs in (32, 40)]
    every, last = several(net, op, [columns, *weights], 2, 40, hidden_size=40)
    if net.random.random() < 0.5:
        net.nodes[-1].output[0] = ""
        return [linear(net, last, 40, 12)]
    return [linear(net, every, 40, 12)]


def generate(seed, blocks=None, last=None):
    """A graph's builder, its model, the names of its parts, and its sizes, of which the first calibrates."""
    random = np.random.default_rng(seed)
    needed = max([13, *(BLOCKS[name][0] for name in blocks or ())])
    version = int(random.integers(needed, opset.newest() + 1))
    free = random.random() < 0.5
    net = Net(size=24, seed=seed, batch=pick(Net(seed=seed), "N", "N", 1, 2), opset=version)
    sizes = [(24, 24), (26, 30), (25, 27)] if free else [(24, 24)]
    if free:
        net.shape[2:] = "height", "width"
    known = [name for name, (since, _) in BLOCKS.items() if since <= version]
    names = list(blocks or random.choice(known, random.integers(1, 4)))
    x = net.conv(net.input, width(net), stride=pick(net, 1, 2), then="Relu")
    for name in names:
        x = BLOCKS[name][1](net, x)
    last = last or str(random.choice(list(HEADS)))
    model = net.model(*HEADS[last][1](net, x))
    onnx.checker.check_model(model)
    return net, model, [*map(str, names), last], sizes
