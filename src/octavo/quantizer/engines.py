"""The two engines that `quant.engine` names: Octavo's, and ONNX Runtime's own quantizer as the baseline.

It is light to import, since the pipeline checks every recipe on every run.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.config.spec import Quant, Spec, located
from octavo.core.errors import OctavoError
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.result import Quantized
from octavo.runtimes import installed
from octavo.runtimes.base import Feed
from octavo.targets import target_of
from octavo.targets.formats import SYMMETRIC_INT4
from octavo.targets.machine_file import measured_cpu

if TYPE_CHECKING:
    from octavo.quantizer.calibration.collect import Shared
    from octavo.quantizer.calibration.statistics import Statistics

STOCK = "onnxruntime"
# The keys of `quant` that the statistics depend on. The pipeline calibrates again only when one of them changes.
CALIBRATION_KEYS = frozenset({"engine", "mode", "calibration", "target", "int16", "max_error", "machine"})


def calibrate(model: Path, feeds: Sequence[Feed], spec: Spec, shared: "Shared | None" = None) -> "Statistics":
    """`model` is a prepared float file, and each of `feeds` is one whole input of it."""
    from octavo.quantizer.backends import backend_of
    from octavo.quantizer.calibration import collect, statistics
    from octavo.quantizer.network.scheme import Scheme

    check(spec.quant)
    if spec.quant.engine == STOCK:
        from octavo.quantizer import stock

        return statistics.Statistics(ranges=stock.calibrate(model, Feeds.of(feeds), spec.quant))
    if not (target := target_of(spec.quant)).is_onnx:
        backend_of(target).check(model, Feeds.of(feeds)[0], Scheme.of(spec.quant))
    return statistics.Statistics() if spec.quant.mode == "fp16" else collect.calibrate(model, feeds, spec, shared)


def quantize(model: Path, feeds: Sequence[Feed], statistics: "Statistics", spec: Spec) -> Quantized:
    """`model`, `feeds` and `spec` must be those that the statistics came from."""
    from octavo.quantizer import ends, fallback, fp16

    check(spec.quant)
    if spec.quant.engine == STOCK:
        from octavo.quantizer import stock

        result = Quantized(stock.quantize(model, statistics.ranges, spec.quant).SerializeToString())
    elif spec.quant.mode == "fp16":
        result = Quantized(fp16.halve(model, spec.quant).SerializeToString())
    else:
        result = fallback.first_that_works(model, Feeds.of(feeds), statistics, spec)
    return ends.with_ends(result, model, feeds, spec)


def check(quant: Quant) -> None:
    """Refuses a recipe that its engine or its target lacks."""
    target, narrow = target_of(quant), quant.weights == SYMMETRIC_INT4.name
    is_tflite = not target.is_onnx
    if quant.engine == STOCK:
        sentence = "the onnxruntime engine has no {}. Change that, or use quant.engine=octavo."
        refusals = {
            f"quant.mode={quant.mode}": quant.mode not in ("static", "dynamic"),
            "quant.calibration=mse": quant.mode == "static" and quant.calibration == "mse",
            "quant.max_error": quant.max_error is not None,
            "quant.search": quant.search,
            "quant.int16": bool(quant.int16),
            f"quant.weights={quant.weights}": narrow,
            "quant.machine": quant.machine is not None,
            "quant.activations=int8 in dynamic mode": quant.activations == "int8" and quant.mode == "dynamic",
            "quant.activations=int8 with quant.weights=uint8": (quant.activations, quant.weights) == ("int8", "uint8"),
        }
    else:
        sentence = "quant: in the octavo engine, {}. Change one of the two."
        refusals = {
            "activations=int8 needs mode=static": quant.activations == "int8" and quant.mode != "static",
            "activations=int8 needs weights=int8": quant.activations == "int8" and quant.weights == "uint8",
            f"target={target.name} has no mode=dynamic": target.backend != "ort" and quant.mode == "dynamic",
            f"target={target.name} has only mode=static": is_tflite and quant.mode != "static",
            f"target={target.name} has no layout=nchw": is_tflite and (quant.input, quant.layout) == ("uint8", "nchw"),
            f"target={target.name} has no output=answers, since decoding needs float": (
                is_tflite and target.integer_only and quant.output == "answers"
            ),
            f"target={target.name} has no weights={quant.weights}": narrow and not target.narrow_weights,
            f"mode=fp16 has no weights={quant.weights}": narrow and quant.mode == "fp16",
            f"target={target.name} has no int16=true": bool(quant.int16) and not target.wide_activations,
            "int16=true needs mode=static": bool(quant.int16) and quant.mode != "static",
            "search=true needs mode=static": quant.search and quant.mode != "static",
            "mode=fp16 takes no max_error": quant.mode == "fp16" and quant.max_error is not None,
        }
    if reason := next((reason for reason, refused in refusals.items() if refused), None):
        raise OctavoError(sentence.format(reason))


def check_recipe(spec: Spec, base: Path, arrays: bool) -> None:
    """Refuses a recipe that can't be carried out on this kind of data, before any work is spent on it."""
    check(spec.quant)
    installed(target_of(spec.quant).runtime)
    if spec.quant.machine:
        measured_cpu(Path(str(located(spec, base).quant.machine)), target_of(spec.quant))
    if arrays and spec.quant.input == "uint8":
        raise OctavoError("quant.input: uint8 is for images, and arrays are fed as they are. Leave it at float.")
