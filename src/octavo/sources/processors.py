"""Translates the preprocessing settings of timm and transformers into the keys of `preprocess`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octavo.sources.processor_defaults import DEFAULTS, IMAGENET, for_model_type

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_INTERPOLATIONS = {name: name for name in ("nearest", "lanczos", "bilinear", "bicubic")} | {"box": "area"}
_TIMM_CROPS = {"center": "center_crop", "squash": "stretch_crop", "border": "border"}
_UNSUPPORTED = ("keep_aspect_ratio", "size_divisor", "pad_size", "do_thumbnail", "do_align_long_axis")


@dataclass(frozen=True)
class Reading:
    """Keys of `preprocess`, and a sentence for each way in which they differ from what the publisher does."""

    settings: Mapping[str, Any]
    differences: tuple[str, ...] = ()

    def __or__(self, other: "Reading") -> "Reading":
        return Reading({**self.settings, **other.settings}, self.differences + other.differences)


def from_timm(config: Mapping[str, Any]) -> Reading:
    """From a `pretrained_cfg`, with the defaults of timm's `resolve_data_config`."""
    channels, height, width = config.get("input_size") or (3, 224, 224)
    mode, fraction = config.get("crop_mode") or "center", config.get("crop_pct") or 0.875
    resize = "stretch" if mode == "squash" and fraction >= 1 else _TIMM_CROPS.get(mode, "center_crop")
    settings = {
        "size": (height, width),
        "resize": resize,
        "rounding": "torchvision",
        "channels": "gray" if channels == 1 else "rgb",
        "mean": config.get("mean") or IMAGENET["image_mean"][:channels],
        "std": config.get("std") or IMAGENET["image_std"][:channels],
    }
    return Reading(settings) | _crop_fraction(fraction) | _interpolation(config.get("interpolation") or "bicubic")


def from_transformers(stated: Mapping[str, Any], model_type: str) -> Reading:
    """From an image processor's saved settings, which leave out whatever was its default when they were saved."""
    if not stated:
        return Reading({})
    named = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    name = re.sub(r"(ImageProcessor|FeatureExtractor).*", "", named) if named else for_model_type(model_type)
    differences = [f'Octavo ignores its processor\'s "{key}".' for key in _UNSUPPORTED if stated.get(key)]
    if name in DEFAULTS:
        config = {**DEFAULTS[name], **stated}
    else:
        crops = bool(stated.get("crop_size"))
        config = {"do_center_crop": crops, "default_to_square": not (crops or stated.get("crop_pct")), **stated}
        differences.append(
            f'Octavo does not know the processor "{named or model_type}", so it follows the saved settings but not '
            'that class\'s own defaults or steps. Check "preprocess:" against it.'
        )
    resample = config.get("resample")
    interpolation = _interpolation("bilinear" if resample is None else _PILLOW_FILTERS.get(resample, resample))
    return Reading({}, tuple(differences)) | _geometry(name, config) | interpolation | _scaling(name, config)


def reduces_labels(stated: Mapping[str, Any]) -> bool:
    """Whether the model was trained on masks in which 0 is no label and the classes count from 1, as ADE20K's do."""
    return bool(stated.get("do_reduce_labels", stated.get("reduce_labels")))


def crop_fraction(crop: int, resized: int) -> float:
    """The fraction for which `floor(crop / fraction)` is `resized` again, which plain division can miss by one."""
    fraction = crop / resized
    return fraction if math.floor(crop / fraction) == resized else math.nextafter(fraction, 0)


