"""The input at which a PyTorch source is exported. Known without importing PyTorch."""

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError


def image_shape(spec: Spec, defaults: Spec | None = None) -> tuple[int, int, int]:
    """Channels, height and width: from the spec's `preprocess`, then its `shapes`, then the publisher's `defaults`."""
    own, published = spec.preprocess, (defaults or spec).preprocess
    channels = own.channels if "channels" in own.model_fields_set else published.channels
    fixed = next((shape[1:] for shape in spec.shapes.values() if len(shape) == 4), None)
    size = own.size or (fixed and fixed[1:]) or published.size
    if not size:
        raise OctavoError(
            f'preprocess.size: {spec.source} needs one to be exported, as in -S "preprocess.size=[32,32]".'
        )
    gray = channels == "gray" or (fixed and fixed[0] == 1)
    return (1 if gray else 3, size[0], size[1])
