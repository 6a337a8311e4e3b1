"""What each of transformers' image processors does where a repository's settings are silent.

They are listed here because importing transformers takes seconds, and an ONNX file from the hub must work without it.
A test compares every entry with the real processor.
"""

from typing import Any

_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers for its filters
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_SHORTEST_EDGE = {"default_to_square": False}  # what a size that is one number means
_CROP = {"do_center_crop": True, "crop_size": 224}

_CLIP = {"size": 224, "resample": _BICUBIC, **_SHORTEST_EDGE, **_CROP, **_OPENAI}
_MOBILENET = {"size": 256, "resample": _BILINEAR, **_SHORTEST_EDGE, **_CROP, **_HALVES}
_DETR = {"size": 800, "resample": _BILINEAR, **_SHORTEST_EDGE, **IMAGENET}

# By the start of the class's name: "ViT" stands for ViTImageProcessor and for the older ViTFeatureExtractor.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {"size": 224, "resample": _BICUBIC, "crop_size": 224, **_HALVES},
    "Bit": _CLIP,
    "Blip": {"size": 384, "resample": _BICUBIC, **_OPENAI},
    "ChineseCLIP": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": {"size": 384, "resample": _BICUBIC, "crop_pct": 0.875, **_SHORTEST_EDGE, **_HALVES},
    "DeformableDetr": _DETR,
    "DeiT": {"size": 256, "resample": _BICUBIC, **_CROP, **_HALVES},
    "Detr": _DETR,
    "DINOv3ViT": {"size": 224, "resample": _BILINEAR, **IMAGENET},
    "DPT": {"size": 384, "resample": _BICUBIC, **_HALVES},
    "EfficientNet": {"size": 346, "resample": _BICUBIC, "crop_size": 289, "include_top": True, **_HALVES},
    "Levit": {"size": 224, "resample": _BICUBIC, **_SHORTEST_EDGE, **_CROP, **IMAGENET},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": {**_CLIP, "crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": {"size": 224, "resample": _BICUBIC, "crop_pct": 0.9, **_SHORTEST_EDGE, **_CROP, **IMAGENET},
    "Pvt": {"size": 224, "resample": _BICUBIC, **IMAGENET},
    "RTDetr": {**_DETR, "size": (640, 640), "do_normalize": False},
    "Segformer": {"size": 512, "resample": _BILINEAR, **IMAGENET},
    "Siglip": {"size": (224, 224), "resample": _BICUBIC, **_SHORTEST_EDGE, **_HALVES},
    "ViT": {"size": 224, "resample": _BILINEAR, **_HALVES},
    "Yolos": _DETR,
}

# Old repositories name no processor. These types of model use that of another; the rest use the one of their own name.
_BORROWERS = {
    "Beit": ("data2vec-vision",),
    "Bit": ("dinov2", "focalnet", "hiera"),
    "ConvNext": ("convnextv2", "cvt", "regnet", "resnet"),
    "Detr": ("table-transformer",),
    "DPT": ("depth_anything",),
    "MobileViT": ("mobilevitv2",),
    "Pvt": ("pvt_v2",),
    "Segformer": ("upernet",),
    "ViT": ("dinat", "ijepa", "swiftformer", "swin", "swinv2", "vit_mae", "vit_msn"),
}


def for_model_type(model_type: str) -> str:
    """The processor's name as `DEFAULTS` has it, or else the model's type."""
    own = (name for name in DEFAULTS if name.lower() == model_type.replace("_", ""))
    borrowed = (name for name, types in _BORROWERS.items() if model_type in types)
    return next(own, None) or next(borrowed, model_type)
