"""Tells the user where the float model on another runtime is faster than their quantized file."""

import logging
from pathlib import Path

from octavo import runtimes
from octavo.core.errors import OctavoError
from octavo.jobs.benchmark import timing_feed
from octavo.measure import intervals
from octavo.measure.result import Result
from octavo.measure.timing import interleave
from octavo.runtimes.base import Feed
from octavo.targets import TARGETS, target_of

log = logging.getLogger(__name__)

SHORTEST_MS = 0.25  # a faster file leaves too little to gain
BUDGET_MS = 200  # of timing for each model, in ten runs at least
CLEAR_LEAD = 1.05
# Float32 is about as fast on any runtime, so converting the model to another kind of file pays only below this gain.
SMALL_GAIN = 1.5


def tell_of_faster_float(result: Result, reference: Path, quantized: Path, example: Feed | None) -> None:
    """Only a notice: a runtime that fails on the model is passed over, and the result stays as it is."""
    quant, timing, machine = result.spec.quant, result.benchmark.quantized, result.benchmark.machine
    target = target_of(quant)
    does_more_than_float = quant.input != "float" or quant.output != "raw"
    if not timing or timing.p50_ms < SHORTEST_MS or does_more_than_float:
        return
    if machine.host or not target.stands_for(machine.cpu_class):
        return
    worth_trying = (each for each in TARGETS.values() if each.is_onnx or result.speedup.value < SMALL_GAIN)
    for name in sorted({each.runtime for each in worth_trying} - {target.runtime}):
        try:
            if not (runtime := runtimes.runtime_named(name)).is_installed():
                continue
            with (
                runtimes.load(quantized, target.runtime, threads=1, for_timing=True) as ours,
                runtimes.load(reference, name, threads=1, for_timing=True) as theirs,
            ):
                feeds = [timing_feed(each.inputs, 1, result.spec.preprocess.size, example) for each in (ours, theirs)]
                file, other = interleave([ours, theirs], feeds, max(10, round(BUDGET_MS / timing.p50_ms)))
        except (OctavoError, ImportError):  # the second is a runtime whose install is broken
            log.debug("The float model was not timed on %s.", name, exc_info=True)
            continue
        if intervals.speedup(file.rounds_ms, other.rounds_ms).low > CLEAR_LEAD:
            log.info(
                'The float model is faster on %s than this file: %.3g ms against %.3g ms. "octavo race" scores it too, '
                "and finds the fastest way.",
                runtime.title,
                other.p50_ms,
                file.p50_ms,
            )
