"""The workflow for a `.tflite` file, from quantizing to `pull`."""

import io
import re
import shutil

import numpy as np
import pytest

import octavo
from octavo import runtimes
from octavo.commands.inspect import inspect
from octavo.core.files import sha256
from octavo.models.resolve import resolve
from octavo.pipeline.stages import publish
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.litert import file
from octavo.runtimes.remote.worker import Worker
from octavo.tracking.registry.card import card
from octavo.tracking.serving.packaging import signature
from tests.pipeline.projects import NET, Project, write_classifier, write_digits

pytest.importorskip("ai_edge_litert")

READING = ["task=classify", "preprocess.resize=stretch", "preprocess.interpolation=nearest"]
LIMITS = ["gate.min_speedup=0", "gate.max_drop=10", "gate.max_size=1"]


def inspected(path):
    return inspect(resolve(path, images=False))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litert")
    write_digits(folder / "digits")
    write_classifier(folder / "net.onnx")
    overrides = [*READING, *LIMITS, "quant.target=litert"]
    return folder, octavo.quantize(folder / "net.onnx", folder / "digits", folder / "net.tflite", overrides=overrides)


def test_it_is_scored_and_timed_against_the_float_graph_on_litert(made):
    _, result = made
    assert result.verdict.eligible and result.score.value > 85
    assert {result.evaluation.runtime, result.benchmark.reference.runtime} == {"litert"}


def test_the_commands_need_no_spec_for_it(made):
    folder, _ = made
    path, digits = folder / "net.tflite", folder / "digits"
    assert octavo.evaluate(path, digits, reference=folder / "net.onnx", limit=40).metrics["top1"] > 85
    image = next((digits / "3").iterdir())
    (answer,), (expected,) = octavo.load(path)([image]), octavo.load(folder / "net.onnx", overrides=READING)([image])
    assert answer.labels[0].label == expected.labels[0].label
    assert [row.runtime for row in octavo.bench([folder / "net.onnx", path], runs=3)] == ["litert"] * 2
    text = inspected(path).text()
    assert "LiteRT, written by Octavo" in text and "target=litert" in text and "off XNNPACK" in text
    with pytest.raises(octavo.OctavoError, match="Use --runtime litert"):
        octavo.evaluate(path, digits, runtime="onnxruntime")


def test_a_file_that_takes_pixels_and_gives_answers_goes_through_the_commands_and_its_card(made, monkeypatch):
    folder, plain = made
    monkeypatch.chdir(folder)
    overrides = [*READING, *LIMITS, "quant.target=litert", "quant.input=uint8", "quant.output=answers"]
    result = octavo.quantize("net.onnx", "digits", path := folder / "ends.int8.tflite", overrides=overrides)
    assert result.verdict.eligible and abs(result.score.value - plain.score.value) < 3
    assert octavo.evaluate(path, "digits", limit=40).metrics["top1"] > 85
    image = next((folder / "digits" / "3").iterdir())
    (answer,), (expected,) = (octavo.load(each)([image]) for each in (path, folder / "net.tflite"))
    assert answer.labels[0].label == expected.labels[0].label
    text = card(result, "ends", "1", signature(ModelFile(path)), "sqlite:///store.db")
    exec(re.search(r"```python\n(import numpy.*?)```", text, re.DOTALL)[1], names := {})
    assert names["x"].dtype == np.uint8 and names["outputs"]["best_classes"].shape == (1, 5)


def test_another_tools_file_is_read_by_a_specs_keys(made, tmp_path):
    folder, _ = made
    model = file.unpack((folder / "net.tflite").read_bytes(), "net")
    model.metadata = None
    (path := tmp_path / "other.tflite").write_bytes(file.pack(model, {}))
    assert inspected(path).metadata is None
    assert octavo.evaluate(path, folder / "digits", limit=40, overrides=READING).metrics["top1"] > 85


def test_a_cut_off_or_foreign_file_is_refused_by_name(made, tmp_path):
    folder, _ = made
    content = (folder / "net.tflite").read_bytes()
    (tmp_path / "half.tflite").write_bytes(content[: len(content) // 2])
    shutil.copy(folder / "net.onnx", tmp_path / "renamed.tflite")
    for name, says in (("half", "cut off"), ("renamed", "is not a .tflite file")):
        with pytest.raises(octavo.OctavoError, match=f"{name}.tflite.*{says}"):
            inspected(tmp_path / f"{name}.tflite")


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
def test_a_hosts_worker_times_what_the_runner_sends_it(made, name):
    with runtimes.load(made[0] / name, "litert", threads=1) as runner:
        content, feed = runner.for_host(random_feed(runner.inputs))
    np.savez(arrays := io.BytesIO(), *feed.values())
    worker, request = Worker(), {"runtime": "litert", "number": 1, "threads": 1, "runs": 2, "inputs": list(feed)}
    assert worker.hello(request, b"")["devices"] == ["cpu"]
    worker.load(request | {"model_size": len(content)}, content + arrays.getvalue())
    assert len(worker.time(request, b"")) == 2


def test_the_target_is_all_that_a_project_has_to_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net = NET | {"quant": {"target": "litert"}, "gate": {"min_speedup": 0, "max_drop": 10, "max_size": 1}}
    project = Project.with_net(tmp_path, runtimes=["onnxruntime", "tinygrad"], models={"net": net})
    project.run_stages()
    publish.run(project.workspace)
    assert "octavo pull net -o net.int8.tflite" in capsys.readouterr().out
    assert octavo.pull("net", "net.tflite").sha256 == sha256(tmp_path / "models/built/net/quantize/model.tflite")
