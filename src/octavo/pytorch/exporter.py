"""Any module as one ONNX file, whose bytes depend on no path or time."""

import contextlib
import copy
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.graph import probe, tidy
from octavo.pytorch.node_names import name_after_modules

log = logging.getLogger(__name__)

OPSET = 18  # the oldest that the dynamo exporter writes without converting
INPUT = "input"
PREFIX = "module."  # that `_Caller` adds to the names of the user's modules and weights

Feed = dict[str, torch.Tensor]


def export(module: torch.nn.Module, shape: tuple[int, int, int], out: Path) -> None:
    """Writes `module` for images of `shape` (channels, height, width)."""
    image = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
    export_module(module, image, out, remedy="Check preprocess.size and preprocess.channels.")


def export_module(
    module: torch.nn.Module, example: Any, out: Path, *, remedy: str = "Give data in the form that it takes."
) -> tuple[str, ...]:
    """Writes `module`, once ONNX Runtime gives PyTorch's outputs, and returns the names of the file's inputs.

    `example` is one call's input: a tensor or array, a tuple or list of them in the order of `forward`'s arguments, or
    a dict of them by name. The first axis is left free where the module allows, and all others are fixed as they are
    in the example. The module stays in its mode, on its device and in its precision.
    """
    _check(module := _unwrapped(module))
    feed = _feed(module, example)
    with _for_inference(module) as ready:
        caller = _Caller(ready, tuple(feed) if isinstance(example, Mapping) else None)
        try:
            model = _with_free_batch(caller, feed, remedy)
        except (OctavoError, probe.RunError):
            model = _with_fixed_shapes(caller, feed, remedy)
    name_after_modules(model, PREFIX)
    _restore_weight_names(model.graph)
    tidy.strip(model)
    tidy.settle_ir_version(model)
    out.write_bytes(ir.serde.serialize_model(model).SerializeToString())
    return tuple(feed)


def input_names(module: torch.nn.Module) -> list[str]:
    """The arguments that `forward` must be given, or else its first."""
    arguments = inspect.signature(_unwrapped(module).forward).parameters.values()
    named = [argument for argument in arguments if argument.kind is argument.POSITIONAL_OR_KEYWORD]
    return [each.name for each in named if each.default is each.empty] or [named[0].name if named else INPUT]


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    return getattr(module, "_orig_mod", module)  # what torch.compile wrapped


