"""`quant.search`: the fastest file that keeps the gate's accuracy limits on the calibration images.

The placer ranks its placements from the fastest to the most exact, each returning to float the layers that save the
most error for their time. This finds the first that will do, by halving. Only accuracy decides, so the same inputs give
the same file.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.core.scratch import scratch_folder
from octavo.datasets.dataset import Dataset
from octavo.gate.accuracy import drop_bound, judged_against_float
from octavo.gate.limits import exactly
from octavo.measure import intervals
from octavo.measure.evaluation import prepare, tally
from octavo.measure.predictor import Predictor
from octavo.measure.result import Trial
from octavo.measure.timing import ROUNDS, interleave
from octavo.metrics.statistics import UNKNOWN, Estimate
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.ends import with_ends
from octavo.quantizer.fallback import first_that_works
from octavo.quantizer.feeds import FEWEST_TO_HOLD_OUT, Feeds, hold_out
from octavo.quantizer.quantized import Quantized
from octavo.runtimes import Feed
from octavo.targets import target_of

log = logging.getLogger(__name__)

MOST_TRIALS = 7  # bounds the time, and is enough to halve any ladder of the placer's down to one rung
NONE_KEPT = "No file that the search tried kept the gate's limits on the calibration images, so this is the most exact."


def search(
    model: Path, spec: Spec, images: Dataset, feeds: Sequence[Feed], statistics: Statistics, base: Path
) -> tuple[Quantized, tuple[Trial, ...]]:
    trials: dict[int, Trial] = {}
    failing, keeping, rung = -1, None, 0  # the rungs between which the answer lies, and the next to try
    fitting, unseen = hold_out(len(feeds)) if len(feeds) >= FEWEST_TO_HOLD_OUT else (list(range(len(feeds))), [])
    images = images.holding(images.samples[index] for index in (*unseen, *fitting))
    with scratch_folder() as folder:
        while True:
            candidate = first_that_works(model, Feeds.of(feeds).only(fitting), statistics, spec, rung=rung)
            (path := folder / "candidate.onnx").write_bytes(candidate.model.SerializeToString())
            trials[rung] = trial = _try(model, path, candidate, spec, images, len(unseen), feeds[0], base)
            outcome = "keeps" if trial.keeps_limits else "misses"
            log.info(
                "Search, file %d of at most %d: with %d of %d layers in integers, it %s the limits (%s %.2f).",
                *(len(trials), MOST_TRIALS, trial.integer_layers, len(candidate.layers), outcome),
                *(trial.metric, trial.score.value),
            )
            if trial.keeps_limits or keeping is None:
                best, chosen = candidate, rung
            failing, keeping = (failing, rung) if trial.keeps_limits else (rung, keeping)
            end = candidate.rungs if keeping is None else keeping
            if end - failing <= 1 or len(trials) == MOST_TRIALS:
                break
            rung = (failing + end) // 2
    trials[chosen] = trials[chosen].model_copy(update={"chosen": True})
    best = best if keeping is not None else replace(best, notes=(*best.notes, NONE_KEPT))
    return with_ends(best, model, feeds, spec), tuple(trials.values())


def _try(
    model: Path, path: Path, candidate: Quantized, spec: Spec, images: Dataset, unseen: int, feed: Feed, base: Path
) -> Trial:
    """The file was fitted to all the images but the first `unseen`."""
    runtime, plain = target_of(spec.quant).runtime, spec.quant.model_copy(update={"input": "float"})
    with (
        Predictor(model, spec, base, runtime, data=images) as before,
        Predictor(path, spec, base, runtime, plain, images) as after,
    ):
        task, data = before.task, prepare(images, before)
        found = tally(data, after, before, description=None)
    scores, references = found.statistics(), found.statistics(of_reference=True)
    drops = {name: references[name].drop_to(scores[name]) for name in references} | found.model.expected_drops(
        found.reference
    )
    with_labels = () if images.stand_in else task.with_labels
    against_float = [(m, scores[m.name].estimate()) for m in judged_against_float(spec, scores, images.stand_in)]
    forecasts = found.model.forecasts(unseen)
    keeps = [
        *(_keeps(drops[m.name], drop_bound(spec, m).value, upper=True) for m in with_labels if m.name in drops),
        *(_keeps(score, m.limit.bound(spec), upper=not m.higher_is_better) for m, score in against_float if m.limit),
        *(
            _keeps(exactly(forecasts[m.name]), m.limit.bound(spec), upper=not m.higher_is_better)
            for m, _ in against_float
            if m.limit and m.name in forecasts
        ),
    ]
    with ExitStack() as stack:
        runners = [
            stack.enter_context(runtimes.load(each, runtime, threads=1, for_timing=True)) for each in (model, path)
        ]
        slow, fast = interleave(runners, [feed, feed], ROUNDS)
    return Trial(
        integer_layers=sum(layer.quantized for layer in candidate.layers),
        metric=against_float[0][0].name,
        score=against_float[0][1],
        speedup=intervals.speedup(slow.rounds_ms, fast.rounds_ms).value,
        size_ratio=path.stat().st_size / model.stat().st_size,
        keeps_limits=all(keeps) and not found.not_finite,
    )


def _keeps(measured: Estimate, limit: float, *, upper: bool) -> bool:
    """With a margin of half its interval, since the file was fitted on most of these images and others will differ."""
    if measured == UNKNOWN:
        return True
    return (measured.value + measured.high) / 2 <= limit if upper else (measured.value + measured.low) / 2 >= limit
