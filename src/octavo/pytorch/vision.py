"""`torchvision:NAME`: a classifier of torchvision's, with its default weights and their preprocessing."""

from typing import Any

import torch
import torchvision

from octavo.config.spec import Preprocess, Spec
from octavo.core.errors import OctavoError, did_you_mean
from octavo.sources.processors import crop_fraction


def _weights(name: str) -> Any:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise OctavoError(f'source: torchvision has no classifier "{name}"{did_you_mean(name, known)}')
    return torchvision.models.get_model_weights(name)["DEFAULT"]


def url(name: str) -> str:
    return str(_weights(name).url)


def defaults(name: str, pretrained: bool) -> Spec:
    weights = _weights(name)
    transform = weights.transforms()
    side = transform.crop_size[0]
    preprocess = Preprocess(
        size=(side, side),
        resize="center_crop",
        crop_fraction=min(crop_fraction(side, transform.resize_size[0]), 1),
        rounding="torchvision",
        interpolation=transform.interpolation.value,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
    )
    classes = tuple(weights.meta["categories"]) if pretrained else None
    return Spec(source=f"torchvision:{name}", task="classify", preprocess=preprocess, classes=classes)


def build(name: str, arguments: dict[str, Any], pretrained: bool) -> torch.nn.Module:
    """Builds the module without weights, since torchvision's own downloader has no time limit and no mirror."""
    _weights(name)
    if pretrained and name in ("googlenet", "inception_v3"):
        # torchvision sets these only when it loads the weights itself.
        arguments = {"transform_input": True, "init_weights": False} | arguments
    try:
        module: torch.nn.Module = torchvision.models.get_model(name, weights=None, **arguments)
    except (TypeError, ValueError) as error:
        raise OctavoError(f'args: torchvision\'s "{name}" does not take them: {error}.') from error
    return module
