import numpy as np
import pytest
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.images.preprocess import normalize, resize
from octavo.datasets.inputs import ImageInput
from octavo.runtimes.base import Port
from tests.datasets.builders import save, tinted

CLEAN = tinted(0, 0, (30, 20))


def pixels(path):
    return np.asarray(images.read(path))


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_a_turned_image_is_read_upright(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(CLEAN.transpose(Image.Transpose[stored]), tmp_path / "a.png", exif=exif)
    assert np.array_equal(pixels(path), CLEAN)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("CMYK", "a.tiff", {}),
        ("RGBA", "a.png", {}),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGB", "a.BMP", {}),
        ("RGB", "a.JPEG", {"format": "PNG"}),
    ],
)
def test_other_modes_and_formats_give_the_same_pixels(tmp_path, mode, name, options):
    assert np.array_equal(pixels(save(CLEAN.convert(mode), tmp_path / name, **options)), CLEAN)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    path = save(Image.new("RGB", (8, 8), (200, 30, 60)).convert("CMYK"), tmp_path / "a.jpg", quality=100)
    assert np.allclose(pixels(path), (200, 30, 60), atol=2)


def test_grey_palette_and_16_bit_images_keep_their_values(tmp_path):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    forms = [Image.fromarray(grey), Image.fromarray(grey).convert("P"), Image.fromarray(grey.astype(np.uint16) * 257)]
    for image in (*forms, Image.fromarray(grey).convert("LA")):
        assert np.array_equal(pixels(save(image, tmp_path / "a.png")), np.dstack([grey] * 3))


def test_a_corrupt_image_is_named_with_its_cause(tmp_path):
    whole = save(tinted(0, 0, (200, 200)), tmp_path / "a.jpg").read_bytes()
    for content, cause in [(b"", "empty"), (b"<html>", "not an image"), (whole[: len(whole) // 2], "truncated")]:
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(images.CorruptImage, match=f"a.jpg: .*{cause}"):
            images.read(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 12000 11000 255\n")
    with pytest.raises(images.CorruptImage, match=f"limit of {limits.MAX_PIXELS:,} pixels"):
        images.read(tmp_path / "a.pgm")


def test_a_run_stops_past_a_fifth_of_corrupt_images():
    skipped = images.Skipped(20)
    for _ in range(4):
        skipped.add(images.CorruptImage("a.jpg"))
    with pytest.raises(OctavoError, match=r"5 of 20 images are corrupt.*20%"):
        skipped.add(images.CorruptImage("a.jpg"))


def test_a_centre_crop_scales_the_shorter_side_and_cuts_the_middle():
    image = tinted(1, 0, (100, 64))
    found, placement = resize(image, Preprocess(size=(28, 28)))
    assert np.array_equal(found, image.resize((50, 32), Image.Resampling.BILINEAR).crop((11, 2, 39, 30)))
    assert placement.undo(np.array([14, 14])).tolist() == [50, 32]


@pytest.mark.parametrize(("align", "top"), [("center", 8), ("top_left", 0)])
def test_a_letterbox_pads_and_can_be_undone(align, top):
    image = tinted(1, 0, (128, 64))
    found, placement = resize(image, Preprocess(size=(32, 32), resize="letterbox", align=align, pad=7))
    assert np.array_equal(found[top : top + 16], image.resize((32, 16), Image.Resampling.BILINEAR))
    assert (np.delete(found, range(top, top + 16), axis=0) == 7).all()
    assert placement.undo(np.array([[0, top], [32, top + 16]])).tolist() == [[0, 0], [128, 64]]


@pytest.mark.parametrize("method", ["center_crop", "stretch", "letterbox"])
@pytest.mark.parametrize("size", [(1, 1), (1, 60000), (60000, 2)])
def test_any_shape_of_image_fills_the_input(method, size):
    found, _ = resize(Image.new("RGB", size, (114,) * 3), Preprocess(size=(200, 300), resize=method))
    assert found.shape == (200, 300, 3)
    assert (found == 114).all()


def test_mean_and_std_are_in_the_order_of_the_channels():
    pixel = np.array([[[10, 20, 30]]], np.uint8)
    settings = Preprocess(channels="bgr", divide=2, mean=(1, 2, 3), std=(2, 1, 1))
    assert normalize(pixel, settings).ravel().tolist() == [7, 8, 2]


def test_grey_is_pillows_grey():
    assert np.array_equal(
        normalize(np.asarray(CLEAN), Preprocess(channels="gray", divide=1))[..., 0], CLEAN.convert("L")
    )


def test_layout_type_and_batch_are_read_from_the_model():
    image = [np.full((4, 4, 3), (10, 20, 30), np.uint8)]
    settings = Preprocess(size=(4, 4), channels="bgr", divide=10)

    def tensor(dtype, shape, raw=False):
        return ImageInput.of([Port("x", np.dtype(dtype), shape)], settings, raw).tensor(image)

    assert tensor("f2", ("n", 3, 4, 4))[0, :, 0, 0].tolist() == [3, 2, 1]
    pairs = ImageInput.of([Port("x", np.dtype("f4"), (2, 4, 4, 3))], settings)
    assert pairs.join([{"x": pairs.tensor(image)}])["x"][:, 0, 0].tolist() == [[3, 2, 1]] * 2
    assert tensor("u1", (1, 4, 4, 3))[0, 0, 0].tolist() == [30, 20, 10]
    assert tensor("u1", (1, 3, 4, 4), raw=True)[0, :, 0, 0].tolist() == [10, 20, 30]
