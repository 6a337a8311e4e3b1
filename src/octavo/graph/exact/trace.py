"""Every tensor's type and size, read from a run, since shape inference gives up on computed shapes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph.exact.edit import Array
from octavo.runtimes.ort.session import open_session

Feed = Mapping[str, Array]


def session(
    model: onnx.ModelProto, outputs: Sequence[str] = (), *, optimize: bool = True, exact_sums: bool = False
) -> ort.InferenceSession:
    """A session on one thread that can also give these inner tensors. They are added to the model's outputs."""
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in present)
    return open_session(model.SerializeToString(), optimize=optimize, exact_sums=exact_sums)


def trace(model: ir.Model, feeds: Sequence[Feed]) -> None:
    """Notes on each value what `dims`, `is_float`, `varies` and `fixed_shape` tell.

    The sizes are those for the first feed. The others are its variants, which show the axes that are free.
    """
    graph = model.graph
    made = [value for node in graph for value in node.outputs if value.name]
    for value in made:
        if not value.is_graph_output():
            value.shape = None
    names = [str(value.name) for value in made]
    runner = session(ir.to_proto(model), names, optimize=False)

    def run(feed: Feed) -> list[tuple[tuple[int, ...], bool]]:
        results = [*(feed[str(value.name)] for value in graph.inputs), *runner.run(names, dict(feed))]
        return [(r.shape, r.dtype == np.float32) if isinstance(r, np.ndarray) else ((), False) for r in results]

    declared = [value.shape for value in graph.inputs]
    size_is_fixed = all(shape is not None and all(isinstance(d, int) for d in shape[1:]) for shape in declared)
    for value, (shape, floating), *others in zip([*graph.inputs, *made], *map(run, feeds), strict=False):
        varying = {
            axis
            for other, _ in others
            for axis, size in enumerate(shape)
            if len(other) != len(shape) or other[axis] != size
        }
        sizes = tuple(-1 if axis in varying else size for axis, size in enumerate(shape))
        known = size_is_fixed and len(varying) <= 1
        value.meta.update(dims=shape, floating=floating, varying=varying, fixed_shape=sizes if known else None)


def dims(value: ir.Value) -> tuple[int, ...]:
    """The tensor's shape for the traced feed. It is empty for a sequence, and for an output that was left unnamed."""
    return tuple(value.meta.get("dims", ()) if value.const_value is None else value.const_value.shape.numpy())


def is_float(value: ir.Value) -> bool:
    return bool(value.meta.get("floating", False))


def varies(value: ir.Value, axis: int) -> bool:
    """Whether that axis has another length at another batch or size."""
    return axis in value.meta.get("varying", ())


def fixed_shape(value: ir.Value) -> tuple[int, ...] | None:
    """The shape for any feed, with -1 where the batch goes; None where the image's size is free too."""
    sizes: tuple[int, ...] | None = value.meta.get("fixed_shape")
    return sizes
