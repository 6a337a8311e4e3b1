"""From any float model to the one form that quantizing starts from, each pass checked against the outputs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.core.errors import OctavoError
from octavo.graph import opset, probe, select, shapes, tidy, walk
from octavo.graph.batch_norm import fold_batch_norm
from octavo.graph.bias import flatten_biases
from octavo.graph.fold import fold_constants
from octavo.graph.unfuse import unfuse
from octavo.graph.widen import widen
from octavo.runtimes.ort_errors import reason

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pass:
    """`apply` edits the model in place and says whether it changed. An optional pass that fails is left out."""

    name: str
    apply: Callable[[ir.Model], bool]
    optional: bool = False
    tolerance: float = 1e-3


def converting(version: int) -> Pass:
    return Pass(f"converting to opset {version}", partial(opset.convert, version=version))


def prepare(model: ir.Model, feed: probe.Arrays | None) -> onnx.ModelProto:
    """Float32, standard operators, opset 13 or later, constants and batch normalisation folded, nodes named."""
    tidy.tidy(model)
    before = select.snapshot(model)
    passes = [
        Pass("widening to float32", widen, tolerance=0.1),
        Pass("splitting fused operators", unfuse),
        converting(max(walk.opset(model), opset.OLDEST)),
        Pass("folding constants", fold_constants, optional=True),
        Pass("folding batch normalisation", fold_batch_norm, optional=True),
        Pass("flattening biases", flatten_biases, optional=True),
    ]
    model = checked(model, passes, feed)
    common.NameFixPass()(model)
    select.record_origins(model, before)
    shapes.infer(model)
    tidy.strip(model)
    model.graph.name = model.graph.name or "model"
    proto: onnx.ModelProto = ir.serde.serialize_model(model)
    try:
        onnx.checker.check_model(proto)
        if feed is None:
            probe.run(model, None)
    except (onnx.checker.ValidationError, probe.RunError) as error:
        raise OctavoError(f"the model is not valid ONNX: {reason(error)}. Export it again.") from error
    return proto


def checked(model: ir.Model, passes: list[Pass], feed: probe.Arrays | None) -> ir.Model:
    """Applies each pass to a copy, which takes the model's place only if it computes the same from `feed`."""
    expected = None
    for step in passes:
        candidate = model.clone()
        try:
            if not step.apply(candidate):
                model = candidate
                continue
            tidy.name_nodes(candidate)
            if expected is None:
                expected = probe.run(model, feed, probe.smooth_tensors(model))
            results = probe.run(candidate, feed, probe.smooth_tensors(candidate))
            fault = probe.difference(expected, results, step.tolerance)
        except (probe.RunError, ir.passes.PassError) as error:
            fault = reason(error)
        if fault is None:
            model, expected = candidate, results
        elif step.optional:
            logger.warning("Left out %s, which would break this model: %s.", step.name, fault)
        else:
            raise OctavoError(
                f"{step.name} would break this model: {fault}. Export it in float32, with standard operators, "
                'at the opset that you need, or cut before the cause with "outputs:".'
            )
    return model
