"""What a model takes, gives and costs, and where it came from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import onnx_ir as ir

from octavo import targets
from octavo.config.spec import Frozen
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.graph import load, probe, shapes, tidy, walk
from octavo.graph.flops import flops
from octavo.graph.metadata import KEY, Metadata
from octavo.measure.profile import Profile, profile
from octavo.models.resolve import Resolved
from octavo.report import words
from octavo.runtimes.litert.file import operator_names
from octavo.runtimes.litert.runner import Details, Program


class Tensor(Frozen):
    """A free axis is its name, or None; an unknown rank has no shape at all."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    scale: tuple[float, int] | None = None  # and zero point, of a .tflite file's integers

    @classmethod
    def of(cls, value: ir.Value) -> Self:
        sizes = tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape or ())
        dtype = str(value.dtype.numpy()) if value.dtype else "?"
        return cls(name=str(value.name), dtype=dtype, shape=None if value.shape is None else sizes)

    def form(self) -> str:
        dims = ["?" if dim is None or str(dim).startswith("unk__") else str(dim) for dim in self.shape or ()]
        scale = f", scale {self.scale[0]:.7g}, zero point {self.scale[1]}" if self.scale else ""
        return self.dtype + (f"[{','.join(dims)}]" if self.shape is not None else "") + scale


class Node(Frozen):
    name: str
    op: str
    outputs: tuple[Tensor, ...]


class Inspection(Frozen):
    """`flops` count convolutions and matrix products, two a multiply-add. `error` says why there is no profile."""

    name: str
    sha256: str
    bytes: int
    opset: int | None = None  # of an ONNX file
    ir_version: int | None = None
    producer: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: dict[str, int]
    quantized: bool
    flops: int | None
    profile: Profile | None
    error: str | None
    metadata: Metadata | None
    properties: dict[str, str]
    nodes: tuple[Node, ...]
    off_xnnpack: dict[str, int] | None = None  # of a .tflite file
    weights: dict[str, int] = {}  # how many values the matrices and kernels of an ONNX file hold in each type

    def text(self) -> str:
        lines = [*_table(list(self._summary()))]
        if self.profile:
            rows = [("operator", "data", "nodes", "time", "share")]
            for each in self.profile.operators:
                data = "int8" if each.integer else "float"
                rows.append((each.op, data, str(each.nodes), words.duration(each.ms), f"{each.share:.0%}"))
            lines += ["", "Time by operator, in the graph that ONNX Runtime runs, on one thread:"]
            lines += _table(rows)
        tensors = [(out.name, out.form(), node.op, node.name) for node in self.nodes for out in node.outputs]
        if tensors:
            lines += ["", 'Tensors, for "outputs:", and the operators and nodes that make them, for "quant.exclude":']
            lines += _table([("tensor", "type", "operator", "node"), *tensors])
        # Names come from the file, and must not reach a terminal as control codes.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)

    def _summary(self) -> Iterator[tuple[str, str]]:
        yield "model", f"{self.name}, {words.size(self.bytes)}, {'quantized' if self.quantized else 'float'}"
        kind = f"opset {self.opset}, IR version {self.ir_version}" if self.opset is not None else "LiteRT"
        yield "format", f"{kind}, written by {self.producer or 'an unnamed tool'}"
        yield from (("input", f"{tensor.name}  {tensor.form()}") for tensor in self.inputs)
        yield from (("output", f"{tensor.name}  {tensor.form()}") for tensor in self.outputs)
        yield "operators", ", ".join(f"{count} {op}" for op, count in self.operators.items())
        if self.profile:
            gflops = (self.flops or 0) / 1e9
            yield "work", f"{gflops:.3g} GFLOPs a run, {self.profile.integer_share:.0%} of them in int8"
        elif self.error:
            yield "work", f"unknown: {self.error}"
        if self.off_xnnpack is not None:
            yield "off XNNPACK", ", ".join(f"{count} {op}" for op, count in self.off_xnnpack.items()) or "nothing"
        if self.weights:
            yield "weights", ", ".join(f"{count:,} {kind}" for kind, count in self.weights.items())
        yield "sha256", self.sha256
        if stamped := self.metadata:
            yield "task", f"{stamped.task}" + (f", decoded as {stamped.decode}" if stamped.decode else "")
            if reading := stamped.reading.model_dump(mode="json", exclude_defaults=True):
                yield "reading", _pairs(reading)
            yield "preprocess", _pairs(stamped.preprocess.model_dump(mode="json"))
            if stamped.classes:
                yield "classes", f"{len(stamped.classes)}: {_short(', '.join(stamped.classes))}"
            if stamped.anchors:
                yield "anchors", str([list(row) for row in stamped.anchors])
            if stamped.recipe:
                yield "recipe", _pairs(stamped.recipe.model_dump(mode="json"))
            yield from (("made from", f"{what} {digest}") for what, digest in stamped.hashes.items())
        yield from (("metadata", f"{key}: {_short(value)}") for key, value in self.properties.items())


