"""The drop in mAP that the float model's own detections predict.

Labels say how likely a float detection of some score is to be right, and how closely the right ones fit their objects.
A quantized detection is as likely to be right as the float one that it stands for, less what it has strayed from that
one. Each model's detections are then ranked by its own scores, with those likelihoods in place of hits.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from octavo.core.arrays import Array, sigmoid
from octavo.metrics.precision import MAX_DETECTIONS, MIN_SCORE, OVERLAPS, AveragePrecision, box_overlaps
from octavo.metrics.statistics import Estimate, jackknife

# A detection's own score, that of the float detection which it stands for, and their overlap. One that stands for none
# is as likely to be right as the least that the float model shows.
PAIR = np.dtype([("image", "i4"), ("score", "f4"), ("float_score", "f4"), ("overlap", "f4")])
FEWEST_HITS = 20  # to learn anything from


def pairs(image: int, rows: Array, reference: Array) -> Array:
    """From the surest on, each detection takes the free one of the reference's, of its class, that it overlaps most."""
    found = np.zeros(len(rows), PAIR)
    found["image"], found["score"], found["overlap"] = image, rows[:, 4], 1
    found["float_score"] = rows[:, 4].clip(max=reference[-1, 4] if len(reference) == MAX_DETECTIONS else MIN_SCORE)
    overlaps = box_overlaps(rows, reference * (1, 1, 1, 1, 0, 1)) * (rows[:, 5:6] == reference[:, 5])
    for index in np.flatnonzero(overlaps.max(axis=1, initial=0) >= OVERLAPS[0]):
        if overlaps[index, best := overlaps[index].argmax()] >= OVERLAPS[0]:
            found["float_score"][index], found["overlap"][index] = reference[best, 4], overlaps[index, best]
            overlaps[:, best] = 0
    return found


def expected_drop(labelled: AveragePrecision, paired: Array) -> Estimate | None:
    """`labelled` is the float model's score. Classes are pooled, so the drop is found as a share of that score."""
    found = labelled.found[labelled.found["ignored"] == 0]
    hits = (found["hit"][:, None] >> np.arange(len(OVERLAPS))) & 1
    if not FEWEST_HITS <= hits[:, 0].sum() <= len(found) - FEWEST_HITS:
        return None
    slope, offset = _logistic_fit(_logit(found["score"]), hits[:, 0])
    fitting = hits.sum(axis=0) / hits[:, 0].sum()  # of the right ones, the share that is right at each threshold

    def likelihoods(rows: Array) -> Array:
        """The chance of a hit at each IoU. The float box's error and the quantized one's shift add as squares."""
        room = (1 - OVERLAPS) ** 2 - (1 - rows["overlap"][:, None]) ** 2
        fits = np.interp(1 - np.sqrt(room.clip(0)), [*OVERLAPS, 1], [*fitting, 0])
        return np.asarray(sigmoid(slope * _logit(rows["float_score"]) + offset)[:, None] * fits)

    own = np.zeros(len(labelled.found), PAIR)
    own["image"], own["overlap"] = labelled.found["image"], 1
    own["score"] = own["float_score"] = labelled.found["score"]
    ranked = [rows[np.argsort(-rows["score"], kind="stable")] for rows in (own, paired)]
    chances = list(map(likelihoods, ranked))

    def drop(weights: NDArray[np.float32]) -> NDArray[np.float64]:
        before, after = ([_area(row[r["image"]], c) for row in weights] for r, c in zip(ranked, chances, strict=True))
        return np.asarray(labelled.value * (1 - np.divide(after, np.maximum(before, 1e-12))))

    return jackknife(float(drop(np.ones((1, labelled.samples), np.float32))[0]), drop, labelled.samples)


def _area(weights: Array, chances: Array) -> float:
    """The area under the curve of precision over recall, times the number of objects."""
    right = weights[:, None] * chances
    return float((right * right.cumsum(axis=0) / np.maximum(weights.cumsum(), 1)[:, None]).sum())


def _logit(scores: Array) -> Array:
    inside = scores.astype(np.float64).clip(1e-4, 1 - 1e-4)
    return np.asarray(np.log(inside / (1 - inside)))


def _logistic_fit(x: Array, hits: Array) -> tuple[float, float]:
    def log_loss(line: Array) -> float:
        return float(np.logaddexp(0, (1 - 2 * hits.astype(float)) * (line[0] * x + line[1])).mean())

    slope, offset = scipy.optimize.minimize(log_loss, [1.0, 0.0]).x
    return float(slope), float(offset)
