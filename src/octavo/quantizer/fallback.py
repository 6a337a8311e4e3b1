"""Builds the best form of a model that passes its check, and says when that is a plainer one.

Only a file that fails its check, or that the runtime refuses, leads to a plainer form. Any other error is raised.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.graph.exact.trace import trace
from octavo.graph.probe import REFUSALS
from octavo.graph.select import excluded
from octavo.measure.layers import Layer
from octavo.quantizer.backends import backend_of
from octavo.quantizer.build import build
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.layers import weight_axes
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Kind, Step
from octavo.quantizer.planning.plan import PlanOptions
from octavo.quantizer.result import Quantized
from octavo.quantizer.verify import Verifier
from octavo.runtimes.ort.errors import reason

logger = logging.getLogger(__name__)

ONLY_LAYERS = "Only convolutions and matrix products run in integers"
PLAIN_INTEGERS = "No layer is parted, and every swish has one scale"
NEEDS_FLOAT = "This target allows no float. Try one that does, such as quant.target=portable."
ONLY_WEIGHTS = "Every layer runs in float, from weights stored in 8 bits"


def first_that_works(
    path: Path, feeds: Feeds, statistics: Statistics, spec: Spec, options: PlanOptions | None = None
) -> Quantized:
    """Tries the full form, then one with nothing but the layers in integers, then one with only rounded weights.

    On an integer-only target, the second form stays in integers, and there is no third.
    The nodes that `quant.exclude` matches are added to those that the `options` exclude.
    """
    options, scheme, source = options or PlanOptions(), Scheme.of(spec.quant), ir.load(path, format="protobuf")
    options = replace(options, excluded_nodes={*options.excluded_nodes, *excluded(source, spec.quant.exclude)})
    verifier, computes_in_integers = Verifier(source, feeds, scheme.target), scheme.static or scheme.dynamic
    attempts: list[tuple[str, PlanOptions | None]] = [
        ("", options),
        (ONLY_LAYERS if computes_in_integers else ONLY_WEIGHTS, replace(options, only_layers=True)),
        (ONLY_WEIGHTS, None),
    ]
    if stays_integer := scheme.static and scheme.target.integer_only:
        attempts = [attempts[0], (PLAIN_INTEGERS, attempts[1][1])]
    cause = ""
    if stays_integer and not statistics.tensors:
        raise OctavoError(f"no file was written, since no tensor could be calibrated. {NEEDS_FLOAT}")
    if not statistics.tensors:  # then no tensor has a range to be quantized to
        attempts, cause = attempts[-1:], "none could be calibrated" if computes_in_integers else ""
    for outcome, attempt in attempts:
        try:
            if attempt is None:
                if not scheme.target.is_onnx:  # its file has fixed shapes
                    trace(source, [feeds[0]])
                result = _only_weights(source, scheme, options.excluded_nodes)
            else:
                with threadpool_limits(1):  # a library's threads would make sums depend on their number
                    result = build(Network.load(path, feeds, scheme), statistics, spec, attempt)
            verifier.check(result)
        except REFUSALS as error:
            logger.debug("A form of the model failed its check.", exc_info=True)
            cause = f"Octavo's faster form of this model failed its check: {(fault := reason(error))}"
            continue
        if not cause:
            return result
        logger.warning("%s", note := f"{outcome}, because {cause}.")
        return replace(result, notes=(note, *result.notes))
    if stays_integer:
        raise OctavoError(f"no file was written, since the model fails its check in integers: {fault}. {NEEDS_FLOAT}")
    raise OctavoError(
        f"no file was written, since the model fails its check even with only its weights rounded: {fault}. "
        "Keep the layers before that tensor in float32 with quant.exclude, or try quant.mode=fp16."
    )


def _only_weights(model: ir.Model, scheme: Scheme, untouched: Collection[str]) -> Quantized:
    """The graph as it came, in float. The back end rounds the weights that it finds there."""
    weighted = [node for node in model.graph if weight_axes(node)]
    layers = tuple(Layer(name=str(node.name), op=node.op_type, quantized=False, loss=0) for node in weighted)
    steps = [Step(Kind.FLOAT, [node]) for node in model.graph]
    network = QuantizedNetwork(model, scheme, steps, float32_nodes=untouched, plain=True)
    return Quantized(backend_of(scheme.target).write(network), layers)
