"""Each awkward kind of model file, all the way to an int8 file that stands in for it."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import octavo
from octavo.models.resolve import resolve
from tests.datasets.builders import flat
from tests.graph.builders import build, run, save

CONV = "Conv<pads=[1,1,1,1]>"
STEM = f"a = {CONV}(x, w, b)\n r = Relu(a)\n"
FEATURES = "(float[N,3,8,8] x) => (float[N,16,8,8] y)"
KINDS = {
    "shared weight": f"{FEATURES} {{ {STEM} c = {CONV}(r, v, b)\n y = {CONV}(c, v, b) }}",
    "fixed batch": f"(float[4,3,8,8] x) => (float[4,16,8,8] y) {{ {STEM} y = {CONV}(r, v) }}",
    "free sides": f"(float[N,3,H,W] x) => (float[N,16,H,W] y) {{ {STEM} y = {CONV}(r, v) }}",
    "channels last": f"""(float[N,8,8,3] i) => (float[N,8,8,16] y) {{
        x = Transpose<perm=[0,3,1,2]>(i)\n {STEM} c = {CONV}(r, v)\n y = Transpose<perm=[0,2,3,1]>(c) }}""",
    "uint8 input": f"""(uint8[N,3,8,8] i) => (float[N,16,8,8] y) {{
        f = Cast<to=1>(i)\n x = Div(f, full)\n {STEM} y = {CONV}(r, v) }}""",
    "two outputs": f"(float[N,3,8,8] x) => (float[N,16,8,8] y, float[N,16,8,8] r) {{ {STEM} y = {CONV}(r, v) }}",
    "branch": f"""{FEATURES} {{ {STEM} top = ReduceMax<keepdims=0>(r)\n dim = Less(top, full)
        c = If<then_branch = t () => (float[N,16,8,8] p) {{ p = {CONV}(r, v) }},
               else_branch = e () => (float[N,16,8,8] q) {{ q = Neg(r) }}>(dim)
        y = {CONV}(c, v) }}""",
    "loop": f"""{FEATURES} {{ {STEM}
        y = Loop<body = l (int64 n, bool go, float[N,16,8,8] s) => (bool more, float[N,16,8,8] next) {{
            more = Identity(go)\n next = {CONV}(s, v) }}>(twice, yes, r) }}""",
    "empty nms": f"""(float[1,3,8,8] x) => (float[1,16,8,8] y, float[?,4] kept) {{ {STEM} y = {CONV}(r, v)
        boxes = Reshape(y, rows)\n best = ReduceMean<axes=[2]>(boxes)\n scores = Transpose<perm=[0,2,1]>(best)
        chosen = NonMaxSuppression(boxes, scores, twice, half, full)\n which = Gather<axis=1>(chosen, twice)
        table = Flatten<axis=2>(boxes)\n kept = Gather(table, which) }}""",
}
WEIGHTS = {"w": (16, 3, 3, 3), "v": (16, 16, 3, 3), "b": (16,), "rows": [1, -1, 4], "twice": np.int64(2), "yes": True}


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        *((kind, "octavo") for kind in KINDS),
        *((kind, "onnxruntime") for kind in ("branch", "empty nms", "uint8 input")),
    ],
)
def test_the_quantized_file_is_a_drop_in_replacement(tmp_path, monkeypatch, kind, engine):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    model = build(f"g {KINDS[kind]}", **WEIGHTS, full=np.float32(255), half=np.float32(0.5))
    flat(Path("images"), 12)
    # With uint8 weights, the stock file cannot saturate on a CPU without VNNI.
    recipe = ["quant.engine=onnxruntime", "quant.weights=uint8"] if engine == "onnxruntime" else []
    overrides = ["task=generic", "preprocess.size=[8,8]", *recipe]
    result = octavo.quantize(save(model, Path("m.onnx")), "images", "q.onnx", overrides=overrides)
    assert result.score.value > 25

    quantized = onnx.load("q.onnx")
    onnx.checker.check_model(quantized, full_check=True)
    assert any(tensor.data_type in (tensor.INT8, tensor.UINT8) for tensor in quantized.graph.initializer)
    assert list(quantized.graph.input) == list(model.graph.input)
    assert resolve("q.onnx").spec.preprocess.size == (8, 8)
    port = model.graph.input[0].type.tensor_type
    x = np.ones([dim.dim_value or 5 for dim in port.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(port.elem_type))
    assert [y.shape for y in run(quantized, x)] == [y.shape for y in run(model, x)]
