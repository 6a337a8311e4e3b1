import numpy as np
import pytest

from octavo.measure import gate, intervals
from octavo.measure.result import Estimate, Evaluation, Scores
from octavo.tasks.statistics import Share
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
        reference=Scores(metrics={"top1": intervals.estimate(before)}),
        quantized=Scores(metrics={"top1": intervals.estimate(after), "flips": around(50, 1)}),
        drops={"top1": intervals.drop(before, after)},
        **more,
    )


def unlabelled(**metrics):
    return Evaluation(runtime="onnxruntime", samples=100, quantized=Scores(metrics=metrics))


def judge(evaluation, speedup=FASTER, size=0.26, stand_in=False, **keys):
    return gate.judge(spec_of("classify", size=(100, 200), **keys), evaluation, speedup, size, stand_in)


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


def test_labels_one_off_stop_the_gate_even_above_chance():
    assert "1-based" in judge(classified(1300, 30, 0, 0, class_offset=-1)).reasons[0]


def test_a_users_own_floor_replaces_the_test_for_chance():
    assert judge(classified(10_000, 2000, 0, 0, classes=10), gate={"min_float": 15}).status == "pass"
    assert judge(GOOD, gate={"min_float": 90}).status == "fail"


@pytest.mark.parametrize(
    ("metric", "passes", "open_", "fails"),
    [("flips", 14, 15.1, 16), ("agreement", 81, 79.9, 79), ("drift_px", 2.5, 3.1, 3.5), ("sqnr_db", 26, 24.9, 24)],
)
def test_limits_without_labels(metric, passes, open_, fails):
    found = [judge(unlabelled(**{metric: around(value, 0.3)})).status for value in (passes, open_, fails)]
    assert found == ["pass", "undecided", "fail"]


def test_a_slower_file_fails_unless_speed_is_not_its_purpose():
    slower = around(0.2, 0.01)
    assert "slower than float" in judge(GOOD, slower, quant={"mode": "dynamic"}).reasons[0]
    for quant in ({"mode": "weights"}, {"mode": "fp16"}, {"target": "accelerator"}):
        assert judge(GOOD, slower, quant=quant).status == "pass"


def test_a_noisy_timer_asks_for_no_more_images():
    verdict = judge(GOOD, around(1.02, 0.1))
    assert (verdict.status, verdict.eligible, verdict.images_needed) == ("undecided", True, None)
    assert "quiet machine" in verdict.summary and "images" not in verdict.summary


def test_a_file_that_is_too_large_fails():
    assert "gate.max_size" in judge(GOOD, size=0.56).reasons[0]


def test_stand_in_images_are_judged_in_decibels_and_never_make_a_champion():
    verdict = judge(unlabelled(flips=around(40, 1), sqnr_db=around(30, 1)), stand_in=True)
    assert (verdict.status, verdict.eligible, verdict.verified) == ("pass", False, False)
    assert "accuracy not verified" in verdict.summary.lower()
