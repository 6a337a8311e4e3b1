"""Fixes the inputs' shapes, and infers the rest."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.config.errors import OctavoError, did_you_mean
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


def infer(model: ir.Model) -> None:
    """Fills in what ONNX can infer. It stops, without an error, at an operator that it doesn't know."""
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
