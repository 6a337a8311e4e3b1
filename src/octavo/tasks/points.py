"""The decoders of points on one object: coordinates, heat maps with or without offsets, and SimCC's two histograms."""

import re
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from octavo.config.spec import Column, Reading, Spec
from octavo.core.arrays import Array, Outputs
from octavo.tasks.decoder import Decoder, Post, Postprocessor
from octavo.tasks.recogniser import ModelInfo, planes_of

POINTS = "points_in_pixels"  # the output of a file that decodes them itself
IN_GRAPH = Reading(form="table", outputs=(POINTS,), columns=("x", "y"), units="pixels")
USUAL_COLUMNS: tuple[Column, ...] = ("x", "y", "other", "other", "other")  # such as a depth and a visibility
OFFSET_GAIN = 16  # OpenSeeFace stores an offset as sigmoid(16 x offset), in widths of the input


class PointDecoder(Decoder[Array]):
    """An answer has a row of x and y for each point."""

    @property
    def sides(self) -> Array:
        return np.array(self.size[::-1], np.float32)

    def postprocessors(self) -> Sequence[Postprocessor]:
        def give(post: Post) -> bool:
            count = len(self.decode(post.outputs))
            post.give(POINTS, self.write(post, count), np.float32, [count, 2])
            return True

        return [give]

    @abstractmethod
    def write(self, post: Post, count: int) -> str:
        """What `decode` does, in the graph and for a batch."""

    def same_answer(self, found: Array, expected: Array) -> bool:
        """An offset that saturates is clipped more coarsely in float32, so a few points may differ."""
        return bool(np.median(abs(found - expected)) < 0.01)


class Coordinates(PointDecoder):
    """A few numbers for each point, as rows or as one flat row. `reading.columns` says which are x and y."""

    assumed = ("columns", "units")

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or tuple(name for name, x in model.values.items() if _numbers_a_point(x))
        output = model.values[names[0]] if names else np.zeros(())
        columns = stated.columns or USUAL_COLUMNS[: _numbers_a_point(output)]
        if not {"x", "y"} <= set(columns) or output.size % len(columns):
            raise self.misfit(model, "x and y for each point; reading.columns gives their order")
        self._picked = [columns.index("x"), columns.index("y")]
        usual = np.median(abs(output.reshape(-1, len(columns))[:, self._picked]))
        units = stated.units or ("shares" if usual <= max(1.5, min(self.size) / 16) else "pixels")
        return Reading(form="table", outputs=names[:1], columns=columns, units=units)

    def decode(self, outputs: Outputs) -> Array:
        pairs = self.output(outputs).reshape(-1, len(self.reading.columns))[:, self._picked].astype(np.float64)
        return pairs * self.sides if self.reading.units == "shares" else pairs

    def fault(self, outputs: Outputs) -> str | None:
        points = abs(self.decode(outputs))
        if 0 < points.max() <= 1.5 < min(self.size) / 16 and self.reading.units == "pixels":
            return "All points lie within two pixels of the corner. Set reading.units=shares."
        if np.median(points / self.sides) > max(4, min(self.size) / 8):
            return "Most points lie far outside the image. Set reading.units or reading.outputs."
        return None

    def write(self, post: Post, count: int) -> str:
        rows = post.op("Reshape", self.reading.outputs[0], [-1, count, len(self.reading.columns)])
        pairs = post.as_float(post.op("Gather", rows, self._picked, axis=2))
        return post.op("Mul", pairs, self.sides) if self.reading.units == "shares" else pairs


class HeatMaps(PointDecoder):
    """A map for each point, which lies at the centre of the hottest cell."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or tuple(name for name, x in model.values.items() if _is_stack(x))
        if not names or not _is_stack(output := model.values[names[0]]):
            raise self.misfit(model, "a heat map for each point")
        planes = planes_of(output, self.size)
        self._channels_last = planes is not None and planes.shape != output.shape[1:]
        self._grid = np.array(output.shape[2:0:-1] if self._channels_last else output.shape[:1:-1])
        return Reading(form="heads", outputs=names[:1])

    def maps(self, outputs: Outputs) -> Array:
        """A row of cells for each map."""
        planes: Array = self.output(outputs)[0].astype(np.float64)
        return planes.reshape(-1, planes.shape[2]).T if self._channels_last else planes.reshape(len(planes), -1)

    def cells(self, peaks: Array) -> Array:
        return np.column_stack([peaks % self._grid[0], peaks // self._grid[0]])

    def decode(self, outputs: Outputs) -> Array:
        return np.asarray((self.cells(self.maps(outputs).argmax(axis=1)) + 0.5) * self.sides / self._grid)

    def write_peaks(self, post: Post, count: int) -> tuple[str, str, str]:
        """The maps, the index of the hottest cell in each of the first `count`, and that cell's x and y."""
        op, name = post.op, self.reading.outputs[0]
        planes = op("Transpose", name, perm=[0, 3, 1, 2]) if self._channels_last else name
        maps = op("Reshape", planes, [0, -1, int(self._grid.prod())])
        peaks = op("ArgMax", op("Slice", maps, [0], [count], [1]), axis=2)
        return maps, peaks, post.as_float(op("Mod", op("Div", peaks, [1, int(self._grid[0])]), self._grid))

    def write(self, post: Post, count: int) -> str:
        *_, cells = self.write_peaks(post, count)
        return post.op("Mul", post.op("Add", cells, 0.5), (self.sides / self._grid).astype(np.float32))


