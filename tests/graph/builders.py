"""Small ONNX models from text, and what they compute."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph import probe
from octavo.graph.prepare import prepare


def build(text, opset=13, ir_version=8, dtype=np.float32, **weights):
    """A weight given as a tuple is a shape, filled with seeded positive and negative numbers."""
    domains = f'"" : {opset}' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    domains += ', "vendor" : 1' if "vendor." in text else ""
    proto = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{domains}]>\n{text}")
    random = np.random.default_rng(1)
    for name, weight in weights.items():
        array = (random.standard_normal(weight) / 3).astype(dtype) if isinstance(weight, tuple) else np.asarray(weight)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def classifier(shape="N,3,8,8", **options):
    """A convolution and batch normalisation before 5 class scores."""
    text = f"""g (float[{shape}] x) => (float[{shape.split(",")[0]},5] y) {{
        [conv] c = Conv<pads=[1,1,1,1]>(x, w)
        [norm] n = BatchNormalization(c, gamma, beta, mean, variance)
        [relu] r = Relu(n)
        [pool] p = GlobalAveragePool(r)
        [flat] f = Flatten(p)
        [head] y = Gemm<transB=1>(f, v, b)
    }}"""
    norm = {"gamma": (4,), "beta": (4,), "mean": (4,), "variance": np.linspace(0.5, 2, 4, dtype=np.float32)}
    return build(text, **{"w": (4, int(shape.split(",")[1]), 3, 3), "v": (5, 4), "b": (5,), **norm, **options})


def save(proto, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def prepared(proto, size=None):
    model = ir.serde.deserialize_model(onnx.load_from_string(proto.SerializeToString()))
    return prepare(model, probe.feed(model, size))


def noise(*shape, seed=2):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(model, *arrays):
    """With the runtime's default options, but for its threads and its warnings."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    proto = ir.serde.serialize_model(model) if isinstance(model, ir.Model) else model
    session = ort.InferenceSession(proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else proto, options)
    return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)})


def assert_same(first, second, *arrays, tolerance=1e-4):
    for expected, found in zip(run(first, *arrays), run(second, *arrays), strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def operators(proto):
    return [node.op_type for node in proto.graph.node]
