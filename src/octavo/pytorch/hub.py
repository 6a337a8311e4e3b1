"""timm and transformers models, built from a repository's settings and safetensors. Its code is never run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from octavo.config.reading import parse_json
from octavo.core.errors import OctavoError
from octavo.sources.hub_config import is_timm


def build(source: str, folder: Path) -> torch.nn.Module:
    """Builds the module from the folder that holds a repository's downloaded files."""
    config = parse_json(folder / "config.json")
    try:
        return _timm(config, folder / "model.safetensors") if is_timm(config) else _transformers(config, folder)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # a repository's settings can upset either library in any way
        raise OctavoError(f"could not build {source}: {str(error).strip().splitlines()[0]}") from error


def _timm(config: Mapping[str, Any], weights: Path) -> torch.nn.Module:
    import timm

    name = str(config["architecture"])
    if name not in timm.list_models():  # any other spelling could name a further download
        raise OctavoError(f'timm {timm.__version__} has no architecture "{name}". Upgrade timm.')
    stated = config.get("pretrained_cfg", config)
    shape = {key: stated[key] for key in ("input_size", "fixed_input_size") if key in stated}
    classes = {"num_classes": config["num_classes"]} if "num_classes" in config else {}
    pooling = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
    given = config.get("model_args", {})
    arguments = {key: value for key, value in given.items() if not key.startswith(("pretrained", "checkpoint"))}
    module: torch.nn.Module = timm.create_model(
        name,
        pretrained=True,
        pretrained_cfg_overlay={"file": str(weights), "custom_load": False, "label_offset": 0, **shape, **classes},
        exportable=True,
        **pooling | arguments | classes,
    )
    return module


def _transformers(config: Mapping[str, Any], folder: Path) -> torch.nn.Module:
    import transformers

    name = str((config.get("architectures") or ["no architecture"])[0])
    architecture: Any = getattr(transformers, name, None)
    if transformers.PreTrainedModel not in getattr(architecture, "__mro__", ()):
        raise OctavoError(
            f'its model is "{name}", which transformers {transformers.__version__} lacks, and Octavo runs no code from '
            "a repository. Upgrade transformers, or export the model to ONNX yourself."
        )
    if architecture.main_input_name != "pixel_values":
        raise OctavoError(
            f'its model, "{name}", takes {architecture.main_input_name}, not images. Name a vision model.'
        )
    model = architecture.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, local_files_only=True, attn_implementation="eager"
    )
    return _PlainOutputs(model)


class _PlainOutputs(torch.nn.Module):
    """A transformers model that returns plain tensors: its predictions where it has a head, else its features."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = {k: v for k, v in self.model(images, return_dict=True).items() if isinstance(v, torch.Tensor)}
        return tuple(v for k, v in outputs.items() if "hidden_state" not in k or "logits" not in outputs)