def _geometry(name: str, config: Mapping[str, Any]) -> Reading:
    size = _as_dict(config.get("size"), config.get("default_to_square", True))
    cropped = _as_dict(config.get("crop_size"), True) if config.get("do_center_crop") else {}
    crop = (cropped["height"], cropped["width"]) if cropped else None
    edge, fraction = size.get("shortest_edge"), config.get("crop_pct")
    sides = (size["height"], size["width"]) if "height" in size else None

    if not config.get("do_resize", True):
        chosen = crop or sides or (edge and (edge, edge))
        return _stretched(chosen, "Its processor does not resize") if chosen else Reading({})
    if name == "PoolFormer" and fraction:  # enlarges the size by `crop_pct`, and takes a square for a shortest edge
        if sides and sides[0] != sides[1]:
            sides = (int(sides[0] / fraction), int(sides[1] / fraction))
        else:
            edge, sides = int((edge or size["height"]) / fraction), None
    elif fraction and edge and (name == "ConvNext" or name not in DEFAULTS):  # crops by itself, but only below 384
        if edge >= 384:
            return Reading({"size": (edge, edge), "resize": "stretch"})
        return _cropped((edge, edge), "center_crop") | _crop_fraction(fraction)
    elif name == "Levit" and edge:
        edge = int(256 / 224 * edge)

    if sides and crop in (None, sides):
        return Reading({"size": sides, "resize": "stretch"})
    if sides and crop:
        return _resized_then_cropped(sides, crop, "stretch_crop")
    if edge and crop:
        return _resized_then_cropped((edge, edge), crop, "center_crop")
    if edge:
        return _stretched((edge, edge), f"Its processor scales each image's shorter side to {edge} and keeps its shape")
    if longest := size.get("max_height") or size.get("longest_edge"):
        box = (longest, size.get("max_width", longest))
        return Reading(
            {"size": box, "resize": "letterbox", "align": "top_left"},
            (f"Its processor fits each image within {box[0]}×{box[1]}; Octavo also fills the rest with grey.",),
        )
    return Reading({})


def _as_dict(size: Any, square: bool) -> dict[str, int]:
    """Older settings give a size as one number or as a pair."""
    if isinstance(size, int):
        return {"height": size, "width": size} if square else {"shortest_edge": size}
    if isinstance(size, list | tuple):
        return {"height": size[0], "width": size[1]}
    return {key: value for key, value in (size or {}).items() if value}


def _stretched(size: tuple[int, int], instead_of: str) -> Reading:
    difference = (
        f"{instead_of}, but the model is run at one size, so Octavo stretches every image to preprocess.size, "
        f"which is {size[0]}×{size[1]} unless you set it."
    )
    return Reading({"size": size, "resize": "stretch"}, (difference,))


def _cropped(size: tuple[int, int], resize: str) -> Reading:
    return Reading({"size": size, "resize": resize, "rounding": "transformers"})


def _resized_then_cropped(resized: tuple[int, int], crop: tuple[int, int], resize: str) -> Reading:
    fraction = max(crop_fraction(crop[0], resized[0]), crop_fraction(crop[1], resized[1]))
    reading = _cropped(crop, resize) | _crop_fraction(fraction)
    if any(math.floor(side / fraction) != whole for side, whole in zip(crop, resized, strict=True)):
        difference = (
            f"Its processor crops the height and width by different shares; Octavo keeps {fraction:.3g} of both."
        )
        return reading | Reading({}, (difference,))
    return reading


def _crop_fraction(fraction: float) -> Reading:
    if fraction > 1:
        difference = (
            "Its crop is larger than the resized image, which adds a black frame; Octavo fills the whole input."
        )
        return Reading({"crop_fraction": 1}, (difference,))
    return Reading({"crop_fraction": fraction})


def _interpolation(name: str) -> Reading:
    if name in _INTERPOLATIONS:
        return Reading({"interpolation": _INTERPOLATIONS[name]})
    return Reading({"interpolation": "bicubic"}, (f'It resizes with the filter "{name}"; Octavo uses bicubic.',))


def _scaling(name: str, config: Mapping[str, Any]) -> Reading:
    """Folds the processor's steps into one `(pixel / divide - mean) / std`."""
    rescales = config.get("do_rescale", True)
    normalises = config.get("do_normalize", True) and name != "MobileViT"  # that one ignores the setting
    stated_std = np.array(config.get("image_std") or 1, float)
    mean = np.array(config.get("image_mean") or 0, float) if normalises else np.zeros(())
    std = stated_std if normalises else np.ones(())
    if rescales and config.get("rescale_offset"):  # subtracts 1 after rescaling
        mean = mean + 1
    if config.get("include_top"):  # divides by the standard deviation once more
        std = std * stated_std
    flips = config.get("do_flip_channel_order", config.get("do_flip_channels"))
    return Reading(
        {
            "channels": "bgr" if flips else "rgb",
            "divide": round(1 / (config.get("rescale_factor") or 1 / 255), 4) if rescales else 1,
            "mean": mean.tolist(),
            "std": std.tolist(),
        }
    )
