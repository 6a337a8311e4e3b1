"""Running a graph on a seeded input: to check that it runs, and that a pass left its outputs alone."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from octavo.core import limits
from octavo.core.arrays import Array
from octavo.graph import image_input
from octavo.graph.walk import activations, downstream, inputs
from octavo.runtimes.ort.errors import reason
from octavo.runtimes.ort.session import open_session

Arrays = Mapping[str, Array]

# The last bit of a float can change these operators' answers altogether.
_DISCONTINUOUS = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax", "Round", "Floor", "Ceil", "Sign"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"),
}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
TRIAL_SIZE = (224, 224)  # for a free height and width, where nobody has given one


class RunError(Exception):
    """ONNX Runtime's reason for refusing a graph or an input."""


class CheckFailed(Exception):
    """A changed graph does not stand in for the one that it came from."""


# What says that a graph is at fault, and not Octavo's code. The runtime's own errors share no base.
_ORT_ERRORS = ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")
REFUSALS: tuple[type[Exception], ...] = (RunError, CheckFailed, onnx.checker.ValidationError)
REFUSALS += tuple(getattr(ort_errors, name) for name in _ORT_ERRORS)


def feed(model: ir.Model, size: tuple[int, int] | None = None, batch: int = 1) -> Arrays:
    """Seeded inputs. An image's free axes take `batch` and `size`, and any other free axis is 1."""
    random = np.random.default_rng(0)
    arrays = {}
    for value in inputs(model):
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            raise RunError(f'the input "{value.name}" is no tensor of known rank')
        image = image_input.describe(value)
        free = image.shape(batch, size or TRIAL_SIZE) if image else (batch, *[1] * len(value.shape))
        shape = [dim or default for dim, default in zip(image_input.sizes(value), free, strict=False)]
        if math.prod(shape) > 3 * limits.MAX_PIXELS:
            raise RunError(
                f'the input "{value.name}" of shape {shape} is over the limit of {limits.MAX_PIXELS:,} pixels'
            )
        dtype = value.type.dtype
        if dtype.is_floating_point():
            array: Array = random.standard_normal(shape, np.float32).astype(np.float16)  # exact in either width
        else:
            array = random.integers(0, 256, shape) if image else np.ones(shape)
        arrays[str(value.name)] = array.astype(dtype.numpy())
    return arrays


def runner(model: ir.Model, names: Sequence[str] | None = None) -> Callable[[Arrays], Arrays]:
    """Loads the graph unoptimized. The function gives the named tensors, by default the outputs, for a feed."""
    proto = ir.serde.serialize_model(model)
    outputs = [output.name for output in proto.graph.output]
    wanted = outputs if names is None else list(names)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in outputs)
    content = proto.SerializeToString()
    del proto
    with _runtime_errors():
        session = open_session(content, optimize=False)
    types = {str(value.name): value.dtype.numpy() for value in inputs(model) if value.dtype}

    def run_on(arrays: Arrays) -> Arrays:
        if not wanted:
            return {}
        with _runtime_errors():
            results = session.run(wanted, {name: arrays[name].astype(dtype) for name, dtype in types.items()})
        return {name: result for name, result in zip(wanted, results, strict=True) if isinstance(result, np.ndarray)}

    return run_on


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the runtime's errors share no narrower base
        raise RunError(reason(error)) from error


def run(model: ir.Model, arrays: Arrays | None, names: Sequence[str] | None = None) -> Arrays:
    """The named tensors, by default the outputs, for one feed. Without a feed, it only loads the graph."""
    run_on = runner(model, names)
    return {} if arrays is None else run_on(arrays)


def working_feed(model: ir.Model, size: tuple[int, int] | None, batch: int = 1) -> Arrays | None:
    """An input on which the model runs, or None where none can be made up."""
    try:
        run(model, arrays := feed(model, size, batch))
    except RunError:
        return None
    return arrays


def smooth_tensors(model: ir.Model) -> list[str]:
    """The outputs, but in place of those behind NMS, ArgMax and the like, what goes into such operators."""
    graph, live = model.graph, activations(model)
    breaks = [n for n in graph if n.op_type in _RANDOM or (n.op_type in _DISCONTINUOUS and live & set(n.inputs))]
    behind = downstream(graph, [value for node in breaks for value in node.outputs])
    before = [value for node in breaks for value in node.inputs if value in live and value.producer()]
    return list(dict.fromkeys(str(value.name) for value in [*graph.outputs, *before] if value not in behind))


def smooth_results(model: ir.Model, feeds: Sequence[Arrays]) -> list[Arrays]:
    return list(map(runner(model, smooth_tensors(model)), feeds))


def first_difference(before: Sequence[Arrays], after: Sequence[Arrays], tolerance: float) -> str | None:
    """As `difference`, over the results of several feeds."""
    return next(filter(None, (difference(*pair, tolerance) for pair in zip(before, after, strict=True))), None)


def difference(before: Arrays, after: Arrays, tolerance: float) -> str | None:
    """Says which tensor moved by more than `tolerance` of its norm, if any did."""
    for name in (name for name in before if name in after):
        old, new = before[name], after[name]
        if old.shape != new.shape:
            return f'"{name}" went from shape {list(old.shape)} to {list(new.shape)}'
        if old.dtype.kind in "fiub":
            finite = np.isfinite(old)
            old, new = old[finite].astype(np.float64), new[finite].astype(np.float64)
            error, norm = float(np.linalg.norm(new - old)), float(np.linalg.norm(old))
            if not error <= tolerance * norm + 1e-6:
                return f'"{name}" changed by {error / max(norm, 1e-12):.2%}'
    return None
