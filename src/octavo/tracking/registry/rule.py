"""The champion rule: which of two measured files is the better one."""

import math
from collections.abc import Iterable

from octavo.tracking.runs.measurement import Measurement


def beats(challenger: Measurement, holder: Measurement) -> tuple[bool, str]:
    """Whether the challenger takes the alias from one measured on the same data and CPU class, and why."""
    same_float = challenger.float_sha256 == holder.float_sha256
    # Against one float model, the images' own difficulty cancels out, so the paired margins apply.
    margins = [s.change_margin if same_float else s.margin for s in (challenger, holder)]
    lead = (challenger.score - holder.score) * (1 if challenger.higher_is_better else -1)
    scores = f"{challenger.metric} {challenger.score:.2f} against {holder.score:.2f}"
    if abs(lead) > math.hypot(*margins):
        return lead > 0, f"it scores {'better' if lead > 0 else 'worse'} ({scores})"

    # A speed-up is timed beside the float model, so it holds across hours and machines where milliseconds don't.
    if same_float and challenger.timing == holder.timing:
        faster = challenger.speedup > holder.speedup
        speeds = f"{challenger.speedup:.2f}× float against {holder.speedup:.2f}×"
    else:
        faster = challenger.image_ms < holder.image_ms
        speeds = f"{challenger.image_ms:.3g} ms an image against {holder.image_ms:.3g}"
    return faster, f"the scores can't be told apart ({scores}), and it is {'' if faster else 'no '}faster ({speeds})"


def comparable(known: Iterable[Measurement], other: Measurement) -> Measurement | None:
    """The first measurement that can be held against `other`."""
    basis = (other.target, other.data, other.cpu_class, other.metric)
    return next((s for s in known if (s.target, s.data, s.cpu_class, s.metric) == basis), None)
