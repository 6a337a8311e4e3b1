"""Builds the best form of a model that passes its check, and says when that is a plainer one.

Only a file that fails its check, or that the runtime refuses, leads to a plainer form. Any other error is raised.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.graph.select import excluded
from octavo.measure.layers import Layer
from octavo.quantizer.build import build
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.emit.weights import store_weights, weight_axes
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.planning.plan import PlanOptions
from octavo.quantizer.quantized import Quantized
from octavo.quantizer.verify import FAILED_CHECKS, Verifier
from octavo.runtimes.ort.errors import reason

logger = logging.getLogger(__name__)

ONLY_LAYERS = "Only convolutions and matrix products run in integers"
ONLY_WEIGHTS = "Every layer runs in float, from weights stored in 8 bits"


@contextmanager
def suppress_own_faults(faults: list[str]) -> Iterator[None]:
    """Ends the block where a check fails, and adds the reason to the list."""
    try:
        yield
    except FAILED_CHECKS as error:
        faults.append(reason(error))


def first_that_works(
    path: Path, feeds: Feeds, statistics: Statistics, spec: Spec, options: PlanOptions | None = None
) -> Quantized:
    """Tries the full form, then one with nothing but the layers in integers, then one with only rounded weights.

    The nodes that `quant.exclude` matches are added to those that the `options` exclude.
    """
    options, scheme, source = options or PlanOptions(), Scheme.of(spec.quant), ir.load(path, format="protobuf")
    options = replace(options, excluded_nodes={*options.excluded_nodes, *excluded(source, spec.quant.exclude)})
    verifier, computes_in_integers = Verifier(source, feeds, scheme), scheme.static or scheme.dynamic

    def fitted(only_layers: bool) -> Quantized:
        with threadpool_limits(1):  # a library's threads would make sums depend on their number
            network = Network.load(path, feeds, scheme)
            return build(network, statistics, spec, replace(options, only_layers=only_layers), verifier.tensors)

    attempts = [
        ("", lambda: fitted(only_layers=False)),
        (ONLY_LAYERS if computes_in_integers else ONLY_WEIGHTS, lambda: fitted(only_layers=True)),
        (ONLY_WEIGHTS, lambda: _only_weights(source.clone(), scheme, options.excluded_nodes)),
    ]
    cause = ""
    if not statistics.tensors:  # then no tensor has a range to be quantized to
        attempts, cause = attempts[-1:], "none could be calibrated" if computes_in_integers else ""
    for outcome, attempt in attempts:
        try:
            verifier.check(result := attempt())
        except FAILED_CHECKS as error:
            logger.debug("A form of the model failed its check.", exc_info=True)
            cause = f"Octavo's faster form of this model failed its check: {(fault := reason(error))}"
            continue
        if not cause:
            return result
        logger.warning("%s", note := f"{outcome}, because {cause}.")
        return replace(result, notes=(note, *result.notes))
    raise OctavoError(
        f"no file was written, since the model fails its check even with only its weights rounded: {fault}. "
        "Keep the layers before that tensor in float32 with quant.exclude, or try quant.mode=fp16."
    )


def _only_weights(model: ir.Model, scheme: Scheme, untouched: Collection[str]) -> Quantized:
    """Changes `model` in place."""
    weighted = [node for node in model.graph if weight_axes(node)]
    layers = tuple(Layer(name=str(node.name), op=node.op_type, quantized=False, loss=0) for node in weighted)
    store_weights(model, scheme, untouched)
    return Quantized(ir.to_proto(model), layers)
