"""A model's answer for one image, as users see it."""

from collections import Counter

from octavo.config.spec import Frozen


class Label(Frozen):
    """A class, its number in the model's output, and its probability or confidence from 0 to 1."""

    label: str
    index: int
    score: float


class Detection(Label):
    """`box` is left, top, right and bottom, in the pixels of the upright image.

    With a mask, `area` counts its pixels and `outline` is the polygon around its largest part. Each of `keypoints` is
    x, y and the confidence that it is visible.
    """

    box: tuple[float, float, float, float]
    area: int | None = None
    outline: tuple[tuple[float, float], ...] | None = None
    keypoints: tuple[tuple[float, float, float], ...] | None = None


class Region(Frozen):
    """A class, and the share of the image's pixels that it covers, from 0 to 1."""

    label: str
    index: int
    share: float


class OutputSummary(Frozen):
    name: str
    shape: tuple[int, ...]
    min: float
    mean: float
    max: float


class Prediction(Frozen):
    """The task decides which fields are set. `points` are x, y in the pixels of the upright image.

    `tags` names those of the `labels` that the image has, and `confidence` is the mean probability of `text`'s symbols.
    """

    image: str
    labels: tuple[Label, ...] | None = None
    boxes: tuple[Detection, ...] | None = None
    points: tuple[tuple[float, float], ...] | None = None
    outputs: tuple[OutputSummary, ...] | None = None
    regions: tuple[Region, ...] | None = None
    vector: tuple[float, ...] | None = None
    tags: tuple[str, ...] | None = None
    text: str | None = None
    confidence: float | None = None

    def given_tags(self) -> tuple[Label, ...]:
        return (self.labels or ())[: len(self.tags or ())]

    def brief(self) -> str:
        """The answer in a few words."""
        if self.text is not None:
            return self.text
        if self.tags is not None:
            return ", ".join(f"{tag.label} ({tag.score:.0%})" for tag in self.given_tags()) or "no tag"
        if self.labels:
            return f"{self.labels[0].label} ({self.labels[0].score:.0%})"
        if self.boxes is not None:
            return count_objects([box.label for box in self.boxes])
        if self.points is not None:
            return f"{len(self.points)} points"
        if self.regions is not None:
            return ", ".join(f"{region.label} ({region.share:.0%})" for region in self.regions[:3])
        if self.vector is not None:
            return f"a vector of {len(self.vector)}"
        return ", ".join(f"{output.name} {'×'.join(map(str, output.shape))}" for output in self.outputs or ())

    def lines(self) -> list[str]:
        """The whole answer, a line an item."""
        return [
            *([f"{self.confidence:6.1%}  {self.text}"] if self.text is not None else ()),
            *(f"{label.score:6.1%}  {label.label}" for label in self.labels or ()),
            *(f"{b.score:6.1%}  {b.label}  [{', '.join(f'{side:.0f}' for side in b.box)}]" for b in self.boxes or ()),
            *(f"{index:4}  {x:.1f}, {y:.1f}" for index, (x, y) in enumerate(self.points or ())),
            *(f"{region.share:6.1%}  {region.label}" for region in self.regions or ()),
            *([" ".join(f"{value:.4g}" for value in self.vector)] if self.vector else ()),
            *(f"{o.name}: min {o.min:.4g}, mean {o.mean:.4g}, max {o.max:.4g}" for o in self.outputs or ()),
        ]


def count_objects(labels: list[str]) -> str:
    return ", ".join(f"{count} × {label}" for label, count in Counter(labels).most_common()) or "nothing"
