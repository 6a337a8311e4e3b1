"""The input at which a PyTorch source is exported. Known without importing PyTorch."""

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError


def image_shape(spec: Spec, defaults: Spec | None = None) -> tuple[int, int, int]:
    """Channels, height and width."""
    stated = spec.preprocess if "channels" in spec.preprocess.model_fields_set or not defaults else defaults.preprocess
    fixed = next((shape[1:] for shape in spec.shapes.values() if len(shape) == 4), None)
    size = spec.preprocess.size or (fixed and fixed[1:]) or (defaults and defaults.preprocess.size)
    if not size:
        raise OctavoError(
            f'preprocess.size: {spec.source} needs one to be exported, as in -S "preprocess.size=[32,32]".'
        )
    return (1 if stated.channels == "gray" or (fixed and fixed[0] == 1) else 3, size[0], size[1])
