import numpy as np
import pytest

from octavo.gate.evidence import Evidence
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.measure.result import Evaluation, NotFinite, Scores
from octavo.metrics.metric import Metric
from octavo.metrics.statistics import Estimate, Share
from octavo.tasks import task_named
from tests.tasks.builders import spec_of

FASTER = Estimate(value=2, low=1.9, high=2.1)


def around(value, reach):
    return Estimate(value=value, low=value - reach, high=value + reach)


def classified(images, right, lost, gained, classes=1000, **more):
    index = np.arange(images)
    before, after = Share(index < right), Share((index >= lost) & (index < right + gained))
    return Evaluation(
        runtime="onnxruntime",
        samples=images,
        classes=classes,
        reference=Scores(metrics={"top1": before.estimate()}),
        quantized=Scores(metrics={"top1": after.estimate(), "flips": around(50, 1)}),
        drops={"top1": before.drop_to(after)},
        **more,
    )


def unlabelled(samples=100, **metrics):
    return Evaluation(runtime="onnxruntime", samples=samples, quantized=Scores(metrics=metrics))


def judge(evaluation, speedup=FASTER, size=0.26, stand_in=False, task="classify", cpu="x86-avx2", gain=2.0, **keys):
    evidence = Evidence(evaluation, Speed(speedup, cpu, gain), size, stand_in=stand_in)
    return decide(spec_of(task, size=(100, 200), **keys), evidence)


GOOD = classified(10_000, 8000, 50, 40)


def test_a_small_sure_drop_passes():
    verdict = judge(GOOD)
    assert (verdict.status, verdict.eligible, verdict.reasons) == ("pass", True, ())
    assert "from 80.0 to 79.9" in verdict.summary


def test_a_large_sure_drop_fails_with_the_reason():
    verdict = judge(classified(1000, 800, 300, 0))
    assert (verdict.status, verdict.eligible) == ("fail", False)
    assert "drop of 30.00 points" in verdict.summary and "gate.max_drop" in verdict.reasons[0]


@pytest.mark.parametrize(("lost", "eligible", "then"), [(10, True, "pass"), (16, False, "fail")])
def test_a_small_sample_is_undecided_and_the_count_that_it_asks_for_decides(lost, eligible, then):
    verdict = judge(classified(500, 400, lost, 8))
    assert (verdict.status, verdict.eligible) == ("undecided", eligible)
    assert f"too small to tell; about {verdict.images_needed:,} would do" in verdict.summary
    times = verdict.images_needed // 500 + 1
    assert judge(classified(500 * times, 400 * times, lost * times, 8 * times)).status == then
    times //= 2
    assert judge(classified(500 * times, 400 * times, lost * times, 8 * times)).status == "undecided"


@pytest.mark.parametrize(("images", "right", "classes"), [(50, 0, 1000), (50, 1, 1000), (5000, 500, 10), (99, 55, 2)])
def test_a_float_model_near_chance_stops_the_gate(images, right, classes):
    verdict = judge(classified(images, right, 0, 0, classes))
    assert (verdict.status, verdict.eligible) == ("fail", False)
    assert all(cause in verdict.summary for cause in ("near chance", "labels", "1,001", "preprocessing"))
    assert "max_drop" not in [check.key for check in verdict.checks]


@pytest.mark.parametrize(
    ("before", "after", "keys", "status"),
    [
        (5, 60, {}, "fail"),
        (5, 5.2, {}, "pass"),
        (60, 5, {}, "pass"),
        (0, 0, {}, "pass"),
        (30, 30, {"min_float": 20}, "fail"),
    ],
)
def test_the_gate_follows_a_labelled_metric_where_lower_is_better(monkeypatch, before, after, keys, status):
    errors = Metric("errors", "error rate", higher_is_better=False)
    monkeypatch.setattr(task_named("classify").scoring, "with_labels", (errors,))
    reference, quantized = (Scores(metrics={"errors": around(value, 1)}) for value in (before, after))
    scores = {"reference": reference, "quantized": quantized, "drops": {"errors": around(before - after, 0.3)}}
    verdict = judge(GOOD.model_copy(update=scores), gate=keys)
    assert (verdict.status, verdict.checks[0].metric) == (status, "errors")
    assert keys or f"a rise of {after - before:.2f} points" in verdict.summary


@pytest.mark.parametrize(("decibels", "status"), [(40, "pass"), (8, "fail")])
def test_where_float_gives_one_answer_the_outputs_decide(decibels, status):
    scores = unlabelled(flips=around(0, 0), sqnr_db=around(decibels, 1))
    assert judge(scores).status == "pass"
    verdict = judge(scores.model_copy(update={"one_answer": True}))
    assert (verdict.status, verdict.checks[0].metric) == (status, "sqnr_db")
    assert "baseline looks wrong" in verdict.summary


def test_maps_of_one_class_pass_nothing():
    scores = unlabelled(**{task_named("semantic").scoring.against_float[0].name: around(100, 0)})
    verdict = judge(scores.model_copy(update={"one_answer": True}), task="semantic")
    assert (verdict.status, verdict.eligible) == ("undecided", False) and "baseline looks wrong" in verdict.summary


@pytest.mark.parametrize(("metric", "keys"), [("metric", {}), ("top1", {"min_float": 0})])
@pytest.mark.parametrize(("flips", "status"), [(2, "undecided"), (60, "fail")])
def test_a_metric_of_0_for_both_models_passes_nothing_and_closeness_is_judged(metric, keys, flips, status):
    zero = {metric: around(0, 0)}
    scores = unlabelled(flips=around(flips, 1), **zero)
    verdict = judge(scores.model_copy(update={"reference": Scores(metrics=zero), "drops": zero}), gate=keys)
    assert (verdict.status, verdict.eligible) == (status, False)
    assert "baseline looks wrong" in verdict.summary and "too small" not in verdict.summary


