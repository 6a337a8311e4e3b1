"""The champion rule: which of two measured files is the better one."""

import math
from collections.abc import Callable, Iterable

from octavo.metrics.statistics import Estimate
from octavo.tracking.runs.measurement import Measurement

# Two loads of one file differ by a few percent, with where their memory lies, and no number of rounds evens that out.
LEAST_SPEEDUP = 1.03


def beats(
    challenger: Measurement,
    holder: Measurement,
    rival: str,
    difference: Estimate | None = None,
    speedup: Callable[[], Estimate] | None = None,
) -> tuple[bool, str]:
    """Whether the challenger is better than `rival` on the same images, and why, as a sentence without its subject.

    `difference` is the challenger's score less the holder's, where it was paired over the images. `speedup` times the
    two files together. It is called only where their scores are level, and without it speed decides nothing.
    """
    difference = difference or _unpaired(challenger, holder)
    scores = f"{challenger.metric} {challenger.score:.2f} against {holder.score:.2f}"
    if differ(difference):
        better = (difference.value > 0) == challenger.higher_is_better
        return better, f"scores {'better' if better else 'worse'} than {rival} ({scores})"
    level = f"scores as well as {rival}, as far as these images can tell ({scores})"
    if speedup is None:
        return False, f"{level}, and the two were not timed together"
    ratio = speedup()
    faster = ratio.low > LEAST_SPEEDUP
    speeds = f"{ratio.value:.2f} times its speed; 95%: {ratio.low:.2f} to {ratio.high:.2f}"
    return faster, f"{level}, and is {'faster' if faster else 'not clearly faster'} ({speeds})"


def differ(difference: Estimate) -> bool:
    return difference.low > 0 or difference.high < 0


def comparable(known: Iterable[Measurement], other: Measurement) -> Measurement | None:
    """The first measurement whose score can be held against that of `other`.

    Closeness to two different float models says nothing of which file is better.
    """

    def basis(each: Measurement) -> tuple[object, ...]:
        return each.target, each.data, each.cpu_class, each.metric, each.by_labels or each.float_sha256

    return next((each for each in known if each.gated and each.verified and basis(each) == basis(other)), None)


def _unpaired(challenger: Measurement, holder: Measurement) -> Estimate:
    # Against one float model, the images' own difficulty cancels out, so the margins of the paired changes apply.
    same_float = challenger.float_sha256 == holder.float_sha256
    reach = math.hypot(*(each.change_margin if same_float else each.margin for each in (challenger, holder)))
    value = challenger.score - holder.score
    return Estimate(value=value, low=value - reach, high=value + reach)
