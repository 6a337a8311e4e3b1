"""Where the time goes, read from the graph that ONNX Runtime really runs, after its own fusions."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from octavo.config.spec import Frozen
from octavo.measure.timing import WARMUPS, machine_lock
from octavo.runtimes import Feed
from octavo.runtimes.ort_trace import Step, trace

RUNS = 9
CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast"}


class OperatorTime(Frozen):
    """All nodes of one operator that compute alike. `ms` is for one run, and `share` goes from 0 to 1."""

    op: str
    integer: bool
    nodes: int
    ms: float
    share: float


class Profile(Frozen):
    """`operators` come slowest first.

    `integer_share` is the share, from 0 to 1, of the multiply-adds in convolutions and matrix products that integer
    kernels do, counting the channels that the runtime pads. It doesn't depend on the clock.
    `integer_time_share` is the share of the time spent on 8-bit data.
    """

    operators: tuple[OperatorTime, ...]
    total_ms: float
    macs: int
    integer_share: float
    integer_time_share: float


@dataclass(frozen=True)
class Kernel:
    """A node of the optimized graph."""

    op: str
    integer: bool
    macs: int
    ms: float


def profile(path: Path, feed: Feed | None = None, threads: int = 1) -> Profile:
    """Profiles a model on the CPU; on random inputs at batch 1 unless `feed` is given."""
    nodes = kernels(path, feed, threads)
    groups: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for node in nodes:
        groups[node.op, node.integer].append(node.ms)
    total, macs = sum(node.ms for node in nodes), sum(node.macs for node in nodes)
    operators = [
        OperatorTime(op=op, integer=integer, nodes=len(times), ms=sum(times), share=sum(times) / (total or 1))
        for (op, integer), times in groups.items()
    ]
    return Profile(
        operators=tuple(sorted(operators, key=lambda operator: -operator.ms)),
        total_ms=total,
        macs=macs,
        integer_share=sum(node.macs for node in nodes if node.integer) / (macs or 1),
        integer_time_share=sum(operator.share for operator in operators if operator.integer),
    )


def kernels(path: Path, feed: Feed | None = None, threads: int = 1) -> list[Kernel]:
    """Each node of the optimized graph, in the order of execution, with its median time."""
    with machine_lock():
        steps = trace(path, feed, threads, WARMUPS, RUNS)
    # A branch or loop is left out, since its time is that of the nodes in its body.
    return [
        Kernel(step.op, _is_integer(step), _macs(step), step.ms)
        for step in steps
        if step.op not in ("If", "Loop", "Scan")
    ]


def _is_integer(step: Step) -> bool:
    if step.op.startswith("DynamicQuantize") and step.op not in CONVERSIONS:
        return True  # it takes floats, and quantizes them itself
    return step.op not in CONVERSIONS and step.dtype in ("uint8", "int8")


def _macs(step: Step) -> int:
    if not step.inputs or not step.outputs:
        return 0
    source, result = step.inputs[0], step.outputs[0]
    if "Conv" in step.op:
        weights = step.inputs[3 if step.op == "QLinearConv" else 1]
        return math.prod(source if "Transpose" in step.op else result) * math.prod(weights[1:])
    if "Gemm" in step.op or step.op == "FusedMatMul":  # the first operand may be transposed
        return math.prod(result) * math.prod(source[-2:]) // max(math.prod(result[-2:-1]), 1)
    return math.prod(result) * source[-1] if "MatMul" in step.op else 0
