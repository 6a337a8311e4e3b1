import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from octavo.quantizer.calibration import ranges
from octavo.quantizer.calibration.statistics import histogram, occupied
from octavo.quantizer.planning.ratios import equalize
from octavo.quantizer.planning.scales import cover
from octavo.targets.formats import UINT8, Format

METHODS = ["auto", "mse", "minmax", "percentile", "entropy"]


def counted(x):
    return occupied(histogram(np.asarray(x, np.float32)))


def rounding_error(x, low, high):
    step = (high - low) / 255
    return np.mean((np.rint(x.clip(low, high) / step) * step - x) ** 2)


@pytest.fixture(scope="module")
def heavy():
    return np.random.default_rng(0).laplace(size=2_000_000)


@given(st.floats(-1e20, 1e20).filter(lambda x: abs(x) > 1e-20))
def test_a_histogram_places_any_magnitude_within_two_percent(x):
    values, counts = counted([x, x, 0])
    assert dict(zip(counts, values, strict=True)) == {1: 0, 2: pytest.approx(x, rel=0.02)}


def test_mse_rounds_better_than_minmax_and_auto_clips_less_than_mse(heavy):
    found = {method: ranges.choose(method, *counted(heavy), 255) for method in ("mse", "auto", "minmax")}
    assert rounding_error(heavy, *found["mse"]) < 0.7 * rounding_error(heavy, *found["minmax"])
    assert found["mse"][1] < found["auto"][1] <= found["minmax"][1]


def test_percentile_matches_the_exact_one(heavy):
    assert ranges.percentile(*counted(heavy)) == pytest.approx(np.percentile(heavy, [0.001, 99.999]), rel=0.03)


def test_entropy_ignores_a_far_outlier_and_keeps_the_bulk(heavy):
    assert 5 < ranges.entropy(*counted(np.r_[heavy, 100]), 255)[1] < 40


def test_the_range_ahead_of_silu_drops_what_silu_discards(heavy):
    low, high = ranges.choose("auto", *counted(5 * heavy), 255, seen_through=lambda x: x * expit(x))
    assert -8 < low < -3
    assert high > 45


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("constant", [0, 3, -3])
def test_a_constant_tensor_gets_a_valid_scale_that_holds_it(method, constant):
    low, high = ranges.choose(method, *counted(np.full(100, constant)), 255)
    (scale,), zero = cover([low], [high], UINT8)
    assert scale > 0
    assert scale * (np.clip(round(constant / scale) + zero, 0, 255) - zero) == pytest.approx(constant, rel=0.04)


@given(
    st.lists(st.tuples(st.floats(-100, 0), st.floats(0, 100)), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([4, 8, 16]),
)
def test_one_zero_point_covers_every_range(pairs, symmetric, bits):
    scales, zero = cover(*zip(*pairs, strict=True), Format(bits, symmetric=symmetric))
    for (low, high), scale in zip(pairs, scales, strict=True):
        assert -zero * scale <= low + 1e-5
        assert (2**bits - 1 - zero) * scale >= high - 1e-5


@given(st.floats(-50, 50), st.floats(-50, 50))
def test_what_a_relu_discards_of_a_sum_does_not_change_it(a, b):
    narrowed = ranges.under_relu(np.array(a), np.array(b)), ranges.under_relu(np.array(b), np.array(a))
    assert max(sum(narrowed), 0) == max(a + b, 0)
    assert narrowed[0] >= -max(b, 0)


def test_equalization_narrows_small_channels_but_not_dead_ones():
    np.testing.assert_allclose(equalize(np.array([4, 1, 0]), 0.5, 255), [1, 128 / 255, 1])


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
def test_every_method_drops_what_an_activation_cannot_tell_apart(heavy, method):
    plain = ranges.choose(method, *counted(5 * heavy), 255)
    low, high = ranges.choose(method, *counted(5 * heavy), 255, seen_through=lambda x: x * expit(x))
    assert plain[0] < -20 < -8 < low <= 0 and high == plain[1]
    leaky = ranges.choose(method, *counted(5 * heavy), 255, seen_through=lambda x: np.maximum(x, 0.1 * x))
    assert leaky[0] < 0.9 * plain[0]
