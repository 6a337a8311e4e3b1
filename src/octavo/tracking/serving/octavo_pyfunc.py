"""What `mlflow.pyfunc.load_model` gives for a registered file. A copy of this module is stored with each version.

Arrays go to ONNX Runtime and need no Octavo. Images need it, for the file's own preprocessing and decoding.
"""

import base64
import importlib
import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import mlflow.onnx
import numpy as np
from mlflow.models import Model, validate_schema

# Set by `mlflow models serve`. A request must never name a file of the server's.
SERVING = "__pyfunc_model_path__"


class Answering:
    def __init__(self, path: str) -> None:
        self._path, self._raw = path, mlflow.onnx._load_pyfunc(path) if path.endswith(".onnx") else None
        self._schema = Model.load(Path(path).parent).get_input_schema()

    def predict(self, data: Any, params: Any = None) -> Any:
        """Images give a list of answers, each an `octavo.Prediction` as a dict. Arrays give the outputs by name.

        An image is a path, a file's bytes or a Pillow image. In a request to a server, it is a file in base64.
        """
        images = list(data) if isinstance(data, list | tuple) else [data]
        if images and all(isinstance(each, str | bytes | os.PathLike) or hasattr(each, "getbands") for each in images):
            return self._answers(images)
        if self._raw is None:
            raise ValueError("expected images. For arrays, pull the file and give it to its own runtime.")
        if isinstance(data, list):  # from JSON
            data = {self._schema.input_names()[0]: data}
        if isinstance(data, dict):
            types = dict(zip(self._schema.input_names(), self._schema.numpy_types(), strict=True))
            data = {name: x if isinstance(x, np.ndarray) else np.array(x, types.get(name)) for name, x in data.items()}
        validate_schema(data, self._schema)
        return self._raw.predict(data)

    @cached_property
    def _for_images(self) -> Any:
        """Only Octavo's public names, since this copy must work with every later release."""
        return importlib.import_module("octavo").load(self._path)

    def _answers(self, images: list[Any]) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [_on_disk(image, Path(folder, f"{number}.png")) for number, image in enumerate(images)]
            found = self._for_images(paths)
        if len(found) != len(images):
            raise ValueError(f"expected one answer for each of {len(images)} images, and {len(found)} could be read.")
        return [answer.model_dump(mode="json", exclude_none=True) for answer in found]


def _on_disk(image: Any, spare: Path) -> Path:
    if isinstance(image, str | os.PathLike) and SERVING not in os.environ:
        return Path(image)
    if isinstance(image, str | bytes):
        spare.write_bytes(base64.b64decode(image) if isinstance(image, str) else image)
    else:
        image.save(spare)
    return spare


def _load_pyfunc(path: str) -> Answering:
    return Answering(path)
