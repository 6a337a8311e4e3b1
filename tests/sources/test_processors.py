"""Octavo's input tensors, against those of the publishers' real processors."""

import math

import numpy as np
import pytest
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.datasets.images.preprocess import normalize, resize
from octavo.sources import processors
from octavo.sources.processor_defaults import DEFAULTS, for_model_type

# Noise shows a shift of one pixel, and these sizes fall on each side of the libraries' roundings.
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    for height, width in ((75, 100), (101, 67), (93, 140), (64, 64), (50, 53))
]
UNLIKE = ["ConditionalDetr", "DeformableDetr", "Detr", "Yolos", "MobileViT"]  # whose defaults cannot be followed


def assert_same_tensors(reading, theirs, images=IMAGES, pixel_steps=0.01):
    settings = Preprocess(**reading.settings)
    tolerance = pixel_steps / settings.divide / np.min(settings.std)
    for image in images:
        ours = normalize(resize(image, settings)[0], settings).transpose(2, 0, 1)
        np.testing.assert_allclose(ours, np.asarray(theirs(image)), atol=tolerance)


def real_processor(name, stated):
    """Pillow's variant, where there is one. The other resizes with torchvision, which rounds pixels differently."""
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, f"{name}ImageProcessorPil", None) or getattr(transformers, f"{name}ImageProcessor")
    processor = kind.from_dict(stated)
    return lambda image: processor(image, return_tensors="np")["pixel_values"][0]


def read(name, stated):
    return processors.from_transformers(stated | {"image_processor_type": f"{name}ImageProcessor"}, "")


@pytest.mark.parametrize("name", sorted(DEFAULTS.keys() - UNLIKE))
def test_a_processors_own_defaults_are_known(name):
    assert not read(name, {}).differences
    # DINOv3 resizes floats, so its pixels are not rounded.
    assert_same_tensors(read(name, {}), real_processor(name, {}), IMAGES[:2], 1.1 if name == "DINOv3ViT" else 0.01)


@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("EfficientNet", {"size": 40, "resample": 0, "image_std": [0.47853944, 0.4732864, 0.47434163]}),
        ("EfficientNet", {"size": 40, "rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
        ("EfficientNet", {"size": 40, "do_normalize": False, "do_center_crop": True, "crop_size": 33}),
        ("Levit", {"size": 42, "crop_size": 42}),
        ("DeiT", {"size": {"height": 45, "width": 45}, "crop_size": {"height": 32, "width": 32}}),
        ("Beit", {"size": 32, "crop_size": 24, "resample": 1}),
        ("Bit", {"size": {"shortest_edge": 49}, "crop_size": 32}),
        ("CLIP", {"size": 32, "crop_size": 32}),
        ("ConvNext", {"size": 32, "crop_pct": 0.9}),
        ("PoolFormer", {"size": {"height": 32, "width": 32}, "crop_size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32, "do_normalize": True}),
        ("MobileViT", {"size": 36, "crop_size": 32, "do_flip_channel_order": False}),
        ("ViT", {"size": {"height": 32, "width": 24}, "do_rescale": False, "image_mean": [120, 110, 100]}),
    ],
)
def test_saved_settings_give_transformers_tensors(name, stated):
    assert not read(name, stated).differences
    assert_same_tensors(read(name, stated), real_processor(name, stated))


@pytest.mark.parametrize("name", UNLIKE[:4])
def test_a_size_that_follows_the_image_is_named_and_right_for_a_square(name):
    assert "stretches every image" in read(name, {}).differences[0]
    assert_same_tensors(read(name, {}), real_processor(name, {}), [IMAGES[3]])


@pytest.mark.parametrize(
    ("name", "stated", "difference"),
    [
        ("MobileViT", {}, "crop is larger than the resized image"),
        ("DeiT", {"crop_size": {"height": 224, "width": 128}}, "different shares"),
        ("ViT", {"do_resize": False}, "does not resize"),
        ("ViT", {"resample": 5}, 'filter "hamming"'),
        ("DPT", {"keep_aspect_ratio": True}, 'ignores its processor\'s "keep_aspect_ratio"'),
        ("RTDetr", {"size": {"max_height": 64, "max_width": 96}}, "within 64×96"),
        ("Novel", {"size": 224}, 'does not know the processor "NovelImageProcessor"'),
    ],
)
def test_what_cannot_be_followed_is_said(name, stated, difference):
    reading = read(name, stated)
    assert difference in " ".join(reading.differences)
    assert Preprocess(**reading.settings).size


def test_each_type_of_model_gets_the_processor_that_transformers_gives_it():
    auto = pytest.importorskip("transformers.models.auto.image_processing_auto")
    found = {kind: for_model_type(kind) for kind in auto.IMAGE_PROCESSOR_MAPPING_NAMES}
    known = {kind: name for kind, name in found.items() if name in DEFAULTS}
    assert set(known.values()) == set(DEFAULTS)
    for kind, name in known.items():
        assert auto.IMAGE_PROCESSOR_MAPPING_NAMES[kind]["torchvision"] == f"{name}ImageProcessor"


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"input_size": [3, 32, 32], "crop_pct": 0.95, "interpolation": "bilinear", "mean": [0.5] * 3},
        {"input_size": [3, 33, 33], "crop_pct": 1.0, "interpolation": "lanczos"},
        {"input_size": [3, 48, 32], "crop_pct": 0.9},
    ],
)
def test_a_timm_config_gives_timms_tensors(mode, stated):
    data = pytest.importorskip("timm.data")
    config = stated | {"crop_mode": mode}
    assert not processors.from_timm(config).differences
    transform = data.create_transform(**data.resolve_data_config(pretrained_cfg=config))
    assert_same_tensors(processors.from_timm(config), transform)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v3_small", "convnext_tiny", "efficientnet_b1"])
def test_torchvisions_preprocessing_gives_its_tensors(name):
    models = pytest.importorskip("torchvision.models")
    from octavo.pytorch import vision

    reading = processors.Reading(vision.defaults(name, pretrained=True).preprocess.model_dump())
    assert_same_tensors(reading, models.get_model_weights(name)["DEFAULT"].transforms())


def test_a_crop_fraction_gives_back_the_resized_side():
    pairs = [(crop, resized) for crop in range(200, 260) for resized in range(crop, 300)]
    assert [pair for pair in pairs if math.floor(pair[0] / processors.crop_fraction(*pair)) != pair[1]] == []


@pytest.mark.parametrize("mode", ["stretch_crop", "border"])
def test_a_point_of_the_input_maps_back_to_the_image(mode):
    pixels = np.zeros((120, 200, 3), np.uint8)
    pixels[38:46, 128:136] = 255
    resized, mapping = resize(Image.fromarray(pixels), Preprocess(size=(64, 64), resize=mode, crop_fraction=0.8))
    bright = np.argwhere(resized[..., 0] > 128).mean(0)[::-1] + 0.5
    np.testing.assert_allclose(mapping.undo(bright), (132, 42), atol=1.5)
