"""A file in each version of each stored format. Once a version is released, its samples are never edited."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from octavo.commands.store import compare, moves
from octavo.config.reading import read_json
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Manifest
from octavo.graph import metadata
from octavo.jobs.publish import publish
from octavo.measure.benchmark import Benchmark
from octavo.measure.result import Evaluation, Quantization, Result
from octavo.models.resolve import resolve
from octavo.models.schema import read_params
from octavo.pipeline.planned import Fetched, PlannedModels, StageConfig
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.model_file import ModelFile
from octavo.targets import DEFAULT
from octavo.targets.machine_file import measured_cpu
from octavo.tracking.registry.pull import pull
from tests.formats.stores import restore_store

V1 = Path(__file__).parent / "v1"
V2 = Path(__file__).parent / "v2"
V3 = Path(__file__).parent / "v3"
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
# Something that a sample of version 2 holds and version 1 could not.
ADDED_IN_V2 = {
    "model.onnx": lambda read: read.version == 2,
    "manifest.json": lambda read: read.listing.samples[0].mask.name == "masks/0.png",
    "quantization.json": lambda read: "head" in read.notes[0],
    "benchmark.json": lambda read: read.int8_gain > 0,
    "params.yaml": lambda read: read.spec("net").gate.min_matches == 90,
    "spec.yaml": lambda read: read.spec.gate.min_matches == 90,
    "roster.json": lambda read: read.models["net"].spec.gate.min_matches == 90,
    "fetched.json": lambda read: read.spec.gate.min_matches == 90,
    "evaluation.json": lambda read: read.not_finite.samples == 1,
    "result.json": lambda read: read.benchmark.int8_gain > 0 and read.spec.gate.min_matches == 95,
}
ADDED_IN_V3 = {
    "model.onnx": lambda read: read.reading.scores == "logits",
    "manifest.json": lambda read: (read.listing.samples[0].text, read.listing.settled.offset) == ("007", -1),
    "params.yaml": lambda read: read.spec("net").metric == "scores.py:margin",
    "spec.yaml": lambda read: read.spec.metric == "scores.py:margin",
    "roster.json": lambda read: read.models["net"].spec.metric == "scores.py:margin",
    "fetched.json": lambda read: read.spec.metric == "scores.py:margin",
    "quantization.json": lambda read: read.trials[0].deciding.key == "gate.max_flips",
    "evaluation.json": lambda read: read.reference.class_counts == {"0": 2},
    "result.json": lambda read: read.verdict.status == "not verified",
}


def newest_version(name):
    return 3 if (V3 / name).exists() else 2 if (V2 / name).exists() else 1


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))


def raised(text):
    return json.dumps(json.loads(text) | {"version": 99})


def test_a_machine_file_of_version_1_still_plans():
    assert measured_cpu(V1.with_name("machine_v1.json"), DEFAULT).constants["node"] > 0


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
    listed = {name: int(version) for version, name in re.findall(r"(?m)^\|[^|]+\| (\d+) \|.*\| `(.+)` \|$", page)[::-1]}
    assert {path.name for path in V2.iterdir()} == {*ADDED_IN_V2, "mlflow.json"}
    assert listed == {name: newest_version(name) for name in (*names, "machine_v1.json")}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_reader_of_a_format_stops_at_the_version_of_its_newest_sample(name, tmp_path):
    with pytest.raises(OctavoError, match=f"reads up to version {newest_version(name)}"):
        SAMPLES[name][0](newer(V1 / name, tmp_path / name))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_read_and_a_newer_one_refused_by_name(name, tmp_path):
    read, holds = SAMPLES[name]
    assert holds(read(V1 / name))
    with pytest.raises(OctavoError, match=f"{name}.* format version 99"):
        read(newer(V1 / name, tmp_path / name))


@pytest.mark.parametrize("name", ADDED_IN_V2)
def test_a_sample_of_version_2_is_read_with_what_it_adds(name):
    assert ADDED_IN_V2[name](SAMPLES[name][0](V2 / name))


@pytest.mark.parametrize("name", ADDED_IN_V3)
def test_a_sample_of_version_3_is_read_with_what_it_adds(name):
    assert ADDED_IN_V3[name](SAMPLES[name][0](V3 / name))


def test_a_result_of_version_3_keeps_what_the_makers_tools_said_and_the_files_ports():
    found = Result.load(V3 / "result_micro.json").evaluation
    assert [(tool.tool, tool.ram_kb, tool.off_device) for tool in found.tools] == [
        ("tflite-micro", 7.332, None),
        ("vela", 4.352, {}),
    ]
    (port,) = found.file_inputs
    assert (port.dtype, port.zero_point, found.file_outputs[0].name) == ("int8", -128, "logits")


@pytest.mark.parametrize("folder", [V1, V2, V3], ids=["v1", "v2", "v3"])
def test_a_stored_run_and_version_are_compared_pulled_and_known_again(tmp_path, folder):
    run_id = restore_store(tmp_path, folder / "mlflow.json", V1 / "model.onnx")
    result = Result.load(V1 / "result.json")
    (row,) = compare(["baseline"])
    assert (row.version, row.champion, row.metrics["top1"]) == (1, True, result.score.value)
    assert pull("net", "out.onnx").sha256 == result.quantized.sha256
    assert [move.version for move in moves("net")] == [1]
    again = publish(result, ModelFile(V1 / "model.onnx"), "net")
    assert (again.run_id, again.new_run, again.new_version) == (run_id, False, False)
    assert pull("net@champion-portable", "out.onnx").version == 1

    result.evaluation.quantized.metrics["top5"] = result.score
    assert publish(result, ModelFile(V1 / "model.onnx"), "net").new_run
