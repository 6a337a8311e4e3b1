"""Every tensor's type and size, read from a run, since shape inference gives up on computed shapes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph.exact.edit import Array

Feed = Mapping[str, Array]


def session(model: onnx.ModelProto, outputs: Sequence[str] = (), *, optimize: bool = True) -> ort.InferenceSession:
    """A session on one thread, whose results don't depend on the number of cores. `outputs` are added to the model."""
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in present)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def trace(model: ir.Model, feed: Feed) -> None:
    """Notes on each value what `dims`, `is_float` and `template` tell."""
    graph = model.graph
    made = [value for node in graph for value in node.outputs if value.name]
    for value in made:
        if not value.is_graph_output():
            value.shape = None
    names = [str(value.name) for value in made]
    runner = session(ir.to_proto(model), names, optimize=False)

    def run(inputs: Feed) -> list[tuple[tuple[int, ...], bool]]:
        results = [*(inputs[str(value.name)] for value in graph.inputs), *runner.run(names, dict(inputs))]
        return [(r.shape, r.dtype == np.float32) if isinstance(r, np.ndarray) else ((), False) for r in results]

    declared = [value.shape for value in graph.inputs]
    fixed = all(shape is not None and all(isinstance(d, int) for d in shape[1:]) for shape in declared)
    once = twice = run(feed)
    free = {v.name for v in graph.inputs if v.shape is not None and len(v.shape) and not isinstance(v.shape[0], int)}
    if fixed and free:
        try:
            twice = run({name: np.concatenate([x, x]) if name in free else x for name, x in feed.items()})
        except (ort.capi.onnxruntime_pybind11_state.Fail, ort.capi.onnxruntime_pybind11_state.InvalidArgument):
            twice = once  # a Reshape inside has frozen the batch
    for value, (shape, floating), (doubled, _) in zip([*graph.inputs, *made], once, twice, strict=True):
        sizes = tuple(a if a == b else -1 for a, b in zip(shape, doubled, strict=False))
        known = fixed and len(shape) == len(doubled) and sizes.count(-1) <= 1
        value.meta.update(dims=shape, floating=floating, template=sizes if known else None)


def dims(value: ir.Value) -> tuple[int, ...]:
    """The tensor's shape for the traced feed."""
    return tuple(value.meta["dims"] if value.const_value is None else value.const_value.shape.numpy())


def is_float(value: ir.Value) -> bool:
    return bool(value.meta.get("floating", False))


def template(value: ir.Value) -> tuple[int, ...] | None:
    """The shape for any feed, with -1 where the batch goes; None where the image's size is free too."""
    sizes: tuple[int, ...] | None = value.meta.get("template")
    return sizes
