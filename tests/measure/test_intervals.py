"""Seeded simulations: each interval must hold the true value in about 95% of samples."""

import numpy as np
import pytest

from octavo.measure import intervals
from octavo.metrics.precision import FOUND, OBJECT, AveragePrecision
from octavo.metrics.statistics import MAX_DB, Decibels, Mean, PooledShare, Share


def estimate(statistic):
    return statistic.estimate()


def drop(before, after):
    return before.drop_to(after)


def coverage(truth, draw, trials=2000):
    rng = np.random.default_rng(0)
    return np.mean([found.low <= truth <= found.high for found in (draw(rng) for _ in range(trials))])


@pytest.mark.parametrize(("rate", "images"), [(0.03, 256), (0.75, 100), (0.5, 1300), (0.98, 500)])
def test_a_share_is_covered(rate, images):
    assert 0.93 <= coverage(100 * rate, lambda rng: estimate(Share(rng.random(images) < rate))) <= 0.97


def paired(rng, lost, gained, images):
    kind = rng.choice(4, images, p=[lost, gained, 0.75 - lost, 0.25 - gained])
    return drop(Share((kind == 0) | (kind == 2)), Share((kind == 1) | (kind == 2)))


@pytest.mark.parametrize(
    ("lost", "gained", "images"), [(0.02, 0.01, 1300), (0.02, 0.02, 256), (0.1, 0.02, 100), (0.008, 0.004, 5000)]
)
def test_a_drop_in_top1_is_covered(lost, gained, images):
    assert 0.93 <= coverage(100 * (lost - gained), lambda rng: paired(rng, lost, gained, images)) <= 0.975


@pytest.mark.parametrize("images", [20, 100, 280])
def test_a_loss_too_rare_to_be_seen_is_still_covered(images):
    assert coverage(1.0, lambda rng: paired(rng, 0.01, 0, images)) >= 0.94


def test_pairing_is_much_narrower_than_either_score():
    before = np.arange(1000) < 750
    after = np.roll(before, 5)
    paired, alone = drop(Share(before), Share(after)), estimate(Share(before))
    assert paired.value == 0
    assert paired.high - paired.low < (alone.high - alone.low) / 4


def test_a_share_of_pixels_is_covered_though_images_differ():
    def draw(rng):
        return estimate(PooledShare(1000.0 - rng.binomial(1000, rng.beta(2, 48, 64)), np.full(64, 1000.0)))

    assert 0.93 <= coverage(96, draw) <= 0.97


def test_skewed_drift_is_covered():
    truth = np.exp(0.7**2 / 2)
    assert 0.93 <= coverage(truth, lambda rng: estimate(Mean(rng.lognormal(0, 0.7, 100)))) <= 0.97


def test_decibels_are_covered():
    def draw(rng):
        signal = rng.gamma(3, 1, 64)
        return estimate(Decibels(signal, signal * rng.gamma(2, 0.5, 64) / 1000))

    assert 0.93 <= coverage(30, draw) <= 0.97


def test_a_speedup_is_covered_despite_drift_and_disturbed_rounds():
    def draw(rng):
        machine = np.linspace(1, 1.5, 20)
        times = machine * rng.lognormal(0, 0.03, (2, 20)) * np.where(rng.random((2, 20)) < 0.1, 3, 1)
        return intervals.speedup(1.4 * times[0], times[1])

    assert 0.94 <= coverage(1.4, draw) <= 0.975


def detectors(rng, images, classes=5):
    """Two detectors on the same objects: the second's scores and boxes are the first's, disturbed."""
    owner = np.repeat(np.arange(images), rng.poisson(4, images))
    objects = np.zeros(len(owner), OBJECT)
    objects["image"], objects["label"] = owner, rng.integers(classes, size=len(owner))
    image = np.concatenate([owner, rng.integers(images, size=3 * images)])
    label = np.concatenate([objects["label"], rng.integers(classes, size=3 * images)])
    real = np.arange(len(image)) < len(owner)
    ease = rng.normal(0, 0.5, images)[image]
    score, fit = real + ease + rng.normal(0, 0.7, len(image)), 1 + ease + rng.normal(0, 1, len(image))
    pair = []
    for noise in (0, 0.4):
        found = np.zeros(len(image), FOUND)
        found["image"], found["label"], found["score"] = image, label, score + rng.normal(0, noise, len(image))
        found["hit"] = real & (fit + rng.normal(-noise / 4, noise, len(image)) > 0)
        pair.append(AveragePrecision(found, objects, images, thresholds=1))
    return pair


def test_map_and_its_drop_are_covered():
    before, after = (detector.value for detector in detectors(np.random.default_rng(1), 100_000))
    assert 0.92 <= coverage(before - after, lambda rng: drop(*detectors(rng, 128)), 400) <= 0.98
    assert 0.92 <= coverage(after, lambda rng: estimate(detectors(rng, 128)[1]), 400) <= 0.98


def test_degenerate_samples_give_finite_intervals():
    same = estimate(Decibels(np.ones(5), np.zeros(5)))
    assert (same.low, same.value, same.high) == (MAX_DB,) * 3
    assert estimate(Mean(np.zeros(5))).high == 0
    alone = estimate(Mean(np.array([2.0])))
    assert alone.low < 0.01 and 100 < alone.high < np.inf
    few = intervals.speedup([2, 2, 2], [1, 1, 1])
    assert few.low < 1 < few.value < few.high
