"""What a hub repository's own files say of its model: task, preprocessing and class names."""

from collections.abc import Mapping
from typing import Any

from octavo.config.reading import validate
from octavo.config.spec import Preprocess, Spec
from octavo.sources.hub import Repository

_PIL_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic", 4: "area"}


def is_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config


def defaults(repository: Repository, exported: bool) -> Spec:
    """An ONNX file's task may be told from its outputs, but an `exported` model's features are not class scores."""
    config = repository.settings("config.json")
    if is_timm(config):
        preprocess, labels = _timm(config.get("pretrained_cfg", config)), config.get("label_names")
        classifies = config.get("num_classes") != 0
    else:
        preprocess, labels = _transformers(repository.settings("preprocessor_config.json")), config.get("id2label")
        classifies = "ImageClassification" in str(config.get("architectures"))
    if isinstance(labels, dict):
        labels = [labels.get(str(index), str(index)) for index in range(len(labels))]
    fields = {
        "source": f"hf://{repository.name}",
        "task": "classify" if classifies else "generic" if exported else None,
        "classes": labels if classifies and isinstance(labels, list) else None,
    }
    stated = validate(Preprocess, {k: v for k, v in preprocess.items() if v is not None}, f"hf://{repository.name}")
    return validate(Spec, fields, f"hf://{repository.name}").model_copy(update={"preprocess": stated})


def _timm(config: Mapping[str, Any]) -> dict[str, Any]:
    channels, *size = config.get("input_size") or (3, 224, 224)
    return {
        "size": size,
        "channels": "gray" if channels == 1 else "rgb",
        "resize": "stretch" if config.get("crop_mode") == "squash" else "center_crop",
        "crop_fraction": min(config.get("crop_pct") or 0.875, 1),
        "interpolation": "bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
        "mean": config.get("mean"),
        "std": config.get("std"),
    }


def _transformers(config: Mapping[str, Any]) -> dict[str, Any]:
    size, crop = _sides(config.get("size")), _sides(config.get("crop_size"))
    if size is None:
        return {}
    convnext = "ConvNext" in str(config.get("image_processor_type") or config.get("feature_extractor_type"))
    geometry: dict[str, Any] = {"size": size, "resize": "stretch"}
    if crop and config.get("do_center_crop", True):
        geometry = {"size": crop, "resize": "center_crop", "crop_fraction": min(crop[0] / size[0], 1)}
    elif (convnext or config.get("crop_pct")) and size[0] < 384:  # from 384 up, that family stretches
        geometry |= {"resize": "center_crop", "crop_fraction": config.get("crop_pct") or 0.875}
    normalises = config.get("do_normalize", True)
    return geometry | {
        "interpolation": _PIL_FILTERS.get(config.get("resample", 2), "bicubic"),
        "channels": "bgr" if config.get("do_flip_channel_order", config.get("do_flip_channels")) else "rgb",
        "divide": round(1 / config.get("rescale_factor", 1 / 255), 4) if config.get("do_rescale", True) else 1,
        "mean": config.get("image_mean", 0) if normalises else 0,
        "std": config.get("image_std", 1) if normalises else 1,
    }


def _sides(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")
    return (size, size) if isinstance(size, int) else (size[0], size[1]) if size else None
