"""Fixes the inputs' shapes, and infers the rest."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.core.errors import OctavoError, did_you_mean
from octavo.graph.walk import forget_shapes, inputs


def fix(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> None:
    known = {str(value.name): value for value in inputs(model)}
    for name, shape in shapes.items():
        if name not in known:
            raise OctavoError(f'shapes: no input "{name}"{did_you_mean(name, known)} The model has {", ".join(known)}.')
        declared = known[name].shape
        if declared is not None and len(declared) != len(shape):
            raise OctavoError(
                f'shapes: expected {len(declared)} sizes for "{name}", as in {declared}; got {list(shape)}.'
            )
        known[name].shape = ir.Shape(shape)
    forget_shapes(model)
    infer(model)


def free_negative_sizes(model: ir.Model) -> bool:
    """Some exporters write a free size as -1, which shape inference would compute with. Returns whether any did."""
    fed, changed = inputs(model), False
    for graph in model.graphs():
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
            dims: list[int | ir.SymbolicDim] = list(value.shape or ())
            # A name stands for one size wherever it is used, so "-1" and "?" must not stay as names either.
            if free := [axis for axis, dim in enumerate(dims) if str(dim) == "?" or str(dim).startswith("-")]:
                for axis in free:
                    dims[axis] = ir.SymbolicDim(f"input{fed.index(value)}_axis{axis}" if value in fed else None)
                value.shape, changed = ir.Shape(dims), True
    return changed


def infer(model: ir.Model) -> None:
    """Fills in what ONNX can infer. It stops, without an error, at an operator that it doesn't know."""
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def refreshed(model: ir.Model) -> ir.Model | None:
    """A copy with its shapes inferred anew, if the file still gives a size for an axis that its input has since freed.

    People free a batch by editing the input alone. Optimizers would trust the old sizes, and freeze it again.
    """
    free = {dim.value for value in inputs(model) for dim in value.shape or () if not isinstance(dim, int) and dim.value}
    if not free:
        return None
    fresh = model.clone()
    forget_shapes(fresh)
    infer(fresh)
    for old, new in zip(model.graph, fresh.graph, strict=True):
        stated, inferred = old.outputs[0], new.outputs[0]
        axes = () if stated.is_graph_output() else zip(stated.shape or (), inferred.shape or (), strict=False)
        if any(isinstance(was, int) and not isinstance(now, int) and now.value in free for was, now in axes):
            return fresh
    return None
