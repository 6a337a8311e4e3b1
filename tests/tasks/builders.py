"""Small models whose right answers are known."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from octavo.config.spec import Spec


def spec_of(task, size=(16, 16), **keys):
    return Spec(source="model.onnx", task=task, preprocess={"size": size, "resize": "stretch"}, **keys)


def write_model(path, nodes, shape, outputs, weights=None, dtype=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("image", dtype, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def colour_classifier(path, batch="batch", nhwc=False, order=(0, 1, 2), width=16):
    """Says which colour is strongest in a 16×16 image. Class `i` is the colour `order[i]`; None is never chosen."""
    rng = np.random.default_rng(0)
    first = rng.normal(0, 0.02, (width, 3, 3, 3)).astype("f4")
    second = rng.normal(0, 0.01, (width, width, 3, 3)).astype("f4")
    last = np.zeros((width, len(order)), "f4")
    for colour in range(3):
        first[colour, colour, 1, 1] = second[colour, colour, 1, 1] = 1
        last[colour, order.index(colour)] = 8
    nodes = [
        helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2] if nhwc else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "first"], ["a"], "first_conv", pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "second"], ["c"], "second_conv", pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("GlobalAveragePool", ["d"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "last"], ["scores"], "head"),
    ]
    shape = [batch, 16, 16, 3] if nhwc else [batch, 3, 16, 16]
    weights = {"first": first, "second": second, "last": last}
    return write_model(path, nodes, shape, {"scores": [batch, len(order)]}, weights)


def scaler(path, *factors, channels=3):
    """An output for each factor: the 16×16 image times it."""
    nodes = [helper.make_node("Mul", ["image", f"k{i}"], [f"out{i}"]) for i in range(len(factors))]
    shape = [1, channels, 16, 16]
    weights = {f"k{i}": np.array(factor, "f4") for i, factor in enumerate(factors)}
    return write_model(path, nodes, shape, {f"out{i}": shape for i in range(len(factors))}, weights)


def constant(path, value, size=(64, 64)):
    """Gives `value` for any image."""
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["peak"], keepdims=0),
        helper.make_node("Mul", ["peak", "zero"], ["nothing"]),
        helper.make_node("Add", ["value", "nothing"], ["out"]),
    ]
    weights = {"zero": np.zeros((), "f4"), "value": np.asarray(value, "f4")}
    return write_model(path, nodes, [1, 3, *size], {"out": list(np.shape(value))}, weights)


def red_finder(path):
    """A detector that ends in NMS: one box of class 1 if the 64×64 image is red, and no rows otherwise."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
        helper.make_node("Gather", ["pooled", "red"], ["redness"], axis=1),
        helper.make_node("Reshape", ["redness", "ones"], ["scores"]),
        helper.make_node("NonMaxSuppression", ["boxes", "scores", "most", "half", "half"], ["chosen"]),
        helper.make_node("Gather", ["chosen", "third"], ["which"], axis=1),
        helper.make_node("Gather", ["table", "which"], ["out"]),
    ]
    weights = {
        "red": np.array([0]),
        "ones": np.array([1, 1, 1]),
        "boxes": np.array([[[16, 16, 48, 48]]], "f4"),
        "most": np.array([10]),
        "half": np.array([0.5], "f4"),
        "third": np.array(2),
        "table": np.array([[0, 16, 16, 48, 48, 1, 0.9]], "f4"),
    }
    return write_model(path, nodes, [1, 3, 64, 64], {"out": ["found", 7]}, weights)