def inspect(resolved: Resolved) -> Inspection:
    """Describes even a model that ONNX Runtime cannot run, so that one can find where to cut it."""
    if not targets.for_file(resolved.path).is_onnx:
        return _inspect_tflite(resolved)
    model = load.load(resolved.path)
    ir_version = model.ir_version
    tidy.tidy(model)
    shapes.infer(model)
    live = walk.activations(model)
    nodes = [node for node in model.graph if not live.isdisjoint(node.outputs)]
    work, measured, error = _measure(resolved, model)
    return Inspection(
        name=resolved.name,
        sha256=files.sha256(resolved.path),
        bytes=resolved.path.stat().st_size,
        opset=walk.opset(model),
        ir_version=ir_version,
        producer=f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        inputs=tuple(map(Tensor.of, walk.inputs(model))),
        outputs=tuple(map(Tensor.of, model.graph.outputs)),
        operators=dict(Counter(node.op_type for node in nodes).most_common()),
        weights=_weights(model),
        quantized=resolved.quantized,
        flops=work,
        profile=measured,
        error=error,
        metadata=resolved.metadata,
        properties={key: value for key, value in model.metadata_props.items() if key.partition(".")[0] != KEY},
        nodes=tuple(
            Node(
                name=str(node.name), op=node.op_type, outputs=tuple(Tensor.of(out) for out in node.outputs if out.name)
            )
            for node in nodes
        ),
    )


def _weights(model: ir.Model) -> dict[str, int]:
    counts = Counter[str]()
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if (tensor := value.const_value) is not None and sum(size != 1 for size in tensor.shape) > 1:
            counts[tensor.dtype.numpy().name] += tensor.size
    return dict(counts.most_common())


def _inspect_tflite(resolved: Resolved) -> Inspection:
    """With its ports as an app sees them."""
    program = Program(resolved.path.read_bytes(), resolved.path.name, threads=1)

    def tensor(details: Details) -> Tensor:
        name, dtype, (step, zero) = details["name"], details["dtype"].__name__, details["quantization"]
        return Tensor(name=name, dtype=dtype, shape=details["shape"].tolist(), scale=(step, zero) if step else None)

    return Inspection(
        name=resolved.name,
        sha256=files.sha256(resolved.path),
        bytes=len(program.content),
        producer=(program.model.description or b"").decode(errors="replace"),
        inputs=tuple(map(tensor, program.taken)),
        outputs=tuple(map(tensor, program.given)),
        operators=dict(Counter(operator_names(program.model)).most_common()),
        quantized=any(each.quantization and each.quantization.scale is not None for each in program.tensors),
        flops=None,
        profile=None,
        error=None,
        metadata=resolved.metadata,
        properties={},
        nodes=(),
        off_xnnpack=dict(Counter(program.off_xnnpack()).most_common()),
    )


def _measure(resolved: Resolved, model: ir.Model) -> tuple[int | None, Profile | None, str | None]:
    try:
        feed = probe.feed(model, resolved.spec.preprocess.size)
        return flops(model, feed), profile(resolved.path, dict(feed)), None
    except (OctavoError, probe.RunError) as error:
        return None, None, str(error)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Plain columns that are never wrapped or cut short, so that a name can be copied or searched for."""
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def _pairs(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items() if value not in (None, []))


def _short(text: str) -> str:
    return text if len(text) <= 100 else text[:97] + "..."
