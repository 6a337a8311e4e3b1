"""What changed between two models' answers for one image: in words, marked on their pictures, and who was right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

import numpy as np

from octavo.core.arrays import Array
from octavo.datasets.sample import Sample
from octavo.metrics.precision import box_overlaps
from octavo.metrics.text import canonical
from octavo.tasks.detection.matches import labelled_objects
from octavo.tasks.drawing import MARK, Canvas
from octavo.tasks.prediction import Detection, Prediction

Right = Literal["float", "quantized", "both", "neither"]
Canvases = tuple[Canvas, Canvas]  # the float model's, then the quantized one's
Pair = tuple[Detection | None, Detection | None]

SAME_OBJECT = 0.5  # the IoU from which two boxes are of one object, as in mAP50
NEARBY = 0.1  # from this IoU on, a lost and a gained box of one class are one that moved
MOST_MARKED = 6
_RIGHT: dict[tuple[bool, bool], Right] = {
    (True, True): "both",
    (True, False): "float",
    (False, True): "quantized",
    (False, False): "neither",
}
_BY_THE_LABELS = {
    "both": "both fit the labels",
    "float": "the float model was right",
    "quantized": "the quantized model was right",
    "neither": "neither fits the labels",
}


@dataclass(frozen=True)
class Change:
    """`finding` has a line for each thing that changed. `right` is None without labels, or where they are split."""

    finding: str = ""
    right: Right | None = None


def mark_change(
    before: Prediction, after: Prediction, canvases: Canvases | None, sample: Sample, labelled: bool
) -> Change:
    """Draws on `canvases`, which already show the two answers. A sample that is no image has none."""
    record = sample.record if labelled else sample.record.only()
    if before.text is not None and after.text is not None:
        return _texts(before.text, after.text, record.text)
    if before.tags is not None:
        return _tags(before, after, record.tags)
    if before.labels and after.labels and record.label is not None:
        return Change(right=_RIGHT[before.labels[0].index == record.label, after.labels[0].index == record.label])
    if canvases is None:
        return Change()
    if before.boxes is not None and after.boxes is not None:
        return _objects(before.boxes, after.boxes, canvases, labelled_objects(sample) if labelled else None)
    if before.points and after.points:
        return _points(np.array(before.points), np.array(after.points), canvases)
    if before.regions is not None:
        changed = (np.asarray(canvases[0].image) != np.asarray(canvases[1].image)).any(axis=2)
        canvases[1].tint(changed, MARK, opacity=1)
        return Change("The pixels that changed class are marked in pink.")
    return Change()


def _texts(before: str, after: str, truth: str | None) -> Change:
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    says = {"delete": "Lost “{0}”.", "insert": "Gained “{1}”.", "replace": "“{0}” became “{1}”."}
    changes = [says[kind].format(before[a:b], after[c:d]) for kind, a, b, c, d in edits if kind in says]
    truth = truth and canonical(truth)
    right = None if truth is None else _RIGHT[canonical(before) == truth, canonical(after) == truth]
    return Change(" ".join(changes[:MOST_MARKED]), right)


def _tags(before: Prediction, after: Prediction, truth: Sequence[int] | None) -> Change:
    old, new = ({tag.index: tag.label for tag in each.given_tags()} for each in (before, after))
    lines = [
        f"{kind}: {', '.join(name for index, name in ours.items() if index not in theirs)}."
        for kind, ours, theirs in (("Lost", old, new), ("Gained", new, old))
        if ours.keys() - theirs.keys()
    ]
    return Change("\n".join(lines), None if truth is None else _RIGHT[set(old) == set(truth), set(new) == set(truth)])


def _points(before: Array, after: Array, canvases: Canvases) -> Change:
    drifts = np.linalg.norm(after - before, axis=1)
    for start, end in zip(before[drifts > 0].tolist(), after[drifts > 0].tolist(), strict=True):
        canvases[1].line(start, end, MARK)
    worst = int(drifts.argmax())
    for canvas, points in zip(canvases, (before, after), strict=True):
        canvas.ring(*points[worst])
    return Change(
        f"The points drift by {drifts.mean():.2f} of this image's pixels on average, along the pink lines. "
        f"Point {worst}, which is ringed, drifts most: {drifts[worst]:.2f}."
    )


def _objects(
    before: Sequence[Detection], after: Sequence[Detection], canvases: Canvases, truth: Array | None
) -> Change:
    changes = list(_changed_objects(before, after))
    lines, rights = [], set[Right]()
    for number, (kind, pair) in enumerate(changes, 1):
        line = f"{number}. {kind.capitalize()}: {' to '.join(f'{box.label} {box.score:.0%}' for box in pair if box)}"
        if truth is not None and kind != "reshaped":  # the labelled boxes can't tell which mask or pose is better
            rights.add(right := _who_is_right(pair, truth))
            line += f"; {_BY_THE_LABELS[right]}"
        if number <= MOST_MARKED:
            lines.append(f"{line}.")
            for canvas, own, other in zip(canvases, pair, pair[::-1], strict=True):
                if box := own or other:
                    canvas.mark(box.box, f"{number} {kind}", absent=own is None)
    if len(changes) > MOST_MARKED:
        lines.append(f"And {len(changes) - MOST_MARKED} more.")
    return Change("\n".join(lines), rights.pop() if len(rights) == 1 else None)


def _changed_objects(before: Sequence[Detection], after: Sequence[Detection]) -> Iterator[tuple[str, Pair]]:
    """Where every box stayed, it gives the object whose mask or keypoints changed most."""
    lost, gained = list(before), list(after)
    kept = _take_pairs(lost, gained, SAME_OBJECT, same_class=True)
    relabelled = _take_pairs(lost, gained, SAME_OBJECT, same_class=False)
    moved = _take_pairs(lost, gained, NEARBY, same_class=True)
    yield from (("lost", (box, None)) for box in lost)
    yield from (("gained", (None, box)) for box in gained)
    yield from (("relabelled", pair) for pair in relabelled)
    yield from (("moved", pair) for pair in moved)
    if kept and not (lost or gained or relabelled or moved):
        yield "reshaped", max(kept, key=lambda pair: _shape_change(*pair))


def _take_pairs(
    before: list[Detection], after: list[Detection], least_iou: float, same_class: bool
) -> list[tuple[Detection, Detection]]:
    """Pairs each box, the surest first, with the one that it overlaps most. Removes the pairs from both lists."""
    pairs = []
    for box in list(before):
        rivals = [other for other in after if other.index == box.index or not same_class]
        overlaps = _overlaps(box, np.array([(*other.box, 0) for other in rivals]).reshape(-1, 5))
        if overlaps.max(initial=0) >= least_iou:
            pairs.append((box, rivals[overlaps.argmax()]))
            before.remove(box)
            after.remove(pairs[-1][1])
    return pairs


def _shape_change(before: Detection, after: Detection) -> float:
    """How much an object's keypoints or mask changed, as a share of its size."""
    if before.keypoints and after.keypoints:
        shifts = (np.array(before.keypoints) - np.array(after.keypoints))[:, :2]
        diagonal = np.hypot(*np.subtract(before.box[2:], before.box[:2]))
        return float(np.linalg.norm(shifts, axis=1).mean() / (diagonal + 1))
    return abs((before.area or 0) - (after.area or 0)) / ((before.area or 0) + 1)


def _who_is_right(pair: Pair, truth: Array) -> Right:
    """To show nothing is right where the other model's box is no labelled object."""
    hits = [
        box is not None and _overlaps(box, truth[truth[:, 5] == box.index]).max(initial=0) >= SAME_OBJECT
        for box in pair
    ]
    return _RIGHT[hits[0] if pair[0] else not hits[1], hits[1] if pair[1] else not hits[0]]


def _overlaps(box: Detection, others: Array) -> Array:
    return np.asarray(box_overlaps(np.array([box.box]), others)[0])
