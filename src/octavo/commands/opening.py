"""Opens what a command was given: a model and its data, each as a path or as a Python object."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from octavo import runtimes, targets
from octavo.commands import batches
from octavo.config.overrides import apply
from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.datasets.arrays import LABELS
from octavo.datasets.builtin import SCHEME
from octavo.datasets.dataset import Dataset
from octavo.datasets.layouts import open_dataset
from octavo.measure.predictor import Predictor
from octavo.models.example import arrays_in, module_example
from octavo.models.resolve import Resolved, resolve
from octavo.models.schema import parse_spec
from octavo.pytorch.shape import image_shape

Model = str | Path | onnx.ModelProto | Callable[..., Any]  # the last is a torch.nn.Module
Data = str | Path | Iterable[Any]


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def open_predictor(model: Resolved, runtime: str | None = None, data: Dataset | None = None) -> Predictor:
    recipe = model.metadata.recipe if model.metadata else None
    runtime = runtime or targets.for_file(model.path).runtime
    return Predictor(model.path, model.spec, model.base, runtime, recipe, data, model.quantized)


class Opener:
    """For one command. Objects become files in `folder`. `data` is read only once, since it may be a generator."""

    def __init__(self, folder: Path, data: Any, overrides: Sequence[str]) -> None:
        self._folder, self._overrides, self._data = folder, overrides, data
        self._batches = None if data is None or is_path(data) else batches.peek(data)
        self._opened = arrays_in(os.fspath(data), Path()) if is_path(data) else None
        self._names: dict[Path, str] = {}  # of the objects that were written as models
        if self._batches and batches.are_files(self._batches.first):
            self._opened, self._batches = self.other_data(self._batches), None

    def as_source(self, model: Any) -> str:
        """A module or a ModelProto is written to a file first."""
        if is_path(model):
            return str(model)
        path = self._new_folder() / f"{type(model).__name__.removesuffix('Proto').lower()}.onnx"
        if isinstance(model, onnx.ModelProto):
            if model.ByteSize() > limits.MAX_MODEL_BYTES:
                raise OctavoError("the model is over the limit of 2 GB. Use a smaller one.")
            path.write_bytes(model.SerializeToString())
        elif any(parent.__module__ == "torch.nn.modules.module" for parent in type(model).__mro__):
            self._export(model, path)
        else:
            raise OctavoError(
                f"model: expected a path, a torch.nn.Module or an onnx.ModelProto, received {type(model).__name__}."
            )
        self._names[path] = type(model).__name__
        return str(path)

    def model(self, source: str, overrides: Sequence[str], most: int | None = None) -> Resolved:
        """Resolves a model. Where the data comes in batches, it keeps only the first `most` samples."""
        if self._batches:
            self._opened = self.other_data(self._batches, resolve(source, overrides, images=False), most)
            self._batches = None
        arrays = self._opened if self._opened and self._opened.holds_arrays else None
        found = resolve(source, overrides, arrays=arrays, own_data=self._data is None)
        name = self._names.get(Path(source))
        return replace(found, spec=found.spec.model_copy(update={"source": name})) if name else found

    def data(self, model: Resolved) -> Dataset:
        """What was given, or else the spec's own `data`, which starts at the spec's file."""
        if self._opened or self._data is not None:
            return self._opened or open_dataset(os.fspath(self._data), Path())
        if not (own := model.data):
            raise OctavoError(
                "--data: missing. Give a folder of images, a label list, an .npz file, an archive or a URL."
            )
        is_local = "://" not in own and not own.startswith(SCHEME)
        return open_dataset(str(model.base / Path(own).expanduser()) if is_local else own, Path())

    def other_data(self, data: Any, model: Resolved | None = None, most: int | None = None) -> Dataset:
        if is_path(data):
            return open_dataset(os.fspath(data), Path())
        found = data if isinstance(data, batches.Batches) else batches.peek(data)
        if batches.are_files(found.first):
            return batches.of_files(found.name, found.all, self._new_folder())
        assert model
        with runtimes.load(model.path, threads=1) as runner:
            return batches.of_batches(found.name, found.all, runner.inputs, self._new_folder(), most)

    def _export(self, module: Any, path: Path) -> None:
        from octavo.pytorch import exporter

        if self._batches:
            names = exporter.input_names(module)
            example = batches.by_name(self._batches.first, names)
            example.pop(LABELS, None)
            # A whole data set in one array would be too large an example.
            lengths = {len(x) for x in example.values() if x.ndim}
            few = {key: x[:2] if x.ndim and len(lengths) == 1 else x for key, x in example.items()}
            exporter.export_module(module, few, path)
        elif self._opened and self._opened.holds_arrays:
            exporter.export_module(module, module_example(self._opened), path)
        else:
            spec = parse_spec(apply({"source": type(module).__name__}, self._overrides), "overrides")
            exporter.export(module, image_shape(spec), path)

    def _new_folder(self) -> Path:
        (folder := self._folder / str(len(list(self._folder.iterdir())))).mkdir()
        return folder
