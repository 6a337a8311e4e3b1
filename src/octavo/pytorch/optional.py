"""PyTorch is an extra, which only its own sources need."""

from collections.abc import Iterator
from contextlib import contextmanager

from octavo.core.errors import OctavoError


@contextmanager
def needing_pytorch(source: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "torchvision", "timm", "transformers", "safetensors"):
            raise
        raise OctavoError(
            f'{source} is a PyTorch source, and "{error.name}" is not installed. '
            'Install Octavo with its "torch" extra, or give an ONNX file.'
        ) from error
