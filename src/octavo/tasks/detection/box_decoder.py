"""What the decoders of all detectors share: the forms of a box, and what sound boxes look like."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from octavo.config.spec import Spec
from octavo.core.arrays import Array, Outputs
from octavo.tasks.decoder import Decoder, Post, Postprocessor
from octavo.tasks.detection import box_answers
from octavo.tasks.detection.boxes import Boxes, as_corners
from octavo.tasks.detection.head_answers import from_heads
from octavo.tasks.detection.matches import CONFIDENT, Found
from octavo.tasks.recogniser import ModelInfo

LARGEST_SHARE = 2  # a box in shares of the input may reach beyond it, but not this far


class BoxDecoder(Decoder[Boxes]):
    """Each row ends in `extras` numbers that are neither box nor scores, such as keypoints."""

    def __init__(self, spec: Spec, model: ModelInfo, extras: int = 0) -> None:
        self.extras = extras
        super().__init__(spec, model)

    def corners(self, boxes: Array) -> Array:
        """Left, top, right and bottom in the input's pixels, from rows of four numbers as the model gives them."""
        if self.reading.boxes == "corners_yx":
            boxes = boxes[:, [1, 0, 3, 2]]
        elif self.reading.boxes == "centres":
            boxes = as_corners(boxes)
        return boxes * np.tile(self.size[::-1], 2) if self.reading.units == "shares" else boxes

    def fault(self, outputs: Outputs) -> str | None:
        rows = self.decode(outputs).rows
        if (best := rows[:, 4].max(initial=0)) > 1.01:
            return f"Scores should lie from 0 to 1, and one is {best:.3g}. Set reading.scores or reading.columns."
        boxes = rows[rows[:, 4] > CONFIDENT, :4]
        if not len(boxes):
            return None
        first = f"[{', '.join(f'{side:.3g}' for side in boxes[0])}]"
        if abs(boxes).max() <= LARGEST_SHARE < min(self.size) / 8 and boxes.any():
            return f"All boxes lie within two pixels of the corner, as {first} does. Set reading.units=shares."
        if (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean() > 0.5:
            return f"Most boxes end before they start, as {first} does. Set reading.boxes, such as to centres."
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / self.size[::-1]
        if (abs(centres - 0.5) > 1).any(axis=1).mean() > 0.5:
            return f"Most boxes lie far outside the image, as {first} does. Set reading.units or reading.boxes."
        return None

    def postprocessors(self) -> Sequence[Postprocessor]:
        if self.extras or not str(self.spec.decode).startswith("yolo"):
            return [self.write]
        return [partial(from_heads, spec=self.spec, size=self.size), self.write]

    def write(self, post: Post) -> bool:
        """Decodes the model's own outputs in the graph. Returns whether it could. Raw heads take `from_heads`."""
        return False

    def write_corners(self, post: Post, boxes: str) -> str:
        """What `corners` does, in the graph."""
        if self.reading.boxes == "corners_yx":
            boxes = post.op("Gather", boxes, [1, 0, 3, 2], axis=1)
        elif self.reading.boxes == "centres":
            boxes = box_answers.as_corners(post, post.columns(boxes, 0, 2), post.columns(boxes, 2))
        sides = np.tile(self.size[::-1], 2).astype(np.float32)
        return post.op("Mul", boxes, sides) if self.reading.units == "shares" else boxes

    def same_answer(self, found: Boxes, expected: Boxes) -> bool:
        return box_answers.same_boxes(found, expected)


class ShapeDecoder(Decoder[Found]):
    """Reads a finer shape from the extras of each box, such as a mask. Its `settle` chooses the decoder of those."""

    _boxes: BoxDecoder

    def fault(self, outputs: Outputs) -> str | None:
        return self._boxes.fault(outputs)

    def same_answer(self, found: Found, expected: Found) -> bool:
        return box_answers.same_boxes(found, expected)
