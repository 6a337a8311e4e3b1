"""Points on an object, scored without labels by how far they drift from the reference's."""

from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from octavo.config.spec import Spec
from octavo.core.arrays import Array, Outputs, shapes
from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import Mean, Statistic
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.display import Display
from octavo.tasks.drawing import Canvas
from octavo.tasks.objective import Objective
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser
from octavo.tasks.scoring import Scoring

if TYPE_CHECKING:
    from octavo.graph.ending import Ending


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

POINTS = "points_in_pixels"  # the output of a file that decodes them itself
OFFSET_GAIN = 16  # OpenSeeFace stores an offset as sigmoid(16 x offset), in widths of the input


def openseeface(output: Array, size: tuple[int, int]) -> Array | None:
    """A heatmap for each point, then as many maps of offsets down, then as many of offsets across."""
    if output.ndim != 4 or output.shape[1] % 3:
        return None
    height, width = output.shape[2:]
    heat, down, across = output.reshape(3, -1, height * width)
    points, cells = np.arange(len(heat)), heat.argmax(axis=1)
    stored = np.clip(np.stack([across[points, cells], down[points, cells]], axis=1), 1e-7, 1 - 1e-7)
    coarse = np.stack([cells % width / (width - 1), cells // width / (height - 1)], axis=1)
    return np.asarray((coarse + np.log(stored / (1 - stored)) / OFFSET_GAIN) * (np.array(size[::-1]) - 1))


def points(output: Array, size: tuple[int, int]) -> Array | None:
    """x and y for each point, in pixels or as shares of the input; a third column is dropped. Or a heatmap each."""
    if output.ndim == 4 and min(output.shape[2:]) > 3:
        height, width = output.shape[2:]
        cells = output.reshape(-1, height * width).argmax(axis=1)
        return np.column_stack([(cells % width + 0.5) * size[1] / width, (cells // width + 0.5) * size[0] / height])
    columns = 3 if output.ndim > 2 and output.shape[-1] == 3 else 2
    if output.size % columns or not output.size:
        return None
    pairs = output.reshape(-1, columns)[:, :2]
    return pairs * size[::-1] if np.median(np.abs(pairs)) <= 1.5 else pairs


DECODERS: dict[str, Callable[[Array, tuple[int, int]], Array | None]] = {"openseeface": openseeface, "points": points}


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


class PointRecogniser(Recogniser):
    def default_decoder(self, model: ModelInfo) -> str:
        shape = model.outputs[0] if model.outputs else ()
        return "openseeface" if len(shape) == 4 and shape[1] % 3 == 0 and shape[2] > 1 else "points"


class PointDecoder(Decoder[Array]):
    def decode(self, outputs: Outputs) -> Array:
        if list(outputs) == [POINTS]:
            return outputs[POINTS].reshape(-1, 2).astype(np.float64)
        if found := _first_readable(self.spec, outputs, self.size):
            return found[1]
        raise OctavoError(
            f"decode: {self.spec.decode or 'points'} can't read outputs of {shapes(list(outputs.values()))}. "
            "Choose another decoder, or give your own as module:function."
        )

    def endings(self) -> Sequence[Callable[["Ending"], bool]]:
        return [self._points_in_graph]

    def _points_in_graph(self, ending: "Ending") -> bool:
        if not (readable := _first_readable(self.spec, ending.outputs, self.size)):
            return False
        (name, expected), op, sides = readable, ending.op, np.array(self.size[::-1], np.float32)
        output, count = ending.outputs[name], len(expected)
        if output.ndim != 4 or min(output.shape[2:]) <= 3:
            given = ending.columns(op("Reshape", name, [-1, count, output.size // count]), 0, 2)
            in_pixels = np.allclose(output.reshape(count, -1)[:, :2], expected)
            ending.give(POINTS, op("Mul", given, np.ones_like(sides) if in_pixels else sides), np.float32, [count, 2])
            return True
        grid = np.array(output.shape[:1:-1])
        maps = op("Reshape", name, [0, -1, int(grid.prod())])
        peaks = op("ArgMax", op("Slice", maps, [0], [count], [1]), axis=2)
        cells = ending.as_float(op("Mod", op("Div", peaks, [1, int(grid[0])]), grid))
        if self.spec.decode == "openseeface":
            stored = op("GatherElements", maps, op("Tile", peaks, [1, 3, 1]), axis=2)
            stored = op("Transpose", op("Gather", op("Reshape", stored, [0, 3, count]), [2, 1], axis=1), perm=[0, 2, 1])
            stored = op("Clip", stored, 1e-7, 1 - 1e-7)
            offsets = op("Log", op("Div", stored, op("Sub", 1.0, stored)))
            coarse = op("Mul", cells, ((sides - 1) / (grid - 1)).astype(np.float32))
            found = op("Add", coarse, op("Mul", offsets, (sides - 1) / OFFSET_GAIN))
        else:
            found = op("Mul", op("Add", cells, 0.5), (sides / grid).astype(np.float32))
        ending.give(POINTS, found, np.float32, [count, 2])
        return True

    def same_answer(self, found: Array, expected: Array) -> bool:
        """An offset that saturates is clipped more coarsely in float32, so a few points may differ."""
        return bool(np.median(abs(found - expected)) < 0.01)


class OwnPoints(OwnDecoder[Array]):
    def decode(self, outputs: Outputs) -> Array:
        return self.array(outputs, 2, "a row of x and y for each point")


class PointScoring(Scoring[Array]):
    against_float = (DRIFT,)

    def accumulator(self) -> Drift:
        return Drift()


class PointObjective(Objective):
    answers_are_local = True
    error_trade = 20.0  # a point is read from the peak of a heat map, which small errors make jump

    def scored_outputs(self, spec: Spec, outputs: Outputs) -> list[str]:
        first_sample = {name: values[:1] if values.ndim > 1 else values for name, values in outputs.items()}
        found = _first_readable(spec, first_sample, spec.preprocess.size or (1, 1))
        return [found[0]] if found else list(outputs)


class PointDisplay(Display[Array]):
    printing = 'for number, (x, y) in enumerate(answer["points"]):\n    print(number, x, y)'
    columns = ("prediction", "x", "y")

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, points=sample.image_framing.undo(answer).round(2).tolist())

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[index, *point] for index, point in enumerate(prediction.points or ())]

    def draw(self, canvas: Canvas, answer: Array, prediction: Prediction, framing: Framing) -> None:
        for x, y in prediction.points or ():
            canvas.point(x, y)


LANDMARKS = Task(
    recogniser=PointRecogniser(),
    decoders=dict.fromkeys([None, *DECODERS], PointDecoder),
    own_decoder=OwnPoints,
    scoring=PointScoring(),
    display=PointDisplay(),
    objective=PointObjective(),
    needs_image=True,
)


def _first_readable(spec: Spec, outputs: Outputs, size: tuple[int, int]) -> tuple[str, Array] | None:
    """The name of the first output that the decoder can read, and its points."""
    for name, output in outputs.items():
        if (found := DECODERS[spec.decode or "points"](output.astype(np.float64), size)) is not None:
            return name, found
    return None
