"""Tensors stored in files beside the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import onnx

from octavo.core.errors import OctavoError
from octavo.graph.walk import graphs


@dataclass(frozen=True)
class Stored:
    tensor: onnx.TensorProto
    file: Path
    offset: int
    length: int

    def inline(self) -> None:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            self.tensor.raw_data = file.read(self.length)
        self.tensor.ClearField("external_data")
        self.tensor.ClearField("data_location")


def locations(proto: onnx.ModelProto, path: Path) -> list[str]:
    """The files that the model at `path` needs, relative to its folder."""
    return sorted({_location(tensor, path) for tensor in _external(proto)})


def stored(proto: onnx.ModelProto, path: Path) -> list[Stored]:
    return [_find(tensor, path) for tensor in _external(proto)]


def _external(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs(proto):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        tensors = [tensor for attribute in attributes for tensor in (attribute.t, *attribute.tensors)]
        sparse = [tensor for attribute in attributes for tensor in (attribute.sparse_tensor, *attribute.sparse_tensors)]
        if isinstance(graph, onnx.GraphProto):
            tensors += graph.initializer
            sparse += graph.sparse_initializer
        tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
        yield from (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)


def _location(tensor: onnx.TensorProto, path: Path) -> str:
    location: str = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    as_path = PureWindowsPath(location)  # splits at either kind of slash
    if as_path.anchor or ".." in as_path.parts or "\0" in location:
        raise _outside(path, location)
    return location


def _find(tensor: onnx.TensorProto, path: Path) -> Stored:
    location = _location(tensor, path)
    file = path.parent / location
    if not file.is_file():
        raise OctavoError(f'{path} keeps its weights in the external data file "{location}", which is missing. '
                          "Put that file beside the model.")  # fmt: skip
    # A hub's cache links both files into one folder of blobs, so the model's real folder counts too.
    if not any(file.resolve().is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)):
        raise _outside(path, location)
    fields = {entry.key: entry.value for entry in tensor.external_data}
    size = file.stat().st_size
    offset, length = fields.get("offset", "0"), fields.get("length")
    if not (offset + (length or "")).isdecimal() or int(offset or 0) + int(length or 0) > size:
        raise OctavoError(
            f'{file} is cut off: it has {size:,} bytes, and {path.name} expects {length} of "{tensor.name}" '
            f"at offset {offset}. Download or export both again."
        )
    start = int(offset or 0)
    return Stored(tensor, file, start, int(length) if length else size - start)


def _outside(path: Path, location: str) -> OctavoError:
    return OctavoError(
        f'{path} takes external data from "{location}", outside its own folder, which Octavo does not read. '
        "Export the model with its data beside it."
    )
