"""Reading an ONNX file, and saying what it is where it is not one."""

import re
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from octavo.core import limits, signatures
from octavo.core.errors import OctavoError
from octavo.graph import external, metadata
from octavo.graph.walk import nodes
from octavo.sources import pytorch_files

_AGAIN = "Download or export it again."
_IMPOSTORS = {
    signatures.LFS_POINTER: 'a Git LFS pointer. Run "git lfs pull" to get the model itself.',
    rb"/annex/objects/": 'a git-annex pointer. Run "git annex get" to get the model itself.',
    signatures.HTML_PAGE: "an HTML page. Download the raw file instead.",
    rb"PK\x03\x04|\x1f\x8b": "an archive. Unpack it, and give the model inside.",
    rb"(?s).{4}TFL3": "a TensorFlow Lite model. Convert it to ONNX first.",
    rb"(?s).{4}ORTM": "in ONNX Runtime's own .ort format. Give the file that it was made from.",
    rb"\xff\xd8\xff|\x89PNG": "an image. The model comes first on the command line.",
}
_INTEGER_OPS = re.compile(r"QuantizeLinear|Dequantize|^QLinear|Integer|^DynamicQuantize|^QGemm|^QAttention|NBits")


def check_head(path: Path) -> None:
    """Refuses what is plainly no ONNX model, from its size and first bytes."""
    if path.is_dir():
        raise OctavoError(f"{path} is a folder; expected an ONNX file. Name the file itself.")
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise OctavoError(f"could not read the model {path}: {error.strerror}. Check the path.") from error
    if not head:
        raise OctavoError(f"{path} is empty; expected an ONNX model. {_AGAIN}")
    if pytorch_file := pytorch_files.describe(path):
        raise OctavoError(f"{path} is not an ONNX model: it is {pytorch_file}")
    for signature, what in _IMPOSTORS.items():
        if re.match(signature, head):
            raise OctavoError(f"{path} is not an ONNX model: it is {what}")
    _check_size(path, path.stat().st_size)


def parse(path: Path) -> onnx.ModelProto:
    """The file's own content: tensors stored beside it are not read."""
    check_head(path)
    cut_off = f"{path} is cut off, damaged or not an ONNX model ({path.stat().st_size:,} bytes). {_AGAIN}"
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise OctavoError(cut_off) from error
    # A file that ends between two fields still parses; the opsets are written after the graph.
    if not (proto.graph.output and proto.opset_import):
        raise OctavoError(cut_off)
    return proto


def parts(proto: onnx.ModelProto, path: Path) -> list[Path]:
    """The model's file and those of its external data, once they are known to be whole and within the limit."""
    stored = external.stored(proto, path)
    _check_size(path, path.stat().st_size + sum(piece.length for piece in stored))
    return [path, *sorted({piece.file for piece in stored})]


def read(path: Path) -> onnx.ModelProto:
    """The whole model in memory, external data included."""
    proto = parse(path)
    parts(proto, path)
    for piece in external.stored(proto, path):
        piece.inline()
    return proto


def load(path: Path) -> ir.Model:
    try:
        return ir.serde.deserialize_model(read(path))
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise OctavoError(f"{path} is not a valid ONNX model: {str(cause)[:300]} Export it again.") from error


def is_quantized(model: Path | onnx.ModelProto) -> bool:
    """True of a file with integer operators, and of any that Octavo wrote with a recipe."""
    proto = parse(model) if isinstance(model, Path) else model
    stamped = metadata.read(proto)
    return bool(stamped and stamped.recipe) or any(_INTEGER_OPS.search(node.op_type) for node in nodes(proto))


def _check_size(path: Path, size: int) -> None:
    if size > limits.MAX_MODEL_BYTES:
        raise OctavoError(
            f"{path} holds {size / 2**30:.1f} GB, over the limit of {limits.MAX_MODEL_BYTES / 2**30:.0f} GB, which is "
            "the most that one self-contained ONNX file can hold. Export the model in parts, or a smaller one."
        )
