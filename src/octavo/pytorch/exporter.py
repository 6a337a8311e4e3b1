"""Any module as one ONNX file, whose bytes depend on no path or time."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.graph import probe, tidy

logger = logging.getLogger(__name__)

OPSET = 18  # the oldest that the dynamo exporter writes without converting
INPUT = "input"


def export(module: torch.nn.Module, shape: tuple[int, int, int], out: Path) -> None:
    """Writes `module` for images of `shape` (channels, height, width), once ONNX Runtime gives PyTorch's outputs."""
    module = module.cpu().float().eval()
    size = sum(tensor.nbytes for tensor in module.state_dict().values())
    if size > limits.MAX_MODEL_BYTES:
        raise OctavoError(
            f"the model's weights take {size / limits.GIB:.1f} GB, over the limit of 2 GB. Use a smaller one."
        )
    # The exporter would freeze a batch of 1.
    images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    try:
        model = _exported(module, images)
    except (OctavoError, probe.RunError):
        try:
            model = _exported(module, images[:1])
        except probe.RunError as error:
            raise OctavoError(
                f"the exported model does not match PyTorch: {error}. Export it yourself, and give the file."
            ) from error
        logger.info("The module takes one image at a time, so its batch is fixed at 1.")
    tidy.strip(model)
    tidy.settle_ir_version(model)
    out.write_bytes(ir.serde.serialize_model(model).SerializeToString())


def _exported(module: torch.nn.Module, images: torch.Tensor) -> ir.Model:
    try:
        with torch.no_grad():
            expected = _tensors(module(images))
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(
            f"the model does not run on an input of shape {list(images.shape)}: {_first_line(error)}. "
            "Check preprocess.size and preprocess.channels."
        ) from error
    names = ["output"] if len(expected) == 1 else [f"output{index}" for index in range(len(expected))]
    try:
        with _silenced():
            program = torch.onnx.export(
                module,
                (images,),
                dynamo=True,
                opset_version=OPSET,
                input_names=[INPUT],
                output_names=names,
                dynamic_shapes=({0: "batch"},) if len(images) > 1 else None,
                verbose=False,
            )
    except Exception as error:  # the exporter's errors share no public base
        raise OctavoError(
            f"PyTorch could not export the model: {_first_line(error.__cause__ or error)}. "
            "Rewrite that part of it, or export it yourself and give the ONNX file."
        ) from error
    assert program is not None
    # One image of the batch: this also shows that the batch is free.
    with torch.no_grad():
        single = dict(zip(names, (tensor.numpy() for tensor in _tensors(module(images[:1]))), strict=False))
    if fault := probe.difference(single, probe.run(program.model, {INPUT: images[:1].numpy()}), 1e-3):
        raise probe.RunError(fault)
    return program.model


def _tensors(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    parts = result.values() if isinstance(result, Mapping) else result if isinstance(result, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors(part)]


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300].rstrip('.')}"


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporter warns of its own internals, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
