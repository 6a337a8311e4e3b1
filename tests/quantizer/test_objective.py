"""The quantizer measures error where the gate does."""

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx import ValueInfoProto, parser

from octavo.config.spec import Spec
from octavo.quantizer.calibration.objective import directions

LAYERS = """
    w = Constant<value = float[2,3] {1, 2, 3, -4, 5, 0.5}>()
    v = Constant<value = float[2,4] {1, 2, 3, -4, 5, 0.5, 1, 7}>()
    three = MatMul(x, w)
    four = MatMul(x, v)
"""


def seeded(outputs, nodes="", **keys):
    proto = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[1,2] x) => ({outputs}) {{ {LAYERS} {nodes} }}'
    )
    graph = ir.from_proto(proto).graph
    values = [value for node in graph for value in node.outputs]
    proto.graph.ClearField("output")
    proto.graph.output.extend(ValueInfoProto(name=value.name) for value in values)
    tensors = ort.InferenceSession(proto.SerializeToString()).run(None, {"x": np.float32([[1, 2]])})
    spec = Spec(source="m.onnx", **keys)
    found = directions(spec, graph, dict(zip(values, tensors, strict=True)), np.random.default_rng(0))
    assert all(np.isfinite(direction).all() and direction.any() for direction in found.values())
    return sorted(value.name for value in found)


def test_a_classifier_with_features_beside_its_scores_is_fitted_for_the_scores():
    outputs, softmax = "float[1,4] four, float[1,3] y", "y = Softmax(three)"
    assert seeded(outputs, softmax, task="classify", reading={"outputs": ["y"]}) == ["three"]
    assert seeded(outputs, softmax, task="classify", reading={"outputs": ["four"]}) == ["four"]
    assert seeded(outputs, softmax) == ["four", "y"]


@pytest.mark.parametrize(
    ("output", "nodes"),
    [
        ("int64[1,1] y", "y = ArgMax<axis=1>(three)"),
        ("float[1,1] y", "a = ArgMax<axis=1>(three)\n y = Cast<to=1>(a)"),
        ("seq(float[1,3]) y", "y = SequenceConstruct(three, three)"),
        ("float[1,3] three, float[2,4] v, int64[2] y", "y = Shape(four)"),
    ],
)
def test_an_output_without_a_gradient_gives_way_to_the_floats_behind_it(output, nodes):
    assert seeded(output, nodes) == ["three"]


@pytest.mark.parametrize("task", ["generic", "classify"])
def test_minus_infinity_as_padding_takes_no_part(task):
    nodes = "zero = Constant<value = float[1,1] {0}>()\n pad = Log(zero)\n y = Concat<axis=1>(three, pad)"
    assert seeded("float[1,4] y", nodes, task=task) == ["y"]
