import numpy as np
import pytest

from octavo.core.errors import OctavoError
from octavo.runtimes.base import Port
from octavo.runtimes.feeds import fix_shapes, image_shapes, random_feed


def port(name, shape, dtype="float32"):
    return Port(name, np.dtype(dtype), shape)


def test_free_sizes_are_one_unless_given():
    inputs = [port("image", ("n", 3, "h", None))]
    assert fix_shapes(inputs) == {"image": (1, 3, 1, 1)}
    assert fix_shapes(inputs, batch=4) == {"image": (4, 3, 1, 1)}
    assert fix_shapes(inputs, shapes={"image": [2, 3, 8, 9]}) == {"image": (2, 3, 8, 9)}


def test_a_given_size_reaches_every_input_that_shares_its_name():
    inputs = [port("tokens", ("n", "length")), port("mask", ("n", "length"))]
    assert fix_shapes(inputs, shapes={"tokens": [2, 7]})["mask"] == (2, 7)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"shapes": {"imgae": [1, 3, 8, 8]}}, 'did you mean "image"'),
        ({"shapes": {"image": [1, 4, 8, 8]}}, "takes 1×3×h×w, received 1×4×8×8"),
        ({"shapes": {"image": [1, 3]}}, "takes 1×3×h×w, received 1×3"),
        ({"batch": 16}, "is fixed at 1×3×1×1"),
    ],
)
def test_a_size_that_the_model_cannot_take_is_refused(asked, message):
    with pytest.raises(OctavoError, match=message):
        fix_shapes([port("image", (1, 3, "h", "w"))], **asked)


def test_an_image_size_fills_the_free_axes_in_either_layout():
    assert image_shapes([port("x", ("n", 3, "h", "w"))], 2, (10, 20)) == {"x": [2, 3, 10, 20]}
    assert image_shapes([port("x", (1, "h", "w", 3))], 2, (10, 20)) == {"x": [1, 10, 20, 3]}


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool"])
def test_random_inputs_have_the_inputs_type_and_vary(dtype):
    feed = random_feed([port("x", (4, 50), dtype), port("scalar", (), dtype)])
    assert (feed["x"].dtype, feed["scalar"].dtype, feed["scalar"].shape) == (dtype, dtype, ())
    assert len(np.unique(feed["x"])) > 1


@pytest.mark.parametrize(
    ("shape", "asked"),
    [
        ((1, 3, 20000, 20000), {}),
        ((1, 1, 12000, 12000), {}),
        ((1, 3, "h", "w"), {"shapes": {"x": (1, 3, 20000, 20000)}}),
        (("n", 3, 224, 224), {"batch": 10**6}),
        (("n", 10**6), {"batch": 1000}),
    ],
)
def test_an_input_past_the_limit_is_refused_before_any_memory_is_taken(shape, asked):
    with pytest.raises(OctavoError, match="over the limit"):
        random_feed([port("x", shape)], **asked)