class OffsetMaps(HeatMaps):
    """OpenSeeFace's: a heat map for each point, then as many maps of offsets down, then as many of offsets across."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        reading = super().settle(stated, model)
        if model.values[reading.outputs[0]].size % (3 * self._grid.prod()):
            raise self.misfit(model, "three maps for each point")
        return reading

    def _peaks_and_offsets(self, outputs: Outputs) -> tuple[Array, Array]:
        heat, down, across = np.split(self.maps(outputs), 3)
        points, peaks = np.arange(len(heat)), heat.argmax(axis=1)
        return peaks, np.column_stack([across[points, peaks], down[points, peaks]])

    def decode(self, outputs: Outputs) -> Array:
        peaks, stored = self._peaks_and_offsets(outputs)
        stored = stored.clip(1e-7, 1 - 1e-7)
        offsets = np.log(stored / (1 - stored)) / OFFSET_GAIN
        return np.asarray((self.cells(peaks) / (self._grid - 1) + offsets) * (self.sides - 1))

    def fault(self, outputs: Outputs) -> str | None:
        if (abs(self._peaks_and_offsets(outputs)[1] - 0.5) > 0.49).mean() > 0.5:
            return "Most offsets at the peaks are not between 0 and 1. For plain heat maps, set decode=heatmaps."
        return None

    def write(self, post: Post, count: int) -> str:
        op, (maps, peaks, cells) = post.op, self.write_peaks(post, count)
        stored = op("GatherElements", maps, op("Tile", peaks, [1, 3, 1]), axis=2)
        stored = op("Transpose", op("Gather", op("Reshape", stored, [0, 3, count]), [2, 1], axis=1), perm=[0, 2, 1])
        stored = op("Clip", stored, 1e-7, 1 - 1e-7)
        offsets = op("Log", op("Div", stored, op("Sub", 1.0, stored)))
        coarse = op("Mul", cells, ((self.sides - 1) / (self._grid - 1)).astype(np.float32))
        return op("Add", coarse, op("Mul", offsets, (self.sides - 1) / OFFSET_GAIN))


class SimCC(PointDecoder):
    """For each point, scores of the places along x and of those along y (Li et al., 2022), as RTMPose gives them."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = stated.outputs or _histograms(model)
        arrays = [model.values[name] for name in names]
        if len(arrays) != 2 or arrays[0].ndim != 3 or arrays[0].shape[:-1] != arrays[1].shape[:-1]:
            raise self.misfit(model, "two outputs, with a row of scores along x and one along y for each point")
        self._steps = self.sides / np.array([x.shape[2] for x in arrays], np.float32)
        return Reading(form="heads", outputs=names)

    def decode(self, outputs: Outputs) -> Array:
        peaks = np.column_stack([outputs[name][0].argmax(axis=1) for name in self.reading.outputs])
        return np.asarray(peaks * self._steps, np.float64)

    def write(self, post: Post, count: int) -> str:
        peaks = post.op("Concat", *(post.op("ArgMax", name, axis=2) for name in self.reading.outputs), axis=2)
        return post.op("Mul", post.as_float(peaks), self._steps)


DECODERS: dict[str | None, type[PointDecoder]] = {
    "points": Coordinates,
    "heatmaps": HeatMaps,
    "openseeface": OffsetMaps,
    "simcc": SimCC,
}


def point_decoder(spec: Spec, model: ModelInfo) -> PointDecoder:
    if spec.reading.form == "table":
        return Coordinates(spec, model)
    first = model.values.get(next(iter(spec.reading.outputs or model.values), ""), np.zeros(0))
    # `points` stands for plain heat maps too.
    return (HeatMaps if spec.decode == "points" and _is_stack(first) else DECODERS[spec.decode])(spec, model)


def family(model: ModelInfo) -> str:
    """The value of `decode` that fits the outputs."""
    if _histograms(model):
        return "simcc"
    first = next(iter(model.values.values()), np.zeros(0))
    if not _is_stack(first):
        return "points"
    if first.shape[1] % 3:
        return "heatmaps"
    # A heat map is cold nearly everywhere. A map of offsets goes from 0 on one side of its point to 1 on the other.
    heat, *offsets = np.split(first[0], 3)
    has_offsets = heat.mean() < 0.2 and all(abs(x - 0.5).max() < 0.6 and abs(x.mean() - 0.5) < 0.25 for x in offsets)
    return "openseeface" if has_offsets else "heatmaps"


def _is_stack(output: Array) -> bool:
    return output.ndim == 4 and min(output.shape[1:3] if output.shape[3] <= 3 else output.shape[2:]) > 3


def _numbers_a_point(output: Array) -> int:
    """How many numbers the output has for each point, or 0 where it holds no coordinates."""
    shape = [side for side in output.shape if side != 1]
    if len(shape) != 1:
        return shape[1] if len(shape) == 2 and 2 <= shape[1] <= 5 else 0
    if output.size % 6:
        return next((count for count in (2, 3) if output.size % count == 0), 0)
    # Pairs and triples both fit. A depth lies about 0, and places lie about the middle of the image.
    x, y, depth = output.reshape(-1, 3).mean(axis=0)
    return 3 if output.size > 6 and abs(depth) < min(x, y) / 4 else 2


def _histograms(model: ModelInfo) -> tuple[str, ...]:
    """SimCC's two outputs, x first. Where their names don't tell, each has as many bins for each pixel of its side."""
    bins = {name: x.shape[2] for name, x in model.values.items() if x.ndim == 3 and x.shape[2] > 5}
    named = tuple(name for axis in "xy" for name in bins if axis in re.split(r"[\W_]", name.lower()))
    if len(named) == 2 or len(bins) != 2 or model.size is None:
        return named if len(named) == 2 else ()
    (height, width), names = model.size, tuple(bins)
    return next(((x, y) for x, y in (names, names[::-1]) if abs(bins[x] / width - bins[y] / height) < 0.05), ())
