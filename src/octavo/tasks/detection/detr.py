"""The outputs of DETR and its successors: one box for each query, as shares of the input, and no NMS."""

import re

import numpy as np

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, sigmoid, softmax, within_unit
from octavo.metrics.precision import MAX_DETECTIONS
from octavo.tasks.decoder import Post
from octavo.tasks.detection.box_answers import Found, best_class, give_detections, image_numbers
from octavo.tasks.detection.box_decoder import LARGEST_SHARE, BoxDecoder
from octavo.tasks.detection.boxes import Boxes, best_first
from octavo.tasks.recogniser import ModelInfo

# Exports may also give the encoder's proposals and the hidden states, which have the same shapes.
_USUAL_BOXES, _USUAL_SCORES = "(pred_)?b?boxes|dets", "(pred_)?(logits|labels|scores)"


class Queries(BoxDecoder):
    """The boxes and the scores as two outputs, or joined in one as Ultralytics gives them.

    Under `detr` the classes share a softmax, whose last one is "no object". Under `rtdetr` each has a sigmoid, so a
    query may give several.
    """

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or self._choose(model)
        tables = [model.values[name] for name in names]
        if len(tables) > 1 and tables[0].shape[-1] != 4:
            names, tables = names[::-1], tables[::-1]
        if len({x.shape[:-1] for x in tables}) != 1 or tables[0].ndim != 3 or sum(x.shape[2] for x in tables) < 5:
            raise self.misfit(model, "a box and a score for each class, for each query")
        kind = model.score_kind(names[-1], within_unit(np.concatenate(tables, axis=2)[..., 4:]))
        return Reading(
            form="table",
            outputs=names,
            scores=stated.scores or kind,
            boxes=stated.boxes or "centres",
            units=stated.units or ("shares" if np.median(abs(tables[0][..., :4])) <= LARGEST_SHARE else "pixels"),
        )

    def _choose(self, model: ModelInfo) -> tuple[str, ...]:
        boxes, scores = candidates(model)
        for names, what in ((boxes, "the boxes"), (scores, "the scores")):
            if boxes and len(names) > 1:
                raise self.ambiguous(model, names, what)
        return (*boxes, *scores[:1])

    def _table(self, outputs: Outputs) -> Array:
        return np.column_stack([outputs[name][0] for name in self.reading.outputs]).astype(np.float32, copy=False)

    def decode(self, outputs: Outputs) -> Boxes:
        table, are_logits = self._table(outputs), self.reading.scores == "logits"
        if self.spec.decode == "detr":
            scores = (softmax(table[:, 4:]) if are_logits else table[:, 4:])[:, :-1]
            query, label = np.arange(len(scores)), scores.argmax(axis=1)
        else:
            scores = sigmoid(table[:, 4:]) if are_logits else table[:, 4:]
            query, label = np.divmod(np.argsort(-scores, axis=None, kind="stable")[:MAX_DETECTIONS], scores.shape[1])
        rows = np.column_stack([self.corners(table[query, :4]), scores[query, label], label])
        return Boxes(best_first(rows, MAX_DETECTIONS), scores.shape[1])

    def fault(self, outputs: Outputs) -> str | None:
        scores = self._table(outputs)[:, 4:]
        if self.spec.decode != "detr" and has_empty_class(scores) and scores[:, -1].mean() > 2:
            return 'Most queries are sure of the last class, as they are where that is "no object". Set decode=detr.'
        return super().fault(outputs)

    def write(self, post: Post) -> bool:
        op, names, are_logits = post.op, self.reading.outputs, self.reading.scores == "logits"
        queries, count = self._table(post.outputs)[:, 4:].shape
        boxes, shares = names if names[1:] else (post.columns(names[0], 0, 4), post.columns(names[0], 4))
        if self.spec.decode == "detr":
            shares = op("Reshape", shares, [-1, count])
            scores, classes = best_class(post, post.columns(op("Softmax", shares) if are_logits else shares, 0, -1))
        else:
            best, pairs = post.ops("TopK", 2, op("Reshape", shares, [0, -1]), [min(MAX_DETECTIONS, queries * count)])
            boxes = op("GatherND", boxes, op("Unsqueeze", op("Div", pairs, [count]), [2]), batch_dims=1)
            scores = op("Reshape", op("Sigmoid", best) if are_logits else best, [-1, 1])
            classes = op("Reshape", post.as_float(op("Mod", pairs, [count])), [-1, 1])
        corners = self.write_corners(post, op("Reshape", boxes, [-1, 4]))
        give_detections(post, Found(corners, scores, classes, image_numbers(post, boxes)), self.size[1], suppress=False)
        return True


def candidates(model: ModelInfo) -> tuple[list[str], list[str]]:
    """The outputs that may be the boxes, and those that may be their scores. A usual name rules out the others."""
    tables = {name: x for name, x in model.values.items() if x.ndim == 3 and x.dtype.kind == "f"}
    boxes = [name for name, x in tables.items() if x.shape[2] == 4]
    boxes = _named(boxes, _USUAL_BOXES) or [name for name in boxes if are_shares(tables[name])] or boxes
    others = [name for name in tables if name not in boxes]
    scores = [name for name in others if not boxes or tables[name].shape[1] == tables[boxes[0]].shape[1]]
    return boxes, _named(scores, _USUAL_SCORES) or scores


def family(model: ModelInfo) -> str | None:
    """The decoder for a model that gives one table of boxes in shares, and one of logits."""
    boxes, scores = candidates(model)
    if len(boxes) != 1 or len(scores) != 1 or not are_shares(model.values[boxes[0]]):
        return None
    logits, named = model.values[scores[0]], _named(boxes, _USUAL_BOXES) and _named(scores, _USUAL_SCORES)
    if within_unit(logits) or not (named or len(model.values) == 2):
        return None
    return "detr" if has_empty_class(logits) else "rtdetr"


def are_shares(boxes: Array) -> bool:
    """Where no sigmoid bounds the boxes, a few reach beyond the input."""
    return bool(((boxes >= -0.01) & (boxes <= 1.01)).mean() > 0.85)


def has_empty_class(logits: Array) -> bool:
    """Most queries find nothing. Under a softmax their last class then wins, and under sigmoids all are negative."""
    return bool((logits.argmax(axis=-1) == logits.shape[-1] - 1).mean() > 0.5 and logits[..., -1].mean() > 0)


def _named(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
