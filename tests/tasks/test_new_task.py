"""A task that Octavo has never heard of, written as its module would be, and registered in one line."""

import json
from array import array

import numpy as np
import pytest
from mlflow import MlflowClient
from onnx import helper

import octavo
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import Mean
from octavo.report.summary import show
from octavo.tasks import TASKS
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder
from octavo.tasks.display import Display, summaries
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import Recogniser
from octavo.tasks.scoring import Scoring
from octavo.tracking.store.location import locate
from tests.datasets.builders import flat
from tests.tasks.builders import write_model

SHIFT = Metric(
    "shift_lux",
    "shift in brightness",
    unit="lux",
    higher_is_better=False,
    decimals=4,
    limit=Limit("max_shift", 5.0, "The brightness shifts by {}"),
)


class Shifts(Accumulator):
    def __init__(self):
        self.shifts = array("d")

    def against_reference(self, answer, reference):
        self.shifts.append(abs(answer - reference))
        return self.shifts[-1]

    def statistics(self):
        return {SHIFT.name: Mean(np.array(self.shifts))} if self.shifts else {}


class LightMeters(Recogniser):
    def recognises(self, model):
        return model.outputs == ((1, 1),)


class LuxDecoder(Decoder):
    def decode(self, outputs):
        return next(iter(outputs.values())).item()


class LuxScoring(Scoring):
    against_float = (SHIFT,)

    def accumulator(self):
        return Shifts()


class LuxDisplay(Display):
    def explain(self, answer, sample, classes):
        return Prediction(image=sample.name, outputs=summaries({"lux": np.array([answer])}))


BRIGHTNESS = Task(recogniser=LightMeters(), decoders={None: LuxDecoder}, scoring=LuxScoring(), display=LuxDisplay())


@pytest.fixture(autouse=True)
def light_meter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TASKS, "brightness", BRIGHTNESS)
    nodes = [
        helper.make_node("Conv", ["image", "w"], ["a"], "conv"),
        helper.make_node("ReduceMean", ["a"], ["b"], axes=[1, 2, 3]),
        helper.make_node("Flatten", ["b"], ["lux"]),
    ]
    weights = {"w": np.random.default_rng(0).random((16, 3, 3, 3), "f4")}
    write_model(tmp_path / "m.onnx", nodes, [1, 3, 16, 16], {"lux": [1, 1]}, weights)
    flat(tmp_path / "d", 24)


RECIPE = ["quant.samples=12", "quant.mode=weights", "gate.max_size=9"]


def test_it_is_recognised_scored_gated_reported_and_logged(tmp_path, capsys):
    result = octavo.quantize("m.onnx", "d", "q.onnx", report="r.html", register="meter", overrides=RECIPE)
    assert (result.spec.task, result.metric, result.higher_is_better) == ("brightness", "shift_lux", False)
    assert result.verdict.status == "pass" and "limit of 5 (gate.max_shift)" in result.verdict.summary
    assert result.score.value > 0

    show([result])
    for text in capsys.readouterr().out, (tmp_path / "r.html").read_text("utf-8"):
        assert SHIFT.show(result.score.value) in text
    assert "shift in brightness" in text

    client = MlflowClient(locate().uri)
    experiment = client.get_experiment_by_name("octavo")
    (run,) = client.search_runs([experiment.experiment_id])
    assert (run.data.metrics["shift_lux"], run.data.params["gate.max_shift"]) == (result.score.value, "5.0")
    assert "tags.`score`" in json.dumps(experiment.tags)
    assert run.data.tags["score"] == f"{SHIFT.words} {SHIFT.show(result.score.value)}"
    assert octavo.predict("q.onnx", "d/0.png")[0].outputs[0].name == "lux"


def test_its_name_and_its_gate_key_are_settings_like_any_other():
    result = octavo.quantize("m.onnx", "d", "q.onnx", overrides=[*RECIPE, "task=Brightness", "gate.max_shift=0"])
    assert result.verdict.status == "fail" and "gate.max_shift" in result.verdict.reasons[0]
    with pytest.raises(octavo.OctavoError, match=r'gate\.max_shif: unknown key; did you mean "max_shift"'):
        octavo.quantize("m.onnx", "d", "q.onnx", overrides=["gate.max_shif=1"])
