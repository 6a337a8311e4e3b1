import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.core.errors import OctavoError
from octavo.graph import opset, shapes
from tests.graph.builders import assert_same, build, noise

CONSTANTS = {"up": np.float32([1, 1, 2, 2]), "axes": [2, 3], "target": [2, 3, 1, -1], "scale": (8,)}


def converted(nodes, start, end):
    proto = build(f"g (float[2,3,8,8] x) => (float[?,?,?,?] y) {{ {nodes} }}", start, **CONSTANTS)
    model = ir.serde.deserialize_model(onnx.load_from_string(proto.SerializeToString()))
    shapes.infer(model)
    opset.convert(model, end)
    return proto, ir.serde.serialize_model(model)


@pytest.mark.parametrize(
    ("nodes", "start", "end"),
    [
        ('y = Upsample<mode="nearest", scales=[1.0, 1.0, 2.0, 2.0]>(x)', 7, 13),
        ('y = Upsample<mode="linear">(x, up)', 9, 13),
        ('y = Resize<mode="linear">(x, up)', 10, 13),
        ("y = Softmax<axis=1>(x)", 11, 13),
        ("y = ReduceMean<axes=[2,3]>(x)", 13, 18),
        ("y = ReduceMean<noop_with_empty_axes=0>(x, axes)", 18, 13),
        ("y = HardSwish(x)", 14, 13),
        ("y = Reshape<allowzero=1>(x, target)", 18, 13),
        ("y, z = Split<axis=1, num_outputs=2>(x)", 18, 13),
        ('y = Resize<antialias=0, keep_aspect_ratio_policy="stretch">(x, , up)', 19, 13),
        ("y = AveragePool<kernel_shape=[2,2]>(x)", 19, 13),
    ],
)
def test_conversion_keeps_the_outputs(nodes, start, end):
    before, after = converted(nodes, start, end)
    onnx.checker.check_model(after, full_check=True)
    assert after.opset_import[0].version == end
    assert_same(before, after, noise(2, 3, 8, 8))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[n] y = LayerNormalization(x, scale)", r'LayerNormalization \(node "n"\) blocks .* does not exist'),
        ("[n] y = Resize<antialias=1>(x, , up)", r'Resize \(node "n"\) blocks .* no "antialias"'),
    ],
)
def test_the_operator_that_blocks_a_conversion_is_named(nodes, cause):
    with pytest.raises(OctavoError, match=cause):
        converted(nodes, 18, 13)
