"""Small seeded networks, written one operator at a time."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from octavo.config.spec import Spec
from octavo.graph.exact.trace import session
from octavo.quantizer import engines


class Net:
    def __init__(self, channels=3, size=16, seed=0, batch="N", opset=17):
        self.random = np.random.default_rng(seed)
        self.input, self.shape, self.opset = "image", [batch, channels, size, size], opset
        self.nodes, self.constants, self.channels = [], [], {"image": channels}

    def constant(self, content):
        content = np.asarray(content)
        content = content.astype(np.float32) if content.dtype == np.float64 else content
        self.constants.append(numpy_helper.from_array(content, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op, *inputs, channels=None, **attributes):
        name = f"{op}{len(self.nodes)}"
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op, names, [f"{name}.out"], name, **attributes))
        counts = [self.channels[item] for item in names if item in self.channels]
        self.channels[f"{name}.out"] = channels or (sum(counts) if op == "Concat" else counts[0] if counts else None)
        return f"{name}.out"

    def conv(self, x, outputs, kernel=3, *, stride=1, groups=1, pad=None, then=None, spread=0, **attributes):
        """`spread` is how many powers of ten the output channels' sizes span."""
        width = self.channels[x] // groups
        sizes = 10 ** self.random.uniform(-spread, 0, outputs)
        weight = self.random.normal(0, np.sqrt(2 / (width * kernel**2)), (outputs, width, kernel, kernel))
        bias = self.random.normal(0, 0.2, outputs)
        if "auto_pad" not in attributes:
            attributes["pads"] = [kernel // 2 if pad is None else pad] * 4
        attributes |= {"strides": [stride] * 2, "group": groups}
        y = self.op("Conv", x, weight * sizes[:, None, None, None], bias * sizes, channels=outputs, **attributes)
        return self.op("Clip", y, 0.0, 6.0) if then == "Relu6" else self.op(then, y) if then else y

    def split(self, x, sizes, axis=1):
        first = self.op("Split", x, sizes, axis=axis)
        self.nodes[-1].output.extend(f"{first}{index}" for index in range(1, len(sizes)))
        self.channels |= zip(self.nodes[-1].output, sizes, strict=True)
        return list(self.nodes[-1].output)

    def classifier(self, x, classes=10):
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        weight = self.random.normal(0, self.channels[x] ** -0.5, (classes, self.channels[x]))
        return self.op("Gemm", pooled, weight, self.random.normal(0, 0.1, classes), transB=1, channels=classes)

    def model(self, *outputs):
        source = helper.make_tensor_value_info(self.input, onnx.TensorProto.FLOAT, self.shape)
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", [source], results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=max(9, helper.find_min_ir_version_for(opsets))
        )
        model = onnx.shape_inference.infer_shapes(model)
        if not all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
            self._describe_by_running(model)
        return model

    def _describe_by_running(self, model):
        """Shape inference gives up behind computed shapes, but a valid model states its outputs' types and ranks."""
        image = np.ones([n if isinstance(n, int) else 24 if axis else 1 for axis, n in enumerate(self.shape)], "f4")
        for output, result in zip(model.graph.output, session(model).run(None, {self.input: image}), strict=True):
            kind = helper.np_dtype_to_tensor_dtype(result.dtype)
            output.CopyFrom(helper.make_tensor_value_info(output.name, kind, [None] * result.ndim))

    def images(self, count, seed=1, size=None):
        """Noise over a level that differs by image and channel, so that pooled outputs differ too."""
        batch, channels, *sizes = (n if isinstance(n, int) else 1 for n in self.shape)
        random = np.random.default_rng(seed)
        noise = random.normal(0, 0.5, (count, batch, channels, *(size or sizes)))
        return list((noise + random.uniform(-1, 1, (count, batch, channels, 1, 1))).astype(np.float32))


def as_feeds(images, name="image"):
    return [{name: image} for image in images]


def run(model, images):
    """Each output, over all the images."""
    runner = session(model)
    return [np.concatenate(parts) for parts in zip(*(runner.run(None, {"image": x}) for x in images), strict=True)]


def exactly(model, feeds):
    runner = session(model, exact_sums=True)
    return np.concatenate([runner.run(None, feed)[0] for feed in feeds])


def decibels(expected, found):
    return 10 * np.log10(expected.var() / max(np.mean((expected - found) ** 2), 1e-30))


def run_engine(path, feeds, spec, statistics=None):
    """The engine's result, with its file parsed as `model`."""
    result = engines.quantize(path, feeds, statistics or engines.calibrate(path, feeds, spec), spec)
    return SimpleNamespace(**vars(result), model=onnx.load_from_string(result.content))


def quantize(model, images, task="generic", decode=None, preprocess=None, classes=None, **recipe):
    """Through the real planner. `images` are the model's own inputs."""
    settings = {"size": images[0].shape[2:]} | (preprocess or {})
    spec = Spec(source="net.onnx", task=task, decode=decode, preprocess=settings, classes=classes, quant=recipe)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "net.onnx"))
        return spec, run_engine(path, as_feeds(images), spec)


def swish(net, x, gate="Sigmoid"):
    return net.op("Mul", x, net.op(gate, x))


def mobile_net(batch="N"):
    """Wide enough for integers to pay, with each thing that a runtime fuses."""
    net = Net(size=32, batch=batch)
    x = net.conv(net.conv(net.input, 32, stride=2, then="Relu"), 64, then="Relu")
    x = net.op("Relu", net.op("Add", net.conv(net.conv(x, 64, then="Relu"), 64), x))
    y = net.conv(net.conv(x, 128, 1, then="Relu6"), 128, groups=128, then="Relu6")
    x = net.op("Add", x, net.conv(y, 64, 1))
    x = net.op("Concat", swish(net, net.conv(x, 64)), swish(net, net.conv(x, 64), "HardSigmoid"), axis=1)
    x = net.conv(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 128, then="Relu")
    return net, net.model(net.classifier(x))
