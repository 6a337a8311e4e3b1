"""Quantizing, for every engine and mode."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from octavo.config.spec import Spec
from octavo.graph.exact.edit import Array
from octavo.graph.pixels import take_pixels
from octavo.graph.select import excluded
from octavo.quantizer import budget, fp16, stock
from octavo.quantizer.build import Quantized, build
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.emit.saturation import saturating_layers
from octavo.quantizer.network import Network
from octavo.quantizer.recipes import check as check

# The task's label-free error of a candidate file on some calibration images, in the unit of `quant.max_error`.
Error = Callable[[Path, Sequence[int]], float]


def quantize(
    model: Path, images: Sequence[Array], statistics: Statistics, spec: Spec, error: Error | None = None
) -> Quantized:
    """`model`, `images` and `spec.quant` must be those that `statistics` came from."""
    check(spec)
    quant = spec.quant
    if quant.mode == "fp16":
        result = Quantized(fp16.halve(model, quant))
    elif quant.engine == "onnxruntime":
        result = Quantized(stock.quantize(model, statistics.ranges, quant))
    elif quant.max_error is None:
        result = _attempt(model, images, range(len(images)), statistics, spec)
    else:
        assert error is not None, "quant.max_error needs a measure of error"
        result = _within_budget(model, images, statistics, spec, error)
    if quant.input == "uint8":
        edited = ir.from_proto(result.model)
        take_pixels(edited, spec.preprocess, quant.layout)
        result = replace(result, model=ir.to_proto(edited))
    return result


def _attempt(
    model: Path,
    images: Sequence[Array],
    chosen: Sequence[int],
    statistics: Statistics,
    spec: Spec,
    in_float: Sequence[str] = (),
) -> Quantized:
    quant = spec.quant
    names = excluded(ir.load(model, format="protobuf"), quant.exclude) if quant.exclude else set()
    with threadpool_limits(1):  # a library's own threads would make sums depend on the number of cores
        network = Network.load(model, images, quant)
        network = replace(network, feeds=replace(network.feeds, chosen=chosen))
        pinned = {step for step in network.steps if step.node.name in in_float or not step.origins.isdisjoint(names)}
        result = build(network, statistics, spec, pinned)
    if quant.target == "portable" and (layers := saturating_layers(ir.from_proto(result.model))):
        raise AssertionError(f"these layers could overflow on a CPU without VNNI: {', '.join(layers)}")
    return result


def _within_budget(model: Path, images: Sequence[Array], statistics: Statistics, spec: Spec, error: Error) -> Quantized:
    fitting, judging = budget.hold_out(len(images))
    limit = spec.quant.max_error or 0

    def meets(candidate: Quantized) -> bool:
        with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
            (path := Path(folder, "candidate.onnx")).write_bytes(candidate.model.SerializeToString())
            found = error(path, judging)
        return found >= limit if spec.task == "generic" else found <= limit

    return budget.within_budget(lambda names: _attempt(model, images, fitting, statistics, spec, names), meets)
