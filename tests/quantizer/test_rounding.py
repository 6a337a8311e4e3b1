import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.quantizer.backends.onnx.saturation import saturates
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.rounding import Moments
from octavo.targets.formats import INT8, Format


def problem(seed, groups=1, outputs=8, inputs=40, samples=4000):
    """Weights, and inputs that are correlated and not centred, as activations are."""
    random = np.random.default_rng(seed)
    mixed = random.normal(size=(groups, samples, 6)) @ random.normal(size=(groups, 6, inputs))
    x = mixed + 0.3 * random.normal(size=mixed.shape) + 2
    return random.normal(size=(groups, outputs, inputs)).astype("f4"), x.astype("f4")


def moments(weights, x, wanted):
    return Moments.of(x, (wanted - x @ weights.swapaxes(1, 2)).astype("f4"))


def outputs(x, integers, steps, bias=None):
    return x @ (integers * steps).swapaxes(1, 2) + (0 if bias is None else bias[:, None])


@pytest.mark.parametrize("inputs", [40, 301])
def test_error_feedback_beats_nearest_rounding(inputs):
    weights, x = problem(0, inputs=inputs)
    wanted = x @ weights.swapaxes(1, 2)
    integers, steps, bias = rounding.round_layer(
        weights, moments(weights, x, wanted), 1, INT8, pair_constraint=True, per_channel=True
    )
    nearest = outputs(x, rounding.round_to_nearest(weights, steps, (-127, 127), pair_constraint=True), steps)
    assert (outputs(x, integers, steps, bias) - wanted).std() < (nearest - wanted).std(axis=1).mean() / 2


def test_the_refit_undoes_a_distortion_of_the_inputs():
    weights, x = problem(1, groups=3)
    wanted, seen = x @ weights.swapaxes(1, 2), 0.9 * x + 0.5
    found = rounding.round_layer(
        weights, moments(weights, seen, wanted), 1, INT8, pair_constraint=False, per_channel=True
    )
    assert (outputs(seen, *found) - wanted).std() < 0.1 * (seen @ weights.swapaxes(1, 2) - wanted).std()


@pytest.mark.parametrize("most_inputs", [10, 100])
def test_bias_correction_restores_each_mean(monkeypatch, most_inputs):
    monkeypatch.setattr(rounding, "MOST_INPUTS", most_inputs)
    weights, x = problem(2)
    wanted = x @ weights.swapaxes(1, 2) + 7
    found = rounding.round_layer(weights, moments(weights, x, wanted), 1, INT8, pair_constraint=True, per_channel=False)
    np.testing.assert_allclose(outputs(x, *found).mean(axis=1), wanted.mean(axis=1), atol=1e-3)


@given(st.integers(0, 999), st.integers(1, 140), st.booleans(), st.booleans())
def test_no_pair_can_overflow(seed, inputs, per_channel, feedback):
    weights, x = problem(seed, inputs=inputs, samples=50)
    weights = abs(weights) if seed % 2 else weights
    steps = rounding.weight_scales(weights, 127, pair_constraint=True, per_channel=per_channel)
    if feedback:
        integers = rounding.round_with_feedback(
            rounding.rounding_problem(weights, moments(weights, x, 0)), steps, (-127, 127), pair_constraint=True
        )
    else:
        integers = rounding.round_to_nearest(weights, steps, (-127, 127), pair_constraint=True)
    pairs = np.pad(integers.astype(int), ((0, 0), (0, 0), (0, inputs % 2))).reshape(-1, 2)
    assert abs(pairs @ np.array([[255, 255, 0], [255, 0, 255]])).max() <= 32767
    assert not saturates(integers)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([64, 64], False), ([65, 64], True), ([-127, -2], True), ([127, -127], False), ([0, 127, 127, 0], False)],
)
def test_saturation_is_judged_on_neighbouring_pairs(weights, expected):
    assert saturates(np.array([weights], np.int8)) == expected


def test_near_zero_weights_get_a_step_in_which_the_bias_fits_int32():
    weights, x = problem(3)
    weights *= 1e-20
    _, steps, bias = rounding.round_layer(
        weights, moments(weights, x, 5.0), 0.01, INT8, pair_constraint=True, per_channel=True
    )
    np.testing.assert_allclose(bias, 5, rtol=1e-3)
    assert (bias / (0.01 * steps[..., 0])).max() < 2**31


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_weights_fill_the_range_of_any_format(bits):
    weights, x = problem(4)
    wanted, format = x @ weights.swapaxes(1, 2), Format(bits, signed=True, symmetric=True)
    found = rounding.round_layer(
        weights, moments(weights, x, wanted), 1, format, pair_constraint=False, per_channel=True
    )
    assert found[0].max() == 2 ** (bits - 1) - 1
    assert (outputs(x, *found) - wanted).std() < 2.0 ** (1 - bits) * wanted.std()


@pytest.mark.parametrize("per_channel", [True, False])
def test_four_bit_scales_clip_the_tails_and_use_all_sixteen_levels(per_channel):
    weights = np.random.default_rng(0).laplace(size=(1, 8, 500)).astype("f4")

    def rounded(scales):
        integers = rounding.round_to_nearest(weights, scales, (-8, 7), pair_constraint=False)
        return len(np.unique(integers)), (integers * scales - weights).std()

    clipping = rounding.clipping_scales(weights, np.ones(1), (-8, 7), per_channel=per_channel)
    covering = rounding.weight_scales(weights, 7, pair_constraint=False, per_channel=per_channel)
    assert rounded(clipping)[0] == 16 and rounded(clipping)[1] < 0.85 * rounded(covering)[1]
    assert (np.ptp(clipping) > 0) == per_channel
