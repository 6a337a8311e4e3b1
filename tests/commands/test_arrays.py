"""Models that take no single image, and data and models that are Python objects."""

import wave

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import octavo
from octavo import runtimes
from octavo.core.errors import OctavoError
from tests.datasets.builders import flat
from tests.graph.builders import build, noise, save
from tests.pipeline.projects import Project
from tests.tasks.builders import colour_classifier

LENIENT = ["gate.min_speedup=0", "gate.max_size=9", "quant.samples=16"]
PAIR = """g (float[N,4,8,8] search, float[N,4,8,8] target, int64[N] index) => (float[N,16,8,8] y) {
    a = Conv<pads=[1,1,1,1]>(search, w)
    b = Conv<pads=[1,1,1,1]>(target, w)
    both = Add(a, b)
    shift = Gather(shifts, index)
    y = Add(both, shift)
}"""


def pair(path):
    return save(build(PAIR, w=(16, 4, 3, 3), shifts=(3, 16, 1, 1)), path)


def feeds(count=40):
    return {"search": noise(count, 4, 8, 8), "target": noise(count, 4, 8, 8, seed=3), "index": np.arange(count) % 3}


def as_npz(folder, arrays):
    np.savez(folder / "feeds.npz", **arrays)
    return folder / "feeds.npz"


def as_folder(folder, arrays):
    (folder / "feeds").mkdir()
    for row, batch in enumerate(as_dicts(folder, arrays)):
        np.savez(folder / "feeds" / f"{row}.npz", **batch)
    return folder / "feeds"


def as_dicts(_, arrays):
    return [{name: x[row : row + 1] for name, x in arrays.items()} for row in range(len(arrays["index"]))]


@pytest.mark.parametrize("form", [as_npz, as_folder, as_dicts])
def test_a_model_of_three_inputs_is_quantized_scored_and_timed(tmp_path, form):
    model, data, out = pair(tmp_path / "net.onnx"), form(tmp_path, feeds()), tmp_path / "int8.onnx"
    result = octavo.quantize(onnx.load(model) if form is as_dicts else model, data, out, overrides=LENIENT)
    assert result.verdict.status == "pass" and 16 < result.evaluation.samples < 24 and result.score.value > 30
    assert octavo.evaluate(out, data, reference=model).metrics["sqnr_db"] > 30


def test_arrays_go_through_predict_bench_tinygrad_and_the_pipeline(tmp_path):
    project = Project.make(tmp_path, models={"net": {"source": "net.onnx", "data": "feeds.npz"}})
    model, data = pair(tmp_path / "net.onnx"), as_npz(tmp_path, feeds())
    project.run_stages()
    assert project.result("net").verdict.status == "pass"
    assert [found.outputs[0].shape for found in octavo.predict(model, data)] == [(1, 16, 8, 8)] * 40
    assert octavo.bench(model, overrides=[f"data={data}"], runs=2)[0].runs == 2
    assert octavo.evaluate(model, data, reference=model, runtime="tinygrad", limit=3).metrics["sqnr_db"] > 80


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda x: {"serch" if name == "search" else name: x[name] for name in x},
            'input "search" .*received .*"serch"',
        ),
        (lambda x: x | {"target": x["target"][:, :3]}, '"target" to have the shape N×4×8×8.*received 3×8×8'),
        (lambda x: x | {"target": x["target"].astype(np.uint8)}, '"target" to be float32, received uint8'),
        (lambda x: x | {"index": x["index"][:5]}, '"index" of shape \\[5\\]'),
        (lambda x: x | {"search": x["search"].astype(object)}, '"search" holds pickled Python objects'),
    ],
    ids=["key", "shape", "type", "count", "pickle"],
)
def test_a_wrong_array_is_named_with_what_was_expected(tmp_path, change, message):
    with pytest.raises(OctavoError, match=message):
        octavo.quantize(pair(tmp_path / "net.onnx"), as_npz(tmp_path, change(feeds())), tmp_path / "int8.onnx")


def signals():
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(2, 32, 5), torch.nn.ReLU(), torch.nn.Conv1d(32, 64, 5), torch.nn.AdaptiveAvgPool1d(1)
    module, x = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(64, 4)).eval(), torch.randn(64, 2, 50)
    x += 3 * torch.randn(64, 2, 1)
    return module, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, module(x).argmax(1)), batch_size=8)


def test_a_module_and_a_data_loader_give_a_file_and_a_verdict(tmp_path):
    result = octavo.quantize(*signals(), tmp_path / "int8.onnx", overrides=LENIENT)
    assert (result.metric, result.evaluation.reference.metrics["top1"].value) == ("top1", 100)
    assert result.evaluation.quantized.metrics["sqnr_db"].value > 25


@pytest.mark.parametrize(("limit", "status"), [(1, "pass"), (0, "fail")])
def test_the_gate_judges_the_users_own_metric(tmp_path, limit, status):
    result = octavo.quantize(
        pair(tmp_path / "net.onnx"),
        as_dicts(tmp_path, feeds()),
        tmp_path / "int8.onnx",
        metric=lambda outputs, target: -abs(outputs - target).mean(),
        overrides=[*LENIENT, f"gate.max_metric_drop={limit}"],
    )
    assert (result.metric, result.verdict.status) == (
        "metric",
        status,
    ) and "gate.max_metric_drop" in result.verdict.summary


def test_a_list_of_paths_is_data_too(tmp_path):
    paths, model = sorted(flat(tmp_path / "images", 9).iterdir()), colour_classifier(tmp_path / "net.onnx")
    assert octavo.evaluate(model, paths[:4], reference=model).samples == 4


def test_a_real_trackers_head_and_a_voice_detector(shared, tmp_path):
    with runtimes.load(shared / "models/nanotrackv3_backbone.onnx") as backbone:
        shape = backbone.inputs[0].shape[2:]
        paths = sorted((shared / "data/coco50/val2017").iterdir())[:40]
        images = [
            np.float32(Image.open(path).convert("RGB").resize(shape))[..., ::-1].transpose(2, 0, 1) for path in paths
        ]
        features = np.concatenate([backbone.run({backbone.inputs[0].name: x[None].copy()})[0] for x in images])
    head = onnx.load(shared / "models/nanotrackv3_head.onnx")
    sides = {value.name: value.type.tensor_type.shape.dim[2].dim_value for value in head.graph.input}
    arrays = {name: features if side > 8 else features[:, :, 4:12, 4:12] for name, side in sides.items()}
    found = octavo.quantize(
        shared / "models/nanotrackv3_head.onnx",
        as_npz(tmp_path, arrays),
        tmp_path / "head.onnx",
        overrides=["quant.samples=28"],
    )
    assert found.score.value >= 25

    with wave.open(str(shared / "data/speech.wav")) as file:
        sound = np.frombuffer(file.readframes(576 * 200), np.int16).reshape(200, 576) / np.float32(32768)
    data = as_npz(tmp_path, {"input": sound, "state": np.zeros((200, 2, 1, 128), "f4"), "sr": np.array(16000)})
    found = octavo.quantize(
        shared / "models/silero_vad.onnx", data, tmp_path / "vad.onnx", overrides=["quant.samples=100"]
    )
    assert found.score.value > 10 and found.size_ratio < 0.55
    assert octavo.bench(tmp_path / "vad.onnx", overrides=[f"data={data}"], runs=2)[0].runs == 2
