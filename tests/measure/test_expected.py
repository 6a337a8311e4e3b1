"""The drop that the float model's confidence predicts, on simulated models whose true drop is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from octavo.core.arrays import softmax
from octavo.datasets.dataset import Record
from octavo.measure.result import Evaluation, Scores
from octavo.metrics.class_maps import ClassMap, Overlaps
from octavo.metrics.classification import ClassScores, TopK
from octavo.metrics.expected_precision import expected_drop, pairs
from octavo.metrics.precision import Matcher
from tests.gate.test_gate import around, classified, judge

IMAGES = 256


def classifier(random, count, noise, overconfidence=1.0):
    """Labels are drawn from the true probabilities, which the model's logits overstate."""
    logits = random.normal(0, 4, (count, 10))
    labels = (softmax(logits).cumsum(axis=1) > random.random((count, 1))).argmax(axis=1)
    return overconfidence * logits, overconfidence * (logits + random.normal(0, noise, logits.shape)), labels


def verdict(before, after, labels):
    ours, theirs = TopK(), TopK()
    for expected, found, label in zip(map(ClassScores, before), map(ClassScores, after), labels, strict=True):
        sample = SimpleNamespace(record=Record("image", int(label)))
        ours.against_reference(found, expected)
        ours.against_label(found, sample)
        theirs.against_label(expected, sample)
    scores = [accumulator.statistics()["top1"] for accumulator in (theirs, ours)]
    evaluation = Evaluation(
        runtime="onnxruntime",
        samples=len(labels),
        classes=10,
        reference=Scores(metrics={"top1": scores[0].estimate()}),
        quantized=Scores(metrics={"top1": scores[1].estimate()}),
        drops={"top1": scores[0].drop_to(scores[1])},
        expected_drops=ours.expected_drops(theirs),
    )
    return judge(evaluation).status


@pytest.mark.parametrize("overconfidence", [0.5, 1, 3])
@pytest.mark.parametrize(("noise", "over"), [(0.1, False), (0.42, True)])
def test_a_good_file_mostly_passes_and_one_just_over_the_limit_seldom(noise, over, overconfidence):
    random = np.random.default_rng(0)
    before, after, labels = classifier(random, 200_000, noise)
    true_drop = 100 * ((before.argmax(1) == labels).mean() - (after.argmax(1) == labels).mean())
    assert 1 < true_drop < 1.5 if over else true_drop < 0.2
    passed = np.mean([verdict(*classifier(random, IMAGES, noise, overconfidence)) == "pass" for _ in range(40)])
    assert passed <= 0.05 if over else passed >= 0.8


def test_labels_that_contradict_the_expectation_overrule_it():
    expected = {"expected_drops": {"top1": around(0.1, 0.3)}}
    agreeing, contradicting = (judge(classified(IMAGES, 200, lost, 0, **expected)) for lost in (1, 6))
    assert (agreeing.status, contradicting.status) == ("pass", "undecided")
    assert "own confidence" in agreeing.summary and "own confidence" not in contradicting.summary


def test_labels_overrule_a_large_expected_drop_only_by_a_wide_margin():
    expected = {"expected_drops": {"top1": around(2, 0.5)}}
    narrowly, widely = (judge(classified(count, 800, 5, 5, **expected)) for count in (1000, 4000))
    assert judge(classified(1000, 800, 5, 5)).status == "pass"
    assert (narrowly.status, widely.status) == ("undecided", "pass") and narrowly.images_needed > 1000


def test_the_expectation_fails_no_file_that_the_labels_find_good():
    assert judge(classified(100, 80, 3, 3, expected_drops={"top1": around(3, 1)})).status == "undecided"


@pytest.mark.parametrize("noise", [0.02, 0.6])
def test_the_expected_drop_in_map_is_near_the_true_one(noise):
    random, before, after, paired = np.random.default_rng(0), Matcher(), Matcher(), []
    for image in range(400):
        corners = np.arange(8)[:, None] * 200 + np.array([0, 0, 100, 100])
        logits = random.normal(0, 2, 8)
        objects = np.column_stack([corners + random.normal(0, 4, (8, 4)), np.zeros((8, 2))])
        objects = objects[random.random(8) < 1 / (1 + np.exp(-logits))]
        rows = [
            np.column_stack(
                [
                    corners + random.normal(0, 4 * each, (8, 4)),
                    1 / (1 + np.exp(random.normal(-logits, each))),
                    np.zeros(8),
                ]
            )
            for each in (0, noise)
        ]
        before.add(rows[0], objects), after.add(rows[1], objects), paired.append(pairs(image, rows[1], rows[0]))
    true, found = (
        before.statistic().drop_to(after.statistic()),
        expected_drop(before.statistic(), np.concatenate(paired)),
    )
    assert found.value == pytest.approx(true.value, rel=0.5, abs=0.2)


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_the_expected_drop_in_miou_is_near_the_true_one(noise, monkeypatch):
    random, ours, theirs = np.random.default_rng(0), Overlaps(), Overlaps()
    monkeypatch.setattr("octavo.datasets.labels.masks.read", lambda mask: mask.numbers)
    for _ in range(30):
        before, after, labels = (x.T.reshape(-1, 40, 40) for x in classifier(random, 1600, noise, overconfidence=2))
        expected, found = (ClassMap(x.argmax(0), 10, (40, 40), x) for x in (before, after))
        framing = SimpleNamespace(size=(40, 40), scale=(1, 1), offset=(0, 0))
        sample = SimpleNamespace(mask=SimpleNamespace(numbers=labels[0]), image_framing=framing)
        (
            ours.against_reference(found, expected),
            ours.against_label(found, sample),
            theirs.against_label(expected, sample),
        )
    true = theirs.statistics()["miou"].drop_to(ours.statistics()["miou"])
    assert ours.expected_drops(theirs)["miou"].value == pytest.approx(true.value, rel=0.15, abs=0.1)
