"""Files as the first release wrote them, from a tiny classifier of scikit-learn's digits. They are never edited."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from octavo.commands.compare import compare
from octavo.commands.promote import moves
from octavo.config.params import read_params
from octavo.config.reading import read_json
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Manifest
from octavo.graph import metadata
from octavo.jobs.publish import publish
from octavo.jobs.quantize import Quantization
from octavo.measure.benchmark import Benchmark
from octavo.measure.result import Evaluation, Result
from octavo.models.resolve import resolve
from octavo.pipeline.planned import Fetched, PlannedModels, StageConfig
from octavo.quantizer.calibration.statistics import Statistics
from octavo.tracking.location import locate
from octavo.tracking.pull import pull

V1 = Path(__file__).parent / "v1"
# Each sample's reader, and something that it must find.
SAMPLES = {
    "params.yaml": (read_params, lambda read: read.spec("net").quant.samples == 8),
    "spec.yaml": (resolve, lambda read: read.spec.classes[9] == "nine"),
    "model.onnx": (metadata.read, lambda read: (read.preprocess.size, read.recipe.samples) == ((16, 16), 8)),
    "result.json": (Result.load, lambda read: (read.metric, read.calibration_data.samples) == ("top1", 8)),
    "order.json": (StageConfig.load, lambda read: "quant" in read.settings),
    "roster.json": (PlannedModels.load, lambda read: list(read.models) == ["net"]),
    "manifest.json": (partial(read_json, Manifest), lambda read: read.source == "data/digits"),
    "fetched.json": (Fetched.load, lambda read: read.spec.task == "classify"),
    "statistics.npz": (Statistics.load, lambda read: "image" in read.tensors),
    "quantization.json": (Quantization.load, lambda read: "head" in {layer.name for layer in read.layers}),
    "evaluation.json": (Evaluation.load, lambda read: "top1" in read.drops and len(read.examples) == 1),
    "benchmark.json": (partial(read_json, Benchmark), lambda read: read.quantized.runs == 4),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))


def raised(text):
    return json.dumps(json.loads(text) | {"version": 99})


def newer(source, path):
    if path.suffix == ".onnx":
        model = onnx.load(source)
        onnx.helper.set_model_props(model, {"octavo": raised(metadata.properties(model)["octavo"])})
        onnx.save(model, path)
    elif path.suffix == ".npz":
        with np.load(source) as arrays:
            np.savez(path, **{**arrays, "contents": raised(arrays["contents"].item())})
    else:
        text = source.read_text()
        path.write_text(raised(text) if path.suffix == ".json" else text.replace("version: 1", "version: 99"))
    return path


def test_every_sample_is_listed_in_the_docs_and_opened_here():
    names = {path.name for path in V1.iterdir()}
    assert names == {*SAMPLES, "mlflow.json"}
    page = (V1.parents[2] / "docs" / "formats.md").read_text()
    assert [name for name in names if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_read_and_a_newer_one_refused_by_name(name, tmp_path):
    read, holds = SAMPLES[name]
    assert holds(read(V1 / name))
    with pytest.raises(OctavoError, match=f"{name}.* format version 99"):
        read(newer(V1 / name, tmp_path / name))


def test_a_stored_run_and_version_are_compared_pulled_and_known_again(tmp_path):
    stored, client = json.loads((V1 / "mlflow.json").read_text()), MlflowClient(locate().uri)
    experiment = client.create_experiment("octavo", (tmp_path / "artifacts").as_uri(), {"octavo.format": "1"})
    run_id = client.create_run(experiment, tags=stored["run"]["tags"]).info.run_id
    metrics = [Metric(key, value, 0, 0) for key, value in stored["run"]["metrics"].items()]
    client.log_batch(run_id, metrics, [Param(*pair) for pair in stored["run"]["params"].items()])
    client.set_terminated(run_id)
    (tmp_path / "model").mkdir()
    shutil.copy(V1 / "model.onnx", tmp_path / "model")
    client.create_registered_model("net", **stored["model"])
    client.create_model_version("net", (tmp_path / "model").as_uri(), run_id, **stored["version"])
    client.set_registered_model_alias("net", "champion", "1")

    result = Result.load(V1 / "result.json")
    (row,) = compare(["baseline"])
    assert (row.version, row.champion, row.metrics["top1"]) == (1, True, result.score.value)
    assert pull("net", "out.onnx").sha256 == result.quantized.sha256
    assert [move.version for move in moves("net")] == [1]
    again = publish(result, V1 / "model.onnx", "net")
    assert (again.run_id, again.new_run, again.new_version) == (run_id, False, False)
    assert pull("net@champion-portable", "out.onnx").version == 1

    result.evaluation.quantized.metrics["top5"] = result.score
    assert publish(result, V1 / "model.onnx", "net").new_run
