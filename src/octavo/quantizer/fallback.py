"""Builds the best form of a model that passes its check, and says when that is a plainer one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.graph.select import excluded
from octavo.quantizer.build import build
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.emit.weights import store_weights
from octavo.quantizer.feeds import Feeds
from octavo.quantizer.form import FileForm
from octavo.quantizer.network import Network
from octavo.quantizer.planning.plan import PlanOptions
from octavo.quantizer.quantized import Quantized
from octavo.quantizer.verify import Verifier
from octavo.runtimes.ort.errors import reason

logger = logging.getLogger(__name__)

ONLY_LAYERS = "Only convolutions and matrix products run in integers"
ONLY_WEIGHTS = "Every layer runs in float, from weights stored in 8 bits"


@contextmanager
def suppress_own_faults(faults: list[str]) -> Iterator[None]:
    """Ends the block at a fault of Octavo's own, and adds it to the list. Bad input and a full machine still raise."""
    try:
        yield
    except (OctavoError, OSError, MemoryError):
        raise
    except Exception as error:  # a graph that we have never met can trip the quantizer in any way
        logger.debug("The quantizer failed.", exc_info=True)
        faults.append(reason(error) or type(error).__name__)


def first_that_works(
    path: Path, feeds: Feeds, statistics: Statistics, spec: Spec, options: PlanOptions | None = None
) -> Quantized:
    """Tries the full form, then one with nothing but the layers in integers, then one with only 8-bit weights.

    The nodes that `quant.exclude` matches are added to those that the `options` exclude.
    """
    options = options or PlanOptions()
    form, source = FileForm.of(spec.quant), ir.load(path, format="protobuf")
    untouched = {*options.excluded_nodes, *excluded(source, spec.quant.exclude)}
    verifier = Verifier(source, feeds, form)
    computes_in_integers = form.static or form.dynamic
    faults: list[str] = []
    # Without statistics, no tensor has a range to be quantized to.
    for only_layers in (False, True) if statistics.tensors else ():
        with (
            suppress_own_faults(faults),
            threadpool_limits(1),
        ):  # a library's threads would make sums depend on their number
            network = Network.load(path, feeds, form)
            result = build(
                network,
                statistics,
                spec,
                PlanOptions(untouched, only_layers, options.placement_index),
                verifier.tensors,
            )
            verifier.check(result)
            return (
                _with_note(result, _because(ONLY_LAYERS if computes_in_integers else ONLY_WEIGHTS, faults))
                if faults
                else result
            )
    store_weights(source, form, untouched)
    result = Quantized(ir.to_proto(source))
    if not computes_in_integers and not faults:
        return result
    return _with_note(
        result, _because(ONLY_WEIGHTS, faults) if faults else f"{ONLY_WEIGHTS}: none could be calibrated."
    )


def _because(outcome: str, faults: list[str]) -> str:
    return f"{outcome}, because Octavo's faster form of this model failed its check: {faults[-1]}."


def _with_note(result: Quantized, note: str) -> Quantized:
    logger.warning("%s", note)
    return replace(result, notes=(note, *result.notes))
