"""Last: a back end writes a `QuantizedNetwork` as one kind of file. Only it knows that file's operators."""

from octavo.quantizer.backends import qdq
from octavo.quantizer.backends.base import Backend
from octavo.quantizer.backends.litert.backend import LiteRtBackend
from octavo.quantizer.backends.onnx.backend import OnnxBackend
from octavo.quantizer.backends.ort import steps as ort
from octavo.targets import Target

BACKENDS: dict[str, Backend] = {
    "ort": OnnxBackend(ort.write_integer),
    "qdq": OnnxBackend(qdq.write_integer),
    "litert": LiteRtBackend(),
}


def backend_of(target: Target) -> Backend:
    return BACKENDS[target.backend]
