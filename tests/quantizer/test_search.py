"""`quant.search` and `quant.max_error`."""

import numpy as np
import onnx
import pytest

import octavo
from octavo.core.errors import OctavoError
from octavo.gate.limits import exactly
from octavo.jobs.judge import SEARCH_FAILED
from octavo.jobs.quantize import METRIC_UNUSED
from octavo.measure.result import Trial
from octavo.quantizer import search, trials
from tests.cli.test_actions import LENIENT, user  # noqa: F401
from tests.datasets.builders import class_folders
from tests.quantizer.nets import Net

pytestmark = pytest.mark.usefixtures("user")


def searched(*settings, **options):
    overrides = [*LENIENT, "quant.search=true", *settings]
    return octavo.quantize("net.onnx", "my images", "out.onnx", overrides=overrides, **options)


def test_it_finds_a_file_that_keeps_the_limit_and_changes_no_setting(tmp_path):
    (fastest,) = searched("quant.per_channel=false").trials
    limit = fastest.score.value + 3
    result = searched("quant.per_channel=false", f"gate.min_sqnr={limit}", report="report.html")
    (chosen,) = (trial for trial in result.trials if trial.chosen)
    assert chosen.keeps_limits and chosen.integer_layers < fastest.integer_layers and result.score.value > limit - 1
    assert not result.spec.quant.per_channel and len(result.trials) <= 7
    for trial in result.trials:
        figure = trial.deciding
        assert (figure.key, figure.limit, figure.estimate) == ("gate.min_sqnr", limit, trial.score)
        assert figure.estimate.low < figure.judged < figure.estimate.value
        assert trial.keeps_limits == (figure.judged >= limit)
    assert "What the search tried" in (tmp_path / "report.html").read_text()


def test_it_follows_the_users_own_metric_in_place_of_the_tasks():
    def closeness(found, target):
        return -np.abs(found - target).mean()

    loose = searched("quant.per_channel=false", "gate.min_sqnr=140", "gate.max_metric_drop=1e9", metric=closeness)
    (fastest,) = loose.trials
    assert fastest.keeps_limits and loose.verdict.status == "pass"
    limit = fastest.deciding.estimate.value / 2
    tight = searched("quant.per_channel=false", f"gate.max_metric_drop={limit}", metric=closeness)
    assert {trial.deciding.key for trial in tight.trials} == {"gate.max_metric_drop"}
    assert not tight.trials[0].keeps_limits and tight.evaluation.drops["metric"].value < limit


def test_a_metric_for_labels_is_kept_from_calibration_images_without_any(tmp_path):
    data = class_folders(tmp_path / "labelled")
    result = searched(eval_data=data, metric=lambda found, target: 1 + int(target.item()))
    assert METRIC_UNUSED in result.notes and result.trials[0].deciding.key == "gate.min_sqnr"


def test_it_never_sees_the_images_of_the_verdict(monkeypatch):
    seen, accumulate = set(), trials.accumulate
    monkeypatch.setattr(
        trials,
        "accumulate",
        lambda data, *more, **keys: (
            seen.update(s.name for s in data.dataset.samples) or accumulate(data, *more, **keys)
        ),
    )
    result = searched()  # with fewer images than calibration would take
    assert (len(seen), result.evaluation_data.samples) == (result.calibration_data.samples, 60 - len(seen))


def test_where_no_file_keeps_the_limit_it_gives_the_most_exact():
    result = searched("gate.min_sqnr=140")
    assert result.verdict.status == "fail" and not any(trial.keeps_limits for trial in result.trials)
    assert max(result.trials, key=lambda trial: trial.score.value).chosen and SEARCH_FAILED in result.notes


def test_a_file_that_misses_only_the_searchs_margin_passes_with_no_word_against_it(monkeypatch):
    figure = trials._figure
    monkeypatch.setattr(trials, "_figure", lambda *given: figure(*given).model_copy(update={"judged": -999}))
    result = searched()
    assert not any(trial.keeps_limits for trial in result.trials)
    assert result.verdict.status == "pass" and SEARCH_FAILED not in result.notes


def test_on_an_integer_only_target_it_returns_no_layer_to_float():
    result = searched("gate.min_sqnr=140", "quant.target=accelerator")
    assert len(result.trials) == 1 and all(layer.quantized for layer in result.layers)


def test_with_int16_it_gives_ever_more_layers_16_bits_and_none_float():
    result = searched("gate.min_sqnr=140", "quant.target=accelerator", "quant.int16=true")
    assert result.trials[-1].score.value > result.trials[0].score.value + 3
    assert {trial.integer_layers for trial in result.trials} == {len(result.layers)}


