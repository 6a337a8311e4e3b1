"""`quant.search`."""

import onnx
import pytest

import octavo
from octavo.core.errors import OctavoError
from octavo.jobs import search
from tests.cli.test_actions import LENIENT, user  # noqa: F401
from tests.quantizer.nets import Net

pytestmark = pytest.mark.usefixtures("user")


def searched(*settings, **options):
    overrides = [*LENIENT, "quant.search=true", *settings]
    return octavo.quantize("net.onnx", "my images", "out.onnx", overrides=overrides, **options)


def test_it_finds_the_first_file_that_keeps_the_limit_and_changes_no_setting(tmp_path):
    (fastest,) = searched("quant.per_channel=false").trials
    limit = fastest.score.value + 3
    result = searched("quant.per_channel=false", f"gate.min_sqnr={limit}", report="report.html")
    (chosen,) = (trial for trial in result.trials if trial.chosen)
    assert chosen.keeps_limits and chosen.integer_layers < fastest.integer_layers and result.score.value > limit - 1
    assert not any(trial.keeps_limits for trial in result.trials if trial.integer_layers > chosen.integer_layers)
    assert not result.spec.quant.per_channel and len(result.trials) <= search.MOST_TRIALS
    assert "What the search tried" in (tmp_path / "report.html").read_text()


def test_it_never_sees_the_images_of_the_verdict(monkeypatch):
    seen, tally = set(), search.tally
    monkeypatch.setattr(
        search,
        "tally",
        lambda data, *more, **keys: seen.update(s.name for s in data.dataset.samples) or tally(data, *more, **keys),
    )
    result = searched()  # with fewer images than calibration would take
    assert (len(seen), result.evaluation_data.samples, result.evaluation_data.note) == (42, 18, None)


def test_where_no_file_keeps_the_limit_it_gives_the_most_exact_and_says_so():
    result = searched("gate.min_sqnr=140")
    assert search.NONE_KEPT in result.notes and result.verdict.status == "fail"
    assert max(result.trials, key=lambda trial: trial.score.value).chosen


def test_on_stand_in_images_a_classifier_is_held_to_decibels_as_the_gate_holds_it():
    net = Net()
    scores = net.op("GlobalAveragePool", net.conv(net.conv(net.input, 64, then="Relu"), 10, 1))
    onnx.save(net.model(net.op("Flatten", scores)), "net.onnx")
    overrides = [*LENIENT, "task=classify", "quant.search=true", "gate.max_flips=0", "gate.max_drop=0"]
    result = octavo.quantize("net.onnx", "builtin:photographs", "out.onnx", overrides=overrides)
    assert [(trial.metric, trial.keeps_limits) for trial in result.trials] == [("sqnr_db", True)]
    assert result.metric == "sqnr_db" and search.NONE_KEPT not in result.notes


@pytest.mark.parametrize("setting", ["quant.mode=weights", "quant.max_error=3", "quant.engine=onnxruntime"])
def test_a_recipe_with_nothing_to_search_is_refused(setting):
    with pytest.raises(OctavoError, match="search"):
        searched(setting)
