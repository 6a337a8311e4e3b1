"""How far a model's points lie from the reference's."""

from array import array

import numpy as np

from octavo.config.spec import Spec
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import Mean, Statistic


def _in_pixels(percent: float, spec: Spec) -> float:
    """The limit is given in percent of the input's width."""
    return percent * (spec.preprocess.size[1] if spec.preprocess.size else 0) / 100


DRIFT = Metric(
    "drift_px",
    "drift",
    unit="px",
    higher_is_better=False,
    decimals=2,
    limit=Limit("max_drift", 1.5, "Points drift by {}", convert=_in_pixels),
    perfect=0,
    tolerance=0.1,
)


class Drift(Accumulator[Array]):
    def __init__(self) -> None:
        self._distances = array("d")

    def against_reference(self, answer: Array, reference: Array) -> float:
        if answer.shape != reference.shape:
            raise OctavoError(f"expected {len(reference)} points, as the reference gives, received {len(answer)}.")
        self._distances.append(float(np.linalg.norm(answer - reference, axis=1).mean()) if len(answer) else 0.0)
        return self._distances[-1]

    def statistics(self) -> dict[str, Statistic]:
        return {DRIFT.name: Mean(np.array(self._distances))} if self._distances else {}