class _Caller(torch.nn.Module):
    """Gives every module one form: a tuple of tensors in, and a tuple of tensors out."""

    def __init__(self, module: torch.nn.Module, names: tuple[str, ...] | None) -> None:
        super().__init__()
        self.module, self.names, self.training = module, names, False
        self.by_keyword = names is not None and _takes_keywords(module, names)

    def forward(self, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        if self.names is None or (len(inputs) == 1 and not self.by_keyword):
            return _tensors(self.module(*inputs))
        named = dict(zip(self.names, inputs, strict=True))
        return _tensors(self.module(**named) if self.by_keyword else self.module(named))


def _takes_keywords(module: torch.nn.Module, names: tuple[str, ...]) -> bool:
    """Whether a dict's keys are `forward`'s arguments. If not, it must take one: the dict, or its only tensor."""
    signature = inspect.signature(module.forward)
    with contextlib.suppress(TypeError):
        signature.bind(**dict.fromkeys(names))
        return True
    with contextlib.suppress(TypeError):
        signature.bind(None)
        return False
    raise OctavoError(
        f"expected inputs named as the arguments of the module's forward, {list(signature.parameters)}, received "
        f"{list(names)}. Rename them."
    )


def _feed(module: torch.nn.Module, example: Any) -> Feed:
    """The example's tensors by input name, on the CPU, with floats as float32."""
    if isinstance(example, Mapping):
        named = dict(example)
    elif isinstance(example, list | tuple) and len(example) != 1:
        arguments = inspect.signature(module.forward).parameters.values()
        names = [argument.name for argument in arguments if argument.kind is argument.POSITIONAL_OR_KEYWORD]
        named = {names[index] if index < len(names) else f"{INPUT}{index}": v for index, v in enumerate(example)}
    else:
        named = {INPUT: example[0] if isinstance(example, list | tuple) else example}
    if not named:
        raise OctavoError("expected an example of the module's input, received an empty one. Give its tensors.")
    feed = {}
    for name, value in named.items():
        try:
            # Copied, since the module may write to its input, and the exporter takes one tensor given twice for one.
            tensor = value.detach().cpu().clone() if isinstance(value, torch.Tensor) else torch.tensor(np.array(value))
        except (TypeError, ValueError) as error:
            raise OctavoError(
                f'input "{name}": expected a tensor or an array of numbers, received {type(value).__name__}.'
            ) from error
        feed[str(name)] = (tensor.float() if tensor.is_floating_point() else tensor).contiguous()
    return feed


def _check(module: torch.nn.Module) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise OctavoError(
            "the module is TorchScript, which PyTorch's current exporter does not take. Give the module that it was "
            'made from, or the file from torch.onnx.export(module, (example_input,), "model.onnx", dynamo=False).'
        )
    tensors = (*module.parameters(), *module.buffers())
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise OctavoError("the module has lazy layers with no weights yet. Load its weights, or run it once.")
    size = sum(4 * tensor.numel() if tensor.is_floating_point() else tensor.nbytes for tensor in tensors)
    if size > limits.MAX_MODEL_BYTES:
        raise OctavoError(
            f"the model's weights take {size / limits.GIB:.1f} GB, over the limit of 2 GB. Use a smaller one."
        )


@contextlib.contextmanager
def _for_inference(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The module in eval mode, on the CPU and in float32. It is copied only if it has to be moved or converted."""
    tensors = (*module.parameters(), *module.buffers())
    if any(not t.is_cpu or (t.is_floating_point() and t.dtype != torch.float32) for t in tensors):
        module = copy.deepcopy(module).cpu().float()
    modes = {part: part.training for part in module.modules()}  # a frozen part may be in eval mode by itself
    try:
        _set_mode(module, training=False)
        yield module
    finally:
        _set_mode(module, training=modes[module])
        for part, training in modes.items():
            part.training = training


def _set_mode(module: torch.nn.Module, training: bool) -> None:
    with contextlib.suppress(NotImplementedError):  # a module from torch.export keeps the mode that it was traced in
        module.train(training)


def _restore_weight_names(graph: ir.Graph) -> None:
    """Removes the prefix that `_Caller` added, so that weights have the names that the user gave them."""
    taken = {value.name for value in (*graph.inputs, *graph.outputs)}
    for name in list(graph.initializers):
        weight = graph.initializers.pop(name)  # each goes to the end in turn, which keeps their order
        if name.removeprefix(PREFIX) not in taken:
            weight.name = name.removeprefix(PREFIX)
        graph.register_initializer(weight)


def _with_free_batch(caller: _Caller, feed: Feed, remedy: str) -> ir.Model:
    """Inputs are taken for batches if their first axis is as long as that of the first input that has one."""
    length = next((len(tensor) for tensor in feed.values() if tensor.ndim), 0)
    batched = {name for name, tensor in feed.items() if tensor.ndim and len(tensor) == length}
    if not length:
        raise probe.RunError("no input has a batch axis")

    def repeated(count: int) -> Feed:
        return {name: torch.cat([t[:1]] * count) if name in batched else t for name, t in feed.items()}

    model = _exported(caller, repeated(2), batched, remedy)  # the exporter would freeze a batch of 1
    _compare(model, caller, repeated(1), remedy)  # another length, which shows that the batch is free
    if length > 1:
        _compare(model, caller, feed, remedy)
    return model


def _with_fixed_shapes(caller: _Caller, feed: Feed, remedy: str) -> ir.Model:
    model = _exported(caller, feed, set(), remedy)
    try:
        _compare(model, caller, feed, remedy)
    except probe.RunError as error:
        raise OctavoError(
            f"the exported model does not match PyTorch: {error}. Export it yourself, and give the file."
        ) from error
    log.info("The module's batch cannot be left free, so the file takes only the shape %s.", _shapes(feed))
    return model


def _exported(caller: _Caller, feed: Feed, batched: set[str], remedy: str) -> ir.Model:
    outputs = list(_run(caller, feed, remedy))
    free_axes = tuple({0: "batch"} if name in batched else None for name in feed)
    try:
        with _silenced():
            program = torch.onnx.export(
                caller,
                (tuple(tensor.clone() for tensor in feed.values()),),
                dynamo=True,
                opset_version=OPSET,
                input_names=list(feed),
                output_names=outputs,
                dynamic_shapes=(free_axes,) if batched else None,
                verbose=False,
            )
    except Exception as error:  # the exporter's errors share no public base
        raise OctavoError(
            f"PyTorch could not export the model: {_first_line(error.__cause__ or error)}. "
            "Rewrite that part of it, or export it yourself and give the ONNX file."
        ) from error
    assert program is not None
    return program.model


def _run(caller: _Caller, feed: Feed, remedy: str) -> probe.Arrays:
    """PyTorch's outputs, under the names that they get in the file."""
    try:
        with torch.no_grad():
            tensors = caller(tuple(tensor.clone() for tensor in feed.values()))
    except Exception as error:  # the user's code may raise anything
        raise OctavoError(
            f"the model does not run on an input of shape {_shapes(feed)}: {_first_line(error)}. {remedy}"
        ) from error
    if not tensors:
        raise OctavoError("the model returns no tensor. Have it return one, or a tuple or dict of them.")
    names = ["output"] if len(tensors) == 1 else [f"output{index}" for index in range(len(tensors))]
    return {name: tensor.detach().numpy() for name, tensor in zip(names, tensors, strict=True)}


def _compare(model: ir.Model, caller: _Caller, feed: Feed, remedy: str) -> None:
    arrays = {name: tensor.numpy() for name, tensor in feed.items()}
    if fault := probe.difference(_run(caller, feed, remedy), probe.run(model, arrays), 1e-3):
        raise probe.RunError(fault)


def _tensors(result: Any) -> tuple[torch.Tensor, ...]:
    if isinstance(result, torch.Tensor):
        return (result,)
    parts = result.values() if isinstance(result, Mapping) else result if isinstance(result, list | tuple) else ()
    return tuple(tensor for part in parts for tensor in _tensors(part))


def _shapes(feed: Feed) -> str:
    return " and ".join(str(list(tensor.shape)) for tensor in feed.values())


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
