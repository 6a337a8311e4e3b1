"""From any float model to the one form that quantizing starts from, each pass checked against the outputs."""

import logging
from functools import partial

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.core.errors import OctavoError
from octavo.graph import opset, probe, select, shapes, tidy, walk
from octavo.graph.bias import flatten_biases
from octavo.graph.exact.gelu import order_gelus
from octavo.graph.passes import Pass, run_checked
from octavo.graph.unfuse import unfuse
from octavo.graph.variants import with_variants
from octavo.graph.widen import widen
from octavo.runtimes.ort.errors import reason

log = logging.getLogger(__name__)


def converting(version: int) -> Pass:
    return Pass(f"converting to opset {version}", partial(opset.convert, version=version))


def prepare(model: ir.Model, feed: probe.Arrays | None) -> onnx.ModelProto:
    """Float32, standard operators, opset 13 or later, constants and batch normalisation folded, nodes named."""
    from octavo.graph.fold import fold_batch_norm, fold_constants  # slow to import, and `converting` needs neither

    tidy.tidy(model)
    before = select.snapshot(model)
    passes = [
        Pass("widening to float32", widen, tolerance=0.1),
        Pass("splitting fused operators", unfuse),
        converting(opset.quantizable(walk.opset(model))),
        Pass("folding constants", fold_constants, optional=True),
        Pass("folding batch normalisation", fold_batch_norm, optional=True),
        Pass("flattening biases", flatten_biases, optional=True),
        Pass("ordering GELU's products", order_gelus, optional=True),
    ]
    model, left_out = run_checked(model, passes, with_variants(model, feed))
    for sentence in left_out:
        log.warning("%s", sentence)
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
