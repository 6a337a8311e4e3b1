"""Finds the fastest file that keeps the accuracy limits: the gate's for `quant.search`, and `quant.max_error`.

The candidates run from the fastest to the most exact, as planning predicts them. Bisection finds the first that keeps
the limits on the calibration images. The files that it made on the way are then timed together, and one is chosen.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.datasets.dataset import Dataset
from octavo.gate.evidence import KB
from octavo.measure import intervals
from octavo.measure.result import Trial
from octavo.measure.timing import ROUNDS, interleave
from octavo.metrics import own_metric
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.ends import with_ends
from octavo.quantizer.fallback import first_that_works
from octavo.quantizer.file_size import SizeLimit
from octavo.quantizer.network.feeds import FEWEST_TO_HOLD_OUT, Feeds, hold_out
from octavo.quantizer.planning.plan import PlanOptions
from octavo.quantizer.result import Quantized
from octavo.quantizer.trials import MAX_ERROR, MAX_FILE_KB, TrialScorer
from octavo.runtimes.base import Feed
from octavo.runtimes.machine import fingerprint
from octavo.targets import target_of
from octavo.tasks import metric_named

log = logging.getLogger(__name__)

EQUALLY_FAST = 1.03  # a file's time differs by about this much from one process to the next


@dataclass(frozen=True)
class _Tried:
    result: Quantized
    path: Path
    trial: Trial


def search(
    model: Path,
    spec: Spec,
    images: Dataset,
    feeds: Sequence[Feed],
    statistics: Statistics,
    base: Path,
    stamp: Callable[[bytes], bytes],
    metric: own_metric.Function | None = None,
) -> tuple[Quantized, tuple[Trial, ...]]:
    """`feeds` are the `images` as the float `model` takes them. The trials come in the order of the candidates.

    `stamp` adds the metadata to a file, which counts towards `gate.max_file_kb`.
    """
    holds_out = spec.quant.max_error is not None or len(feeds) >= FEWEST_TO_HOLD_OUT
    fitting, unseen = hold_out(len(feeds)) if holds_out else (list(range(len(feeds))), [])
    scorer, target = TrialScorer(model, spec, base, images, fitting, unseen, metric), target_of(spec.quant)
    make, limit = partial(first_that_works, model, Feeds.of(feeds).only(fitting), statistics, spec), None
    if spec.quant.search and (most_kb := spec.gate.max_file_kb):
        limit = SizeLimit(KB * most_kb, lambda result: len(stamp(with_ends(result, model, feeds, spec).content)))
    with scratch_folder() as folder:

        def attempt(index: int, options: PlanOptions) -> _Tried:
            result, size = limit.build(make, options) if limit else (make(options), 0)
            (path := folder / f"{index}{target.suffix}").write_bytes(result.content)
            _log(trial := scorer.trial(path, sum(layer.quantized for layer in result.layers), size), len(result.layers))
            return _Tried(result, path, trial)

        start = PlanOptions(placement_index=0 if spec.quant.search or _stays_in_integers(spec) else None)
        by_index = {0: attempt(0, start)}
        candidates = _candidates(start, by_index[0].result, spec)
        if _misses(by_index[0].trial, MAX_FILE_KB) and spec.quant.max_error is None:
            candidates = [start]  # that is the smallest file, and no other would fit
        missing, keeping = (-1, 0) if by_index[0].trial.keeps_limits else (0, len(candidates))
        while keeping - missing > 1:
            index = (missing + keeping) // 2
            by_index[index] = attempt(index, candidates[index])
            missing, keeping = (missing, index) if by_index[index].trial.keeps_limits else (index, keeping)
        tried = [by_index[index] for index in sorted(by_index)]
        decides = sum(each.trial.keeps_limits for each in tried) > 1 and _timing_decides(spec)
        float_ms, *rounds_ms = _time([model, *(each.path for each in tried)], feeds[0], target.runtime, decides)

    trials = [_with_speed(each.trial, float_ms, own_ms) for each, own_ms in zip(tried, rounds_ms, strict=True)]
    chosen = choose(trials, rounds_ms if decides else None, spec.gate.max_size)
    trials[chosen] = trials[chosen].model_copy(update={"chosen": True})
    return with_ends(tried[chosen].result, model, feeds, spec), tuple(trials)


def _candidates(start: PlanOptions, first: Quantized, spec: Spec) -> list[PlanOptions]:
    """`quant.search` goes through the placements. `quant.max_error` goes on, until every layer is float32."""
    candidates = [start]
    if start.placement_index is not None:
        candidates += [PlanOptions(placement_index=index) for index in range(1, first.placements)]
    if spec.quant.max_error is not None and not _stays_in_integers(spec):
        by_harm = [layer.name for layer in sorted(first.layers, key=lambda layer: -layer.loss)]
        candidates += [replace(candidates[-1], excluded_nodes=by_harm[: n + 1]) for n in range(len(by_harm))]
    return candidates


def _stays_in_integers(spec: Spec) -> bool:
    """Then the placements differ only in what has 16 bits, and no candidate has a layer in float."""
    return spec.quant.mode == "static" and target_of(spec.quant).integer_only


def choose(trials: Sequence[Trial], rounds_ms: Sequence[Sequence[float]] | None, max_size: float) -> int:
    """The fastest of the trials that keep the limits, and of equally fast ones the most exact.

    A timing decides only beyond its noise, so that a rerun chooses alike. Without timings, the trials' order decides.
    """

    def exactness(index: int) -> tuple[float, int]:
        trial = trials[index]
        return trial.score.value * (1 if metric_named(trial.metric).higher_is_better else -1), index

    kept = [index for index, trial in enumerate(trials) if trial.keeps_limits]
    if not kept:
        if allowed := [index for index, trial in enumerate(trials) if not _misses(trial, MAX_ERROR)]:
            return max(
                [index for index in allowed if not _misses(trials[index], MAX_FILE_KB)] or allowed, key=exactness
            )
        raise OctavoError("quant.max_error can't be met even by the most exact file that the target allows. Loosen it.")
    small_enough = [index for index in kept if trials[index].size_ratio <= max_size]
    if rounds_ms is None or not small_enough:
        return kept[0]
    best_ms = rounds_ms[max(small_enough, key=lambda index: trials[index].speedup)]
    as_fast = [index for index in small_enough if intervals.speedup(rounds_ms[index], best_ms).low <= EQUALLY_FAST]
    return max(as_fast, key=exactness)


def _misses(trial: Trial, key: str) -> bool:
    return any(figure.room < 0 for figure in trial.figures if figure.key == key)


def _timing_decides(spec: Spec) -> bool:
    """Whether the candidates differ in speed, and this machine is of the kind that will run them."""
    quant = spec.quant
    return quant.mode == "static" and not quant.machine and target_of(quant).stands_for(fingerprint().cpu_class)


def _time(paths: Sequence[Path], feed: Feed, runtime: str, decides: bool) -> list[tuple[float, ...]]:
    """Each file's time in the same rounds. Where the times decide nothing, one run a round will do."""
    with ExitStack() as stack:
        runners = [stack.enter_context(runtimes.load(path, runtime, threads=1, for_timing=True)) for path in paths]
        timings = interleave(runners, [feed] * len(paths), None if decides else ROUNDS)
    return [timing.rounds_ms for timing in timings]


def _with_speed(trial: Trial, float_ms: Sequence[float], own_ms: Sequence[float]) -> Trial:
    speedup = intervals.speedup(float_ms, own_ms)
    return trial.model_copy(update={"speedup": speedup.value, "speedup_interval": (speedup.low, speedup.high)})


def _log(trial: Trial, layers: int) -> None:
    outcome = "keeps the limits" if trial.keeps_limits else "misses a limit"
    if figure := trial.deciding:
        outcome += f" ({figure.words}: {figure.judged:.2f}, where {figure.key} is {figure.limit:.3g})"
    log.info("Search: with %d of %d layers in integers, the file %s.", trial.integer_layers, layers, outcome)
