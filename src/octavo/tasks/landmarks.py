"""Points on an object, scored without labels by how far they drift from the reference's."""

from array import array
from collections.abc import Callable, Sequence

import numpy as np

from octavo.core.errors import OctavoError
from octavo.datasets.preprocess import Placement
from octavo.tasks.base import Array, Outputs, Tally, Task, shapes
from octavo.tasks.prediction import Prediction
from octavo.tasks.statistics import Mean, Statistic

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


class Drift(Tally[Array]):
    def __init__(self) -> None:
        self._distances = array("d")

    def against_reference(self, answer: Array, reference: Array) -> float:
        if answer.shape != reference.shape:
            raise OctavoError(f"expected {len(reference)} points, as the reference gives, received {len(answer)}.")
        self._distances.append(float(np.linalg.norm(answer - reference, axis=1).mean()) if len(answer) else 0.0)
        return self._distances[-1]

    def statistics(self) -> dict[str, Statistic]:
        return {"drift_px": Mean(np.array(self._distances))} if self._distances else {}


class Landmarks(Task[Array]):
    closeness = "drift_px"
    decoders = DECODERS

    def decode(self, outputs: Outputs) -> Array:
        if self.own:
            return self.own_array(outputs, 2, "a row of x and y for each point")
        name = self.spec.decode or "points"
        found = (DECODERS[name](output.astype(np.float64), self.size) for output in outputs.values())
        if (decoded := next((rows for rows in found if rows is not None), None)) is None:
            raise OctavoError(
                f"decode: {name} can't read outputs of {shapes(list(outputs.values()))}. "
                "Choose another decoder, or give your own as module:function."
            )
        return decoded

    def tally(self) -> Drift:
        return Drift()

    def explain(self, answer: Array, image: str, placement: Placement, classes: Sequence[str]) -> Prediction:
        return Prediction(image=image, points=placement.undo(answer).round(2).tolist())
