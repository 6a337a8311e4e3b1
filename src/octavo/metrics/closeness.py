"""How close outputs stay to the reference's: quantities in dB, and class numbers by the share that match."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from octavo.core.arrays import Array, Outputs, are_whole, shapes
from octavo.core.errors import OctavoError
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.parts import Scales, by_slice, channel_axes
from octavo.metrics.statistics import GROUPS, Decibels, PooledShare, Statistic

SQNR = Metric(
    "sqnr_db",
    "signal to noise",
    unit="dB",
    limit=Limit("min_sqnr", 25.0, "The worst output's signal to noise is {}", may_be_negative=True),
    tolerance=40,
)
MATCHES = Metric(
    "matches",
    "matching values",
    limit=Limit("min_matches", 95.0, "In the worst output, {} of the class numbers or rows match the float model's"),
    tolerance=99,
    when_unknown="The float model's outputs are empty for these images, so there is nothing to compare.",
)

MOST_CLASSES = 64  # in one sample. Whole numbers that take more values than this may be quantities, such as pixels.
NEAR = 0.25  # of the values' spread: a quantity misses by less than this, and a class number by any amount
SAME_ROW = 0.1  # of a row's usual length, within which a row of one list is taken for a row of the other


class Closeness(Accumulator[Outputs]):
    """The score is that of the worst output, and parts of one that differ in scale are scored apart.

    `alike` says that each output is known to hold quantities of one kind, as a classifier's scores are.
    """

    def __init__(self, alike: bool = False) -> None:
        self._alike = alike
        self._outputs: dict[str, _Output] = {}
        self._samples = 0

    def against_reference(self, answer: Outputs, reference: Outputs) -> float:
        if list(map(_is_numeric, answer.values())) != list(map(_is_numeric, reference.values())):
            raise incomparable(list(answer.values()), list(reference.values()))
        # Samples are summed in a fixed number of groups, so that memory doesn't grow with their number.
        group, change = self._samples % GROUPS, 0.0
        self._samples += 1
        for (name, expected), actual in zip(reference.items(), answer.values(), strict=True):
            if name not in self._outputs:
                axes = [] if self._alike else channel_axes(expected.shape)
                self._outputs[name] = _Output(expected.shape, axes, discrete=not self._alike)
            change = max(change, self._outputs[name].add(group, actual, expected))
        return change

    def add_pair(self, answer: Array, reference: Array) -> None:
        """Adds two answers that are each one array, and raises if their shapes differ."""
        if answer.shape != reference.shape:
            raise incomparable([answer], [reference])
        self.against_reference({"answer": answer}, {"answer": reference})

    def statistics(self) -> dict[str, Statistic]:
        if not self._samples:
            return {}
        groups = min(self._samples, GROUPS)
        shares = [share for output in self._outputs.values() if (share := output.matches(groups))]
        found = {SQNR.name: list(self._decibels().values()), MATCHES.name: shares}
        worst: dict[str, Statistic] = {name: _worst(each) for name, each in found.items() if each}
        return worst or {MATCHES.name: PooledShare(np.zeros(0), np.zeros(0))}

    def per_output(self) -> dict[str, float]:
        return {name: decibels.value for name, decibels in self._decibels().items()}

    def _decibels(self) -> dict[str, Statistic]:
        groups = min(self._samples, GROUPS)
        return {name: found for name, output in self._outputs.items() if (found := output.decibels(groups))}


def incomparable(answer: list[Array], reference: list[Array]) -> OctavoError:
    return OctavoError(
        f"the two models' outputs can't be compared: expected {shapes(reference)}, "
        f"received {shapes(answer)}. Give a reference of the same form, or set task and decode."
    )


class _Powers:
    """For each group of samples and each slice of an output: the count, sum, sum of squares and squared error."""

    def __init__(self, slices: int) -> None:
        self._sums = np.zeros((GROUPS, 4, slices))

    def add(self, group: int, rows: Array, errors: Array, counted: Array) -> None:
        sums = [counted.sum(axis=1), rows.sum(axis=1), *(np.einsum("sv,sv->s", x, x) for x in (rows, errors))]
        self._sums[group] += sums

    def decibels(self, groups: int, part: Array | slice) -> Decibels:
        """The signal is the variation about the mean. A constant has none, so its own size stands in."""
        count, total, squares, noise = self._sums[:groups, :, part].sum(axis=2).T
        mean = total.sum() / max(count.sum(), 1)
        variation = np.maximum(squares - 2 * mean * total + count * mean**2, 0)
        return Decibels(variation if variation.sum() > 1e-12 * squares.sum() else squares, noise)


@dataclass
class _Output:
    """One output's sums. What kind of values it holds is known only after the last sample, so all kinds' are kept."""

    shape: tuple[int, ...]
    axes: list[int]  # along which it may have parts
    varies: bool = False  # in length, from sample to sample or between the models
    ragged: set[int] = field(default_factory=set)  # the axes in which it does
    discrete: bool = True  # every value so far was a whole number, or text
    most_distinct: int = 0
    whole: _Powers = field(default_factory=lambda: _Powers(1))
    sliced: dict[int, _Powers] = field(default_factory=dict)
    scales: dict[int, Scales] = field(default_factory=dict)
    # For each group of samples: how many values or rows matched, and how many there were.
    equal: Array = field(default_factory=lambda: np.zeros((GROUPS, 2)))
    paired: Array = field(default_factory=lambda: np.zeros((GROUPS, 2)))
    steady: Array = field(default_factory=lambda: np.zeros(GROUPS))  # samples before its length first varied
    numbers: int = 0

    def add(self, group: int, actual: Array, expected: Array) -> float:
        """Returns this sample's relative change."""
        self.varies = self.varies or not self.shape == expected.shape == actual.shape
        self.axes = [axis for axis in self.axes if _fixed(axis, self.shape, expected.shape, actual.shape)]
        self.discrete = self.discrete and _is_discrete(expected) and _is_discrete(actual)
        lost = 0.0
        if self.varies:
            actual, expected, matched, rows = self._pair(actual, expected)
            self.paired[group] += matched, rows
            lost = 1 - matched / rows if rows else 0.0
        elif expected.size:
            self.steady[group] += 1
        if not expected.size:
            return lost
        if self.discrete:
            same = int((actual == expected).sum())
            self.equal[group] += same, expected.size
            self.most_distinct = max(self.most_distinct, len(np.unique(expected)))
            lost = max(lost, 1 - same / expected.size)
        if not _is_numeric(expected):
            return lost
        noise = self._add_powers(group, actual, expected)
        return lost if self.discrete else max(lost, noise)

    def decibels(self, groups: int) -> Statistic | None:
        """The signal to noise of the worst part. None where the output holds no quantities."""
        if not self.numbers or self._holds_classes():
            return None
        parts = [(axis, part) for axis in self.axes if axis in self.scales for part in self.scales[axis].parts()]
        whole = self.whole.decibels(groups, slice(None))
        return _worst([whole, *(self.sliced[axis].decibels(groups, part) for axis, part in parts)])

    def matches(self, groups: int) -> Statistic | None:
        """None where the output is of fixed length and holds only quantities."""
        counts = [self.equal] if self._holds_classes() else []
        if self.varies:
            rows = self.shape[min(self.ragged)] if len(self.ragged) == 1 else 1
            counts.append(self.paired + rows * self.steady[:, None])
        shares: list[Statistic] = [PooledShare(*each[:groups].T) for each in counts if each.any()]
        return _worst(shares) if shares else None

    def _holds_classes(self) -> bool:
        if not self.discrete or self.most_distinct <= MOST_CLASSES or not self.numbers:
            return self.discrete
        powers, (same, total) = self.whole.decibels(GROUPS, slice(None)), self.equal.sum(axis=0)
        return bool(powers.noise.sum() / max(total - same, 1) > NEAR**2 * powers.signal.sum() / total)

    def _add_powers(self, group: int, actual: Array, expected: Array) -> float:
        counted = np.isfinite(expected) & np.isfinite(actual)  # padding and log-probabilities may be infinite
        values = np.where(counted, expected, 0).astype(np.float64)
        errors = np.where(counted, actual, 0) - values
        self.numbers += (count := int(counted.sum()))
        self.whole.add(group, *(x.reshape(1, -1) for x in (values, errors, counted)))
        for axis in self.axes:
            rows = by_slice(values, axis)
            if axis not in self.sliced:
                self.sliced[axis] = _Powers(len(rows))
            self.sliced[axis].add(group, rows, by_slice(errors, axis), by_slice(counted, axis))
            self.scales[axis] = self.scales[axis] + Scales.of(rows) if axis in self.scales else Scales.of(rows)
        signal = np.vdot(values, values) - values.sum() ** 2 / max(count, 1)
        return float(np.vdot(errors, errors) / (signal if signal > 0 else 1))

    def _pair(self, actual: Array, expected: Array) -> tuple[Array, Array, int, int]:
        """The rows that both lists hold, in one order, with their count and that of the longer list.

        One row more or less shifts all that follow it, so rows are paired by their values and not by their places.
        """
        sizes = zip(self.shape, expected.shape, actual.shape, strict=False)
        varying = [axis for axis, each in enumerate(sizes) if len(set(each)) > 1]
        self.ragged.update(varying)
        if len(self.ragged) == 1 and len(self.shape) == actual.ndim == expected.ndim:
            (axis,) = self.ragged
        elif actual.shape == expected.shape:  # no list, but such as a crop whose sides depend on the image
            return actual, expected, 1, 1
        else:
            return actual, expected.ravel()[:0], 0, 1
        if not actual.size or not expected.size:
            return actual, expected.ravel()[:0], 0, max(actual.shape[axis], expected.shape[axis])
        pair = _identical_rows if self.discrete else _nearest_rows
        ours, theirs = pair(by_slice(actual, axis), by_slice(expected, axis))
        longer = max(actual.shape[axis], expected.shape[axis])
        return actual.take(ours, axis), expected.take(theirs, axis), len(ours), longer