def test_a_budget_that_only_float_could_keep_is_refused_on_an_integer_only_target():
    with pytest.raises(OctavoError, match="the most exact file that the target allows"):
        searched("quant.max_error=140", "quant.target=accelerator")


def test_on_stand_in_images_a_classifier_is_held_to_decibels_as_the_gate_holds_it():
    net = Net()
    scores = net.op("GlobalAveragePool", net.conv(net.conv(net.input, 64, then="Relu"), 10, 1))
    onnx.save(net.model(net.op("Flatten", scores)), "net.onnx")
    overrides = [*LENIENT, "task=classify", "quant.search=true", "gate.max_flips=0", "gate.max_drop=0"]
    result = octavo.quantize("net.onnx", "builtin:photographs", "out.onnx", overrides=overrides)
    assert [(trial.metric, trial.keeps_limits) for trial in result.trials] == [("sqnr_db", True)]
    assert result.metric == "sqnr_db"


@pytest.mark.parametrize("setting", ["quant.mode=weights", "quant.engine=onnxruntime"])
def test_a_recipe_with_nothing_to_search_is_refused(setting):
    with pytest.raises(OctavoError, match="search"):
        searched(setting)


def within(error, *settings):
    overrides = [*LENIENT, f"quant.max_error={error}", *settings]
    return octavo.quantize("net.onnx", "my images", "out.onnx", overrides=overrides)


@pytest.mark.parametrize("mode", ["static", "weights"])
def test_max_error_returns_the_most_harmful_layers_to_float32_until_held_out_images_meet_it(mode, monkeypatch):
    monkeypatch.setattr(search, "_timing_decides", lambda spec: False)
    loose = within(0, f"quant.mode={mode}")
    (first,) = loose.trials
    limit = first.deciding.judged + 0.5
    tight = within(limit, f"quant.mode={mode}")
    chosen = next(trial for trial in tight.trials if trial.keeps_limits)
    assert chosen.chosen and (chosen.deciding.key, chosen.deciding.limit) == ("quant.max_error", limit)
    assert chosen.deciding.judged == chosen.deciding.estimate.value >= limit
    worst = max(loose.layers, key=lambda layer: layer.loss)
    assert [(layer.quantized, layer.loss) for layer in tight.layers if layer.name == worst.name] == [(False, 0)]
    assert first.size_ratio < chosen.size_ratio < 1


def test_max_error_is_judged_on_every_fourth_calibration_image(monkeypatch):
    counts, accumulate = [], trials.accumulate
    monkeypatch.setattr(
        trials, "accumulate", lambda data, *a, **k: counts.append(len(data.dataset)) or accumulate(data, *a, **k)
    )
    assert [within(0).calibration_data.samples // 4] == counts


def test_a_search_holds_max_error_beside_the_gates_limits():
    (trial,) = searched("quant.max_error=1").trials
    assert [figure.key for figure in trial.figures] == ["quant.max_error", "gate.min_sqnr"]


def test_an_error_that_not_even_float_meets_is_refused():
    with pytest.raises(OctavoError, match="can't be met"):
        within(1000, "quant.mode=weights")


def chosen_among(*files, noise=0.01, timed=True, seed=0):
    """Each file is its flips, its milliseconds, whether it keeps the limits, and its share of float's size."""
    random, common = np.random.default_rng(seed), {"integer_layers": 1, "metric": "flips"}
    rounds = [ms * random.lognormal(0, noise, 20) for _, ms, *_ in files]
    tried = [
        Trial(score=exactly(flips), speedup=1 / np.median(own), size_ratio=size, keeps_limits=keeps, **common)
        for (flips, _, keeps, size), own in zip(files, rounds, strict=True)
    ]
    return search.choose(tried, rounds if timed else None, max_size=0.55)


def test_it_takes_the_fastest_as_measured_and_not_as_predicted():
    assert chosen_among((10.5, 0.5, False, 0.3), (10.5, 1.0, True, 0.3), (7, 0.8, True, 0.3), (2, 1.2, True, 0.3)) == 2


def test_of_equally_fast_files_it_takes_the_most_exact_in_every_rerun():
    files = (9, 1.0, True, 0.3), (4, 1.01, True, 0.3), (6, 0.995, True, 0.3), (1, 1.0, True, 0.9)
    assert {chosen_among(*files, noise=0.05, seed=seed) for seed in range(50)} == {1}


def test_where_this_machines_timing_says_nothing_the_first_that_keeps_the_limits_is_taken():
    assert chosen_among((12, 1, False, 0.3), (9, 1, True, 0.3), (4, 0.5, True, 0.3), timed=False) == 1
