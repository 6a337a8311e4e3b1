"""`quant.max_error`: the fewest layers back in float that keep the error within a budget."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.engines import KeepsBudget
from octavo.quantizer.fallback import first_that_works
from octavo.quantizer.feeds import Feeds, hold_out
from octavo.quantizer.quantized import Quantized

logger = logging.getLogger(__name__)


def within_budget(
    model: Path, feeds: Feeds, statistics: Statistics, spec: Spec, keeps_budget: KeepsBudget
) -> Quantized:
    """Fits each candidate on most of the samples, and judges it on the others."""
    fitting, judging = hold_out(len(feeds))

    def attempt(in_float: Sequence[str]) -> Quantized:
        return first_that_works(model, feeds.only(fitting), statistics, spec, in_float)

    def meets(candidate: Quantized) -> bool:
        with scratch_folder() as folder:
            (path := folder / "candidate.onnx").write_bytes(candidate.model.SerializeToString())
            return keeps_budget(path, judging)

    return _fewest_in_float(attempt, meets)


def _fewest_in_float(attempt: Callable[[Sequence[str]], Quantized], meets: Callable[[Quantized], bool]) -> Quantized:
    """Returns layers to float from the most harmful on: doubling their number, then halving the gap."""
    best = attempt(())
    if meets(best):
        return best
    ranking = [layer.name for layer in sorted(best.layers, key=lambda layer: -layer.loss)]
    if not ranking:
        raise OctavoError(" ".join(["quant.max_error can't be met, since no layers could be ranked.", *best.notes]))
    failing, count = 0, 1
    while not meets(best := attempt(ranking[:count])):
        if count >= len(ranking):
            raise OctavoError("quant.max_error can't be met even with every layer in float. Loosen it.")
        failing, count = count, min(2 * count, len(ranking))
    while count - failing > 1:
        middle = (failing + count) // 2
        if meets(candidate := attempt(ranking[:middle])):
            best, count = candidate, middle
        else:
            failing = middle
    logger.info("To meet quant.max_error, %d of %d layers stay in float32.", count, len(ranking))
    return best