def _identical_rows(actual: Array, expected: Array) -> tuple[Array, Array]:
    places: dict[tuple[object, ...], list[int]] = {}
    for index, row in enumerate(expected.tolist()):
        places.setdefault(tuple(row), []).append(index)
    pairs = [(index, places[row].pop()) for index, row in enumerate(map(tuple, actual.tolist())) if places.get(row)]
    ours, theirs = np.array(pairs, np.intp).reshape(-1, 2).T
    return ours, theirs


def _nearest_rows(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Each row of the shorter list with the nearest of the longer, where that is near."""
    actual, expected = (np.where(np.isfinite(rows), rows, 0).astype(np.float64) for rows in (actual, expected))
    shorter, longer = (actual, expected) if len(actual) <= len(expected) else (expected, actual)
    distances, nearest = scipy.spatial.KDTree(longer).query(shorter)
    near = np.flatnonzero(distances <= SAME_ROW * np.sqrt(np.square(expected).sum(axis=1).mean()))
    return (near, nearest[near]) if shorter is actual else (nearest[near], near)


def _worst(statistics: list[Statistic]) -> Statistic:
    return min(statistics, key=lambda statistic: statistic.value)


def _fixed(axis: int, *forms: tuple[int, ...]) -> bool:
    return len({len(shape) for shape in forms}) == 1 and len({shape[axis] for shape in forms}) == 1


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiub"


def _is_discrete(values: Array) -> bool:
    """Exporters often cast class numbers to float."""
    return values.dtype.kind != "f" or are_whole(values)
