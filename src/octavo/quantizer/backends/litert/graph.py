"""LiteRT's tensors and operators, before they are bytes.

ONNX has its channels first, and LiteRT last. A `View` says in which order a tensor stores ONNX's axes. So an ONNX
Transpose costs nothing, and values are moved only where an operator needs them in another order.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from octavo.graph.exact.edit import Array

Axes = tuple[int, ...]
NHWC = (0, 2, 3, 1)


@dataclass(frozen=True)
class Scale:
    """Integers q stand for `step * (q - zero)`. Weights have a step for each index along `axis`."""

    steps: tuple[float, ...]
    zero: int = 0
    axis: int = 0

    @classmethod
    def of(cls, steps: Any, zero: int = 0, axis: int = 0) -> Self:
        return cls(tuple(np.ravel(steps).astype(np.float32).tolist()), zero, axis)

    @property
    def step(self) -> float:
        return self.steps[0]


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "float32"
    scale: Scale | None = None
    content: Array | None = None  # of a constant
    name: str = ""
    maker: "Operator | None" = None


@dataclass(eq=False)
class Operator:
    """`code` and the keys of `options` are spelled as in LiteRT's schema."""

    code: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    """An ONNX tensor. Axis i of `tensor` is its axis `axes[i]`."""

    tensor: Tensor
    axes: Axes

    @classmethod
    def plain(cls, tensor: Tensor) -> Self:
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        """In ONNX's order."""
        return tuple(self.tensor.shape[self.place(axis)] for axis in range(len(self.axes)))

    def place(self, axis: int) -> int:
        """Where the tensor has that axis of ONNX's."""
        return self.axes.index(axis % len(self.axes))

    def stored(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """One item for each of ONNX's axes, in the tensor's order."""
        return tuple(items[axis] for axis in self.axes)

    def transposed(self, permutation: Sequence[int]) -> Self:
        return replace(self, axes=tuple(list(permutation).index(axis) for axis in self.axes))


def constant(content: Any, scale: Scale | None = None) -> Tensor:
    """In 32 bits at most, which is what most of LiteRT's kernels take."""
    values = np.asarray(content)
    if values.dtype == np.int64:
        values = np.asarray(values.clip(-(2**31), 2**31 - 1), np.int32)
    elif values.dtype.kind == "f":
        values = values.astype(np.float32)
    return Tensor(values.shape, values.dtype.name, scale, values)


class Graph:
    """With `for_xnnpack`, some operators are spelled in another way, which is faster on those kernels alone."""

    def __init__(self, for_xnnpack: bool = False, operators: Iterable[Operator] = ()) -> None:
        self.for_xnnpack = for_xnnpack
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self._operators = list(operators)
        self._moved: dict[tuple[Tensor, Axes], Tensor] = {}
        self._added: dict[object, Tensor] = {}

    def add(
        self,
        code: str,
        *inputs: Tensor | None,
        shape: Iterable[int] | None = None,
        dtype: str | None = None,
        scale: Scale | None = None,
        **options: Any,
    ) -> Tensor:
        """The operator's output. It is like the first input, in all that isn't given."""
        first = inputs[0]
        assert first is not None
        sizes = first.shape if shape is None else tuple(map(int, shape))
        output = Tensor(sizes, dtype or first.dtype, scale if dtype or scale else first.scale)
        output.maker = Operator(code, list(inputs), [output], options)
        self._operators.append(output.maker)
        return output

    def once(self, code: str, *inputs: Tensor | None, **more: Any) -> Tensor:
        """As `add`, but an operator that was added so before is used again."""
        if (key := (code, inputs, *more.items())) not in self._added:
            self._added[key] = self.add(code, *inputs, **more)
        return self._added[key]

    def append(self, other: "Graph", standing_in: Mapping[Tensor, Tensor]) -> None:
        """Takes over the other's operators and outputs. Those read these tensors in place of some of its own."""
        for operator in other._operators:
            operator.inputs = [tensor and standing_in.get(tensor, tensor) for tensor in operator.inputs]
        self._operators += other._operators
        self.outputs = other.outputs

    def operators(self) -> list[Operator]:
        """Those that the outputs depend on, in running order."""
        needed: set[Tensor | None] = set(self.outputs)
        kept = []
        for operator in reversed(self._operators):
            if not needed.isdisjoint(operator.outputs):
                kept.append(operator)
                needed.update(operator.inputs)
        return kept[::-1]

    def laid_out(self, view: View, axes: Sequence[int] | None = None) -> Tensor:
        """Its values with the axes in that order, by default ONNX's own."""
        source = view.tensor
        order = tuple(map(view.place, range(len(view.axes)) if axes is None else axes))
        shape, long = tuple(source.shape[at] for at in order), [at for at in order if source.shape[at] > 1]
        if source.content is not None:
            return constant(source.content.transpose(order), source.scale)
        if long == sorted(long):
            return self.resized(source, shape)
        if (source, order) not in self._moved:
            self._moved[source, order] = self._transposed(source, order, shape)
        return self._moved[source, order]

    def _transposed(self, source: Tensor, order: Axes, shape: Axes) -> Tensor:
        long, kept = [at for at in order if source.shape[at] > 1], sorted(order)
        swaps_rows_and_columns = long == [at for at in (*kept[long[0] :], *kept[: long[0]]) if at in long]
        if swaps_rows_and_columns and (planes := self._planes(source, math.prod(source.shape[long[0] :]))):
            return self.resized(planes, shape)
        return self.add("TRANSPOSE", source, constant(order), shape=shape)

    def _columns(self, tensor: Tensor, width: int) -> Tensor:
        rows = math.prod(tensor.shape) // width
        return self.add("TRANSPOSE", self.resized(tensor, (rows, width)), constant([1, 0]), shape=(width, rows))

    def _planes(self, tensor: Tensor, width: int) -> Tensor | None:
        """A float tensor's rows of that width, as columns. None unless it comes from integers, which move faster."""
        maker, rows = tensor.maker, math.prod(tensor.shape) // width
        if maker is None or rows * width != math.prod(tensor.shape) or (first := maker.inputs[0]) is None:
            return None
        if maker.code == "DEQUANTIZE" and first.content is None:
            return self.add("DEQUANTIZE", self._columns(first, width), dtype="float32")
        if maker.code == "CONCATENATION" and math.prod(tensor.shape[: maker.options["axis"]]) == 1:
            parts = {part: self._planes(part, width) for part in maker.inputs if part}
            if not any(parts.values()) or any(math.prod(part.shape) % width for part in parts):
                return None
            columns = (parts[part] or self._columns(part, width) for part in maker.inputs if part)
            return self.add(maker.code, *columns, shape=(width, rows), axis=1)
        if maker.code not in ("RESHAPE", "LOGISTIC", "MUL", "ADD") or not (planes := self._planes(first, width)):
            return None
        if maker.code in ("RESHAPE", "LOGISTIC"):
            return planes if maker.code == "RESHAPE" else self.add(maker.code, planes)
        terms = other.content if (other := maker.inputs[1]) else None
        if terms is None or terms.shape[-1:] != (width,) or terms.size != width or first.shape != tensor.shape:
            return None
        return self.add(maker.code, planes, constant(terms.reshape(-1, 1)), **maker.options)

    def resized(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """The same values in the same order."""
        if tensor.content is not None:
            return constant(tensor.content.reshape(shape), tensor.scale)
        if tensor.shape != tuple(shape) and tensor.maker and tensor.maker.code == "RESHAPE":
            tensor = tensor.maker.inputs[0] or tensor
        return tensor if tensor.shape == tuple(shape) else self.copy(tensor, shape)

    def copy(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return self.add("RESHAPE", tensor, constant(np.array(shape, np.int32)), shape=shape)

    def reshaped(self, view: View, shape: Sequence[int]) -> View:
        """ONNX's Reshape. Nothing moves where the axes that it joins are neighbours in the tensor too."""
        if view.shape == tuple(shape):
            return view
        stored = [axis for axis in view.axes if view.shape[axis] > 1]
        groups = sorted(_matching_axes(view.shape, shape), key=lambda group: stored.index(group[0][0]))
        order = [axis for _, after in groups for axis in after]
        if [axis for before, _ in groups for axis in before] != stored or order == sorted(order):
            return View.plain(self.resized(self.laid_out(view), shape))
        axes = (*(axis for axis, size in enumerate(shape) if size == 1), *order)
        return View(self.resized(view.tensor, [shape[axis] for axis in axes]), axes)


def _matching_axes(before: Sequence[int], after: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same values in both shapes. Axes of length 1 are left out."""
    old, new = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after))
    groups = []
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while more := math.prod(before[axis] for axis in left) - math.prod(after[axis] for axis in right):
            (right if more > 0 else left).append((new if more > 0 else old).pop(0))
        groups.append((left, right))
    return groups
