"""`quant.max_error`: the fewest layers back in float that keep the error within a budget."""

import logging
from collections.abc import Callable, Sequence

from octavo.core.errors import OctavoError
from octavo.quantizer.build import Quantized

logger = logging.getLogger(__name__)

FEWEST_IMAGES = 8


def hold_out(count: int) -> tuple[list[int], list[int]]:
    """The calibration images to fit on, and every fourth one to judge by."""
    if count < FEWEST_IMAGES:
        raise OctavoError(
            f"quant.max_error needs at least {FEWEST_IMAGES} calibration images, as it holds a quarter of them out; "
            f"got {count}. Give more images, or raise quant.samples."
        )
    return [i for i in range(count) if i % 4 != 3], list(range(3, count, 4))


def within_budget(attempt: Callable[[Sequence[str]], Quantized], meets: Callable[[Quantized], bool]) -> Quantized:
    """Returns layers to float from the most harmful on: doubling their number, then halving the gap."""
    best = attempt(())
    if meets(best):
        return best
    ranking = [layer.name for layer in sorted(best.layers, key=lambda layer: -layer.loss)]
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
