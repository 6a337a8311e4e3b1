"""Outputs of every kind, scored as a generic model's are."""

import numpy as np
import pytest

from octavo.metrics.closeness import Closeness
from octavo.metrics.statistics import UNKNOWN


def scored(pair, samples=12):
    """`pair` makes one sample's quantized and float output from a random generator."""
    accumulator, rng = Closeness(), np.random.default_rng(0)
    for _ in range(samples):
        actual, expected = pair(rng)
        accumulator.against_reference({"y": np.asarray(actual)}, {"y": np.asarray(expected)})
    return {name: statistic.value for name, statistic in accumulator.statistics().items()}


@pytest.mark.parametrize("pixels", [640, 1])
@pytest.mark.parametrize("channels_last", [False, True])
def test_lost_scores_are_not_hidden_by_the_boxes_beside_them(pixels, channels_last):
    def pair(rng):
        scores = np.where(rng.random((1, 2, 500)) < 0.004, 0.9, 1e-4)
        table = np.concatenate([rng.uniform(0, pixels, (1, 4, 500)), scores], axis=1)
        ruined = table * np.array([1, 1, 1, 1, 0, 0])[:, None]
        return (ruined.swapaxes(1, 2), table.swapaxes(1, 2)) if channels_last else (ruined, table)

    assert scored(pair)["sqnr_db"] == pytest.approx(0, abs=0.1)


def test_a_dead_channel_and_a_class_that_never_turns_up_are_no_parts_of_their_own():
    def features(rng):
        y = rng.normal(np.array([0, 0, -2.5])[:, None], 1, (1, 3, 200)).clip(0) * np.array([1, 1, 0.01])[:, None]
        return y.round(2), y

    def scores(rng):
        y = rng.random((1, 3)) * (1, 1, 1e-4)
        return y.round(2), y

    assert scored(features)["sqnr_db"] > 35 and scored(scores)["sqnr_db"] > 35


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, str])
def test_class_numbers_are_scored_by_the_share_that_match(dtype):
    def pair(rng):
        classes = rng.integers(0, 19, (1, 10, 10))
        other = classes.copy()
        other[0, 0, :2] = (other[0, 0, :2] + 9) % 19
        return other.astype(dtype), classes.astype(dtype)

    assert scored(pair) == {"matches": 98}


def test_eight_bit_pixels_are_quantities_and_indices_are_not():
    def pixels(rng):
        image = rng.integers(1, 255, (1, 32, 32))
        return np.uint8(image + rng.integers(-1, 2, image.shape)), np.uint8(image)

    def indices(rng):
        order = rng.permutation(100)
        return order[[1, 0, *range(2, 100)]], order

    assert scored(pixels) == {"sqnr_db": pytest.approx(39.1, abs=0.3)}
    assert scored(indices) == {"matches": 98}


def test_lists_of_different_lengths_are_paired_by_value():
    def boxes(rng):
        rows = rng.uniform(0, 100, (50, 4))
        return rows[1:] + rng.normal(0, 0.289, (49, 4)), rows

    def places(rng):
        found = np.stack([np.arange(20), rng.integers(0, 9, 20)])
        return found[:, 5:], found

    assert scored(boxes) == {"sqnr_db": pytest.approx(40, abs=0.5), "matches": 98}
    assert scored(places) == {"matches": 75}
    assert scored(lambda rng: (np.zeros((0, 4)), rng.random((3, 4)))) == {"matches": 0}


def test_a_constant_is_measured_against_its_own_size():
    assert scored(lambda rng: ([1.501] * 3, [1.5] * 3)) == {"sqnr_db": pytest.approx(63.5, abs=0.1)}


def test_outputs_that_are_always_empty_prove_nothing():
    accumulator = Closeness()
    accumulator.against_reference({"y": np.zeros((0, 4))}, {"y": np.zeros((0, 4))})
    assert accumulator.statistics()["matches"].estimate() == UNKNOWN
