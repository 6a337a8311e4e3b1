"""Tells PyTorch's kinds of file apart, to give the remedy for each. It only looks at bytes, and needs no PyTorch."""

import re
import shlex
import zipfile
import zlib
from pathlib import Path

_SEARCHED = 1 << 20  # bytes of a pickle; a class is named where it is first used, which is early
_PICKLE = rb"\x80[\x02-\x05]"
_SAFETENSORS = rb'(?s).{8}\{"'
_ZIP = rb"PK\x03\x04"
_CHECKPOINT = 'a PyTorch checkpoint. Give its factory as "source: file.py:function", and this file as "weights:".'


def describe(path: Path) -> str | None:
    """What a PyTorch file is and how to get an ONNX model from it, to follow "it is". None for any other file."""
    with path.open("rb") as file:
        head = file.read(16)
    if re.match(_SAFETENSORS, head):
        return _CHECKPOINT
    if re.match(_PICKLE, head):
        return describe_program(path) or _CHECKPOINT
    if re.match(_ZIP, head):
        return describe_program(path) or (_CHECKPOINT if "data.pkl" in _contents(path)[0] else None)
    return None


def describe_program(path: Path) -> str | None:
    """The same, but only for a file that holds a model's code too. Loading that could run anything."""
    names, pickled = _contents(path)
    if names & {"archive_format", "serialized_exported_program.json"}:
        return (
            "a PyTorch program saved by torch.export, and loading one can run code. If you trust it, convert it with "
            f'torch.onnx.export(torch.export.load({str(path)!r}), f="model.onnx"), and give that file.'
        )
    if "constants.pkl" in names:
        return (
            "a TorchScript model, which is code. If you trust it, convert it with "
            f'torch.onnx.export(torch.jit.load({str(path)!r}), (example_input,), "model.onnx", dynamo=False), '
            "and give that file."
        )
    if b"ultralytics.nn." in pickled:
        return (
            "a PyTorch checkpoint of Ultralytics, which only that package can load. Convert it with "
            f'"yolo export model={shlex.quote(str(path))} format=onnx", and give the ONNX file.'
        )
    if b"models.yolo" in pickled:
        return (
            "a PyTorch checkpoint of YOLOv5 or one of its forks, which needs the repository that trained it. There, "
            f'run "python export.py --weights {shlex.quote(str(path))}" (with "--include onnx" for YOLOv5), and give '
            "the ONNX file."
        )
    # A training checkpoint may hold a loss module among its settings, beside the key "state_dict".
    if b"torch.nn.modules." in pickled and b"\x00state_dict" not in pickled:
        return (
            "a whole PyTorch module, which Octavo does not unpickle. Save its weights alone, with "
            'torch.save(model.state_dict(), FILE). Give that as "weights:", and its factory as '
            '"source: file.py:function".'
        )
    return None


def _contents(path: Path) -> tuple[set[str], bytes]:
    """The names of a zip's members, without its top folder, and the start of the pickle. The old format is no zip."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.split("/", 1)[-1]: name for name in archive.namelist()}
            if "data.pkl" not in members:
                return set(members), b""
            with archive.open(members["data.pkl"]) as pickled:
                return set(members), pickled.read(_SEARCHED)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        with path.open("rb") as file:
            return set(), file.read(_SEARCHED)
