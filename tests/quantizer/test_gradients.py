import numpy as np
import onnx_ir as ir
import pytest

from octavo.graph.exact.trace import session, trace
from octavo.quantizer.calibration.gradients import Backward
from tests.quantizer.nets import Net, run


def attention(net, x):
    rows = net.op("LayerNormalization", net.op("Reshape", x, [0, 4, -1]), np.ones(64), np.zeros(64))
    scores = net.op("MatMul", rows, net.op("Transpose", rows, perm=[0, 2, 1]))
    return net.op("MatMul", net.op("Softmax", net.op("Div", scores, 30.0)), rows)


CASES = {
    "strided": lambda net, x: net.conv(x, 6, 3, stride=2, then="Sigmoid"),
    "dilated": lambda net, x: net.conv(x, 6, 3, dilations=[2, 2], then="Tanh"),
    "same padding": lambda net, x: net.conv(x, 6, 2, stride=2, auto_pad="SAME_LOWER"),
    "depthwise": lambda net, x: net.conv(x, 4, 5, groups=4, then="Relu6"),
    "grouped": lambda net, x: net.conv(x, 6, 3, groups=2, then="HardSwish"),
    "max pool": lambda net, x: net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average pool": lambda net, x: net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
    "gate": lambda net, x: net.op("Mul", x, net.op("HardSigmoid", net.op("GlobalAveragePool", x))),
    "moves": lambda net, x: net.op(
        "Concat", x, net.op("Slice", net.op("Resize", x, "", [1.0, 1, 2, 2]), [1, 2], [9, 10], [2, 3]), axis=1
    ),
    "padding": lambda net, x: net.op("Pad", x, [0, 0, 1, 2, 0, 0, 3, 0]),
    "classifier": lambda net, x: net.classifier(x),
    "attention": attention,
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_finite_differences(case):
    net = Net(4, 8)
    proto = net.model(CASES[case](net, net.input))
    model, (x,), random = ir.from_proto(proto), net.images(1), np.random.default_rng(0)
    trace(model, [{"image": x}])
    values = [value for node in model.graph for value in node.outputs]
    names = [value.name for value in values]
    tensors = dict(zip(values, session(ir.to_proto(model), names).run(names, {"image": x}), strict=True))
    (source,), (output,) = model.graph.inputs, model.graph.outputs
    seed = random.standard_normal(tensors[output].shape, np.float32)
    gradient = dict(Backward(model).run(tensors | {source: x}, {output: seed}, random))[source]
    for _ in range(3):
        nudge = 1e-3 * random.standard_normal(x.shape, np.float32)
        change = (run(proto, [x + nudge])[0] - run(proto, [x - nudge])[0]) / 2
        assert (gradient * nudge).sum() == pytest.approx(
            (seed * change).sum(), abs=3e-5 * float(np.linalg.norm(gradient))
        )