def test_a_users_own_floor_replaces_the_test_for_chance():
    assert judge(classified(10_000, 2000, 0, 0, classes=10), gate={"min_float": 15}).status == "pass"
    assert judge(GOOD, gate={"min_float": 90}).status == "fail"


@pytest.mark.parametrize(
    ("task", "metric", "values"),
    [
        ("classify", "flips", (14, 15.1, 16)),
        ("detect", "agreement", (81, 79.9, 79)),
        ("landmarks", "drift_px", (2.5, 3.1, 3.5)),
        ("generic", "sqnr_db", (26, 24.9, 24)),
        ("generic", "matches", (96, 94.9, 94)),
    ],
)
def test_limits_without_labels(task, metric, values):
    found = [judge(unlabelled(**{metric: around(value, 0.3)}), task=task).status for value in values]
    assert found == ["pass", "undecided", "fail"]


def test_a_slower_file_fails_unless_speed_is_not_its_purpose():
    slower = around(0.2, 0.01)
    assert "slower than float" in judge(GOOD, slower, quant={"mode": "dynamic"}).reasons[0]
    for quant in ({"mode": "weights"}, {"mode": "fp16"}, {"target": "accelerator"}):
        assert judge(GOOD, slower, quant=quant).status == "pass"


def test_no_target_turns_off_the_stock_engines_speed_check():
    for target in ("accelerator", "x86-vnni"):
        assert judge(GOOD, around(0.8, 0.01), quant={"engine": "onnxruntime", "target": target}).status == "fail"


@pytest.mark.parametrize(
    ("gain", "speedup", "status", "eligible"),
    [
        (1.0, 0.9, "undecided", True),
        (1.19, 0.72, "undecided", True),
        (1.0, 0.695, "undecided", False),
        (1.0, 0.6, "fail", False),
        (1.0, 1.1, "pass", True),
        (1.2, 0.9, "fail", False),
        (None, 0.9, "fail", False),
    ],
)
def test_a_cpu_that_gains_little_from_int8_leaves_a_missed_speed_undecided(gain, speedup, status, eligible):
    verdict = judge(GOOD, around(speedup, 0.01), gain=gain)
    assert (verdict.status, verdict.eligible, verdict.images_needed) == (status, eligible, None)
    assert ("multiplies in int8" in verdict.summary) == ("octavo bench" in verdict.summary) == (status == "undecided")
    assert "within every limit" not in verdict.summary


def test_a_file_timed_away_from_its_target_is_not_failed_for_that_cpus_speed():
    away, at_home = (
        judge(GOOD, around(0.9, 0.01), cpu=cpu, quant={"target": "x86-vnni"}) for cpu in ("arm", "x86-vnni")
    )
    assert (away.status, away.eligible, at_home.status) == ("undecided", True, "fail")
    assert "made for x86-vnni, and this CPU is arm" in away.summary


def test_every_kind_of_output_must_keep_its_limit():
    verdict = judge(unlabelled(sqnr_db=around(40, 1), matches=around(60, 1)), task="generic")
    assert verdict.status == "fail" and "gate.min_matches" in verdict.summary


def test_one_answer_with_nan_fails_however_good_the_rest():
    verdict = judge(GOOD.model_copy(update={"not_finite": NotFinite(samples=1, sample="dark.png", output="y")}))
    assert verdict.status == "fail" and "dark.png" in verdict.summary


def test_fewer_than_ten_images_never_pass():
    few, enough = (judge(unlabelled(count, sqnr_db=around(60, 1)), task="generic") for count in (9, 10))
    assert (few.status, few.eligible, few.images_needed, enough.status) == ("undecided", False, 10, "pass")
    assert judge(unlabelled(3, sqnr_db=around(5, 1)), task="generic").status == "fail"


def test_a_noisy_timer_asks_for_no_more_images():
    verdict = judge(GOOD, around(1.02, 0.1))
    assert (verdict.status, verdict.eligible, verdict.images_needed) == ("undecided", True, None)
    assert "quiet machine" in verdict.summary and "images" not in verdict.summary


def test_a_file_that_is_too_large_fails():
    assert "gate.max_size" in judge(GOOD, size=0.56).reasons[0]


@pytest.mark.parametrize(
    ("task", "metric", "sound", "ruined"),
    [
        ("classify", "sqnr_db", (40, 21.8, 14.8, 10), 7.4),
        ("detect", "agreement", (97, 70), 45),
        ("landmarks", "drift_px", (1, 8), 20),
        ("embed", "cosine", (0.999, 0.95), 0.8),
    ],
)
def test_stand_in_images_fail_a_ruined_file_and_verify_no_other(task, metric, sound, ruined):
    def on_stand_ins(value, **keys):
        scores = unlabelled(**{"flips": around(60, 1), metric: around(value, value / 100)})
        return judge(scores, stand_in=True, task=task, **keys)

    for verdict in map(on_stand_ins, sound):
        assert (verdict.status, verdict.eligible, verdict.verified) == ("not verified", False, False)
        assert verdict.summary.startswith("Not verified") and verdict.checks[0].status == "undecided"
    verdict = on_stand_ins(ruined)
    assert verdict.status == "fail" and "ruined" in verdict.summary


def test_on_stand_ins_a_users_limit_can_loosen_the_line_of_ruin_but_not_tighten_it():
    for value, limit in (5, 0), (20, 40):
        verdict = judge(unlabelled(sqnr_db=around(value, 1)), stand_in=True, gate={"min_sqnr": limit})
        assert verdict.status == "not verified"
