"""The engines that `quant.engine` names. Light to import, since the pipeline checks every recipe on every run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from octavo.config.spec import Quant, Spec, located
from octavo.core.errors import OctavoError
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.result import Quantized
from octavo.runtimes import installed
from octavo.targets import target_of
from octavo.targets.machine_file import measured_cpu

if TYPE_CHECKING:
    from octavo.graph.exact.trace import Feed
    from octavo.quantizer.calibration.statistics import Statistics


class Engine(ABC):
    """In each method, `model` is a prepared float file, and each of `feeds` is one whole input of it."""

    # The keys of `quant` that the statistics depend on. The pipeline calibrates again only when one of them changes.
    calibration_keys: ClassVar[frozenset[str]] = frozenset(
        {"engine", "mode", "calibration", "target", "max_error", "machine"}
    )

    @abstractmethod
    def check(self, quant: Quant) -> None:
        """Refuses a recipe that this engine lacks."""

    @abstractmethod
    def calibrate(self, model: Path, feeds: Sequence[Feed], spec: Spec) -> Statistics: ...

    @abstractmethod
    def quantize(self, model: Path, feeds: Sequence[Feed], statistics: Statistics, spec: Spec) -> Quantized:
        """`model`, `feeds` and `spec` must be those that the statistics came from."""


class OctavoEngine(Engine):
    def check(self, quant: Quant) -> None:
        target = target_of(quant)
        needs_onnx = quant.mode != "static" or quant.input == "uint8" or quant.output == "answers"
        refusals = {
            "activations=int8 needs mode=static": quant.activations == "int8" and quant.mode != "static",
            "activations=int8 needs weights=int8": quant.activations == "int8" and quant.weights == "uint8",
            f"target={target.name} has no mode=dynamic": target.backend != "ort" and quant.mode == "dynamic",
            f"target={target.name} has only mode=static, input=float and output=raw": needs_onnx and not target.is_onnx,
            "search=true needs mode=static": quant.search and quant.mode != "static",
            "mode=fp16 takes no max_error": quant.mode == "fp16" and quant.max_error is not None,
        }
        for reason, refused in refusals.items():
            if refused:
                raise OctavoError(f"quant: in the octavo engine, {reason}. Change one of the two.")

    def calibrate(self, model: Path, feeds: Sequence[Feed], spec: Spec) -> Statistics:
        from octavo.quantizer.calibration.collect import calibrate
        from octavo.quantizer.calibration.statistics import Statistics

        return Statistics() if spec.quant.mode == "fp16" else calibrate(model, feeds, spec)

    def quantize(self, model: Path, feeds: Sequence[Feed], statistics: Statistics, spec: Spec) -> Quantized:
        from octavo.quantizer import ends, fallback, fp16

        self.check(spec.quant)
        if spec.quant.mode == "fp16":
            result = Quantized(fp16.halve(model, spec.quant).SerializeToString())
        else:
            result = fallback.first_that_works(model, Feeds.of(feeds), statistics, spec)
        return ends.with_ends(result, model, feeds, spec)


class StockEngine(Engine):
    """ONNX Runtime's own quantizer, as the baseline."""

    def check(self, quant: Quant) -> None:
        lacking = {
            f"quant.mode={quant.mode}": quant.mode not in ("static", "dynamic"),
            "quant.calibration=mse": quant.mode == "static" and quant.calibration == "mse",
            "quant.max_error": quant.max_error is not None,
            "quant.search": quant.search,
            "quant.machine": quant.machine is not None,
            "quant.activations=int8 in dynamic mode": quant.activations == "int8" and quant.mode == "dynamic",
            "quant.activations=int8 with quant.weights=uint8": (quant.activations, quant.weights) == ("int8", "uint8"),
        }
        for what, asked in lacking.items():
            if asked:
                raise OctavoError(f"the onnxruntime engine has no {what}. Change that, or use quant.engine=octavo.")

    def calibrate(self, model: Path, feeds: Sequence[Feed], spec: Spec) -> Statistics:
        from octavo.quantizer import stock
        from octavo.quantizer.calibration.statistics import Statistics

        self.check(spec.quant)
        return Statistics(ranges=stock.calibrate(model, Feeds.of(feeds), spec.quant))

    def quantize(self, model: Path, feeds: Sequence[Feed], statistics: Statistics, spec: Spec) -> Quantized:
        from octavo.quantizer import ends, stock

        self.check(spec.quant)
        result = Quantized(stock.quantize(model, statistics.ranges, spec.quant).SerializeToString())
        return ends.with_ends(result, model, feeds, spec)


ENGINES: dict[str, Engine] = {"octavo": OctavoEngine(), "onnxruntime": StockEngine()}


def engine_of(quant: Quant) -> Engine:
    return ENGINES[quant.engine]


def check_recipe(spec: Spec, base: Path, arrays: bool) -> None:
    """Refuses a recipe that can't be carried out on this kind of data, before any work is spent on it."""
    engine_of(spec.quant).check(spec.quant)
    installed(target_of(spec.quant).runtime)
    if spec.quant.machine:
        measured_cpu(Path(str(located(spec, base).quant.machine)), target_of(spec.quant))
    if arrays and spec.quant.input == "uint8":
        raise OctavoError("quant.input: uint8 is for images, and arrays are fed as they are. Leave it at float.")
