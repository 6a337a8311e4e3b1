"""A `.tflite` file as the tables of LiteRT's schema, and the entries that Octavo keeps in its metadata."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np

from octavo import runtimes
from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.runtimes.base import CannotRun

IDENTIFIER = b"TFL3"
ALIGNMENT = 16  # of weights, which the schema asks for, and its Python code leaves out
TRANSPOSED, TAIL = "octavo.transposed", "octavo.tail"
PIXELS = "octavo.pixels"  # names the input, where that takes RGB bytes as they are


def schema() -> Any:
    runtimes.installed("litert")
    return import_module("ai_edge_litert.schema_py_generated")


def interpreter(content: bytes, name: str, threads: int = 1) -> Any:
    """It verifies the file's structure, and has not allocated its tensors yet."""
    runtimes.installed("litert")
    if content[4:8] != IDENTIFIER:
        raise CannotRun(f"{name} is not a .tflite file: it lacks LiteRT's mark. Check its name, or get it again.")
    try:
        return import_module("ai_edge_litert.interpreter").Interpreter(model_content=content, num_threads=threads)
    except ValueError as error:
        raise CannotRun(
            f"LiteRT can't read {name}: {reason(error)}. It is cut off, damaged, or made for a newer LiteRT. "
            "Get it again."
        ) from error


def reason(error: Exception) -> str:
    return " ".join(str(error).split())[:400].rstrip(".")


def unpack(content: bytes, name: str) -> Any:
    """The schema's `ModelT`."""
    interpreter(content, name)
    return schema().ModelT.InitFromPackedBuf(content)


def entries(model: Any) -> dict[str, bytes]:
    """The metadata of an unpacked file."""
    found = {each.name: model.buffers[each.buffer].data for each in model.metadata or ()}
    return {name.decode(errors="replace"): data.tobytes() for name, data in found.items() if name and data is not None}


def pack(model: Any, added: Mapping[str, bytes]) -> bytes:
    """With these entries added to its metadata. Equal vectors, such as zero points, are stored once."""
    for name, content in added.items():
        model.metadata = [*(model.metadata or ()), schema().MetadataT(name, len(model.buffers))]
        model.buffers.append(schema().BufferT(np.frombuffer(content, np.uint8)))
    places: dict[object, int] = {}

    class Builder(import_module("flatbuffers").Builder):  # type: ignore[misc]
        def CreateNumpyVector(self, vector: Any) -> int:
            if (key := (vector.dtype, vector.tobytes())) not in places:
                if vector.dtype == np.uint8:
                    self.Prep(ALIGNMENT, vector.size)
                places[key] = super().CreateNumpyVector(vector)
            return places[key]

    builder = Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def operator_names(model: Any) -> list[str]:
    """Those of the main graph, in running order."""
    names = {number: name for name, number in vars(schema().BuiltinOperator).items() if name.isupper()}
    codes = [model.operatorCodes[each.opcodeIndex] for each in model.subgraphs[0].operators or ()]
    return [names.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN") for code in codes]


def float_operators(content: bytes, name: str) -> list[str]:
    """Those that write float."""
    model = unpack(content, name)
    main, floating = model.subgraphs[0], schema().TensorType.FLOAT32
    named = zip(main.operators or (), operator_names(model), strict=True)
    return [name for each, name in named if main.tensors[each.outputs[0]].type == floating]


@dataclass(frozen=True)
class Ends:
    """How a file's ports stand to those of the ONNX model that it was made from."""

    transposed: tuple[str, ...]  # the ports that are NHWC in the file, and NCHW in the model
    tail: bytes | None = None  # an ONNX model from the file's outputs to the model's, where those differ

    def entries(self) -> dict[str, bytes]:
        found = {TRANSPOSED: json.dumps(self.transposed).encode()}
        return found | ({TAIL: zlib.compress(self.tail, 9)} if self.tail else {})

    @classmethod
    def of(cls, found: Mapping[str, bytes], name: str) -> Self | None:
        """None for another tool's file."""
        if TRANSPOSED not in found:
            return None
        try:
            tail = zlib.decompressobj().decompress(found[TAIL], limits.MAX_MODEL_BYTES) if TAIL in found else None
            return cls(tuple(json.loads(found[TRANSPOSED])), tail)
        except (ValueError, TypeError, zlib.error) as error:
            raise OctavoError(f"the metadata of {name} is damaged: {error}. Write the file again.") from error
