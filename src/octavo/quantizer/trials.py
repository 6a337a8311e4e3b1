"""Scores one of a search's files on the calibration images, and holds it against each limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from octavo.config.spec import Spec
from octavo.datasets.dataset import Dataset
from octavo.gate.accuracy import drop_bound, judged_against_float, loss
from octavo.gate.evidence import KB
from octavo.gate.limits import exactly
from octavo.measure.evaluation import Totals, accumulate
from octavo.measure.labels import Prepared, prepare
from octavo.measure.predictor import Predictor
from octavo.measure.result import Figure, Trial
from octavo.metrics.metric import Metric
from octavo.metrics.own_metric import OWN, Function
from octavo.metrics.statistics import UNKNOWN, Estimate
from octavo.targets import target_of
from octavo.tasks import task_named

MAX_ERROR, MAX_FILE_KB = "quant.max_error", "gate.max_file_kb"


@dataclass(frozen=True)
class TrialScorer:
    """The files were fitted to the `images` with the indices in `fitting`, and not to those in `unseen`."""

    model: Path
    spec: Spec
    base: Path
    images: Dataset
    fitting: Sequence[int]
    unseen: Sequence[int]
    own: Function | None = None  # the user's metric

    def trial(self, path: Path, integer_layers: int, finished_bytes: int = 0) -> Trial:
        """The search fills in its speed later. `finished_bytes` is the file's size with its ends and metadata."""
        spec, figures = self.spec, list[Figure]()
        runtime, plain = target_of(spec.quant).runtime, spec.quant.model_copy(update={"input": "float"})
        with (
            Predictor(self.model, spec, self.base, runtime, data=self.images) as before,
            Predictor(path, spec, self.base, runtime, plain, self.images) as after,
        ):
            if spec.quant.max_error is not None:
                found = accumulate(Prepared(self._only(self.unseen), False, ()), after, before, description=None)
                figures.append(self._error(found, after, spec.quant.max_error))
            if spec.quant.search:
                found = accumulate(
                    prepare(self._only([*self.unseen, *self.fitting]), before, probes=0),
                    after,
                    before,
                    description=None,
                    metric=self.own,
                )
                figures += [figure for figure in self._by_the_gate(found) if figure.estimate != UNKNOWN]
        if found.not_finite:
            figures.append(_figure("not_finite", "images with NaN or infinity", exactly(found.not_finite.samples), 0))
        # A file is made to just fit, so its size would always seem to be what decided.
        if spec.gate.max_file_kb and finished_bytes / KB > spec.gate.max_file_kb:
            figures.append(_figure(MAX_FILE_KB, "size in kB", exactly(finished_bytes / KB), spec.gate.max_file_kb))
        scores = found.statistics()
        metric = self._against_float(found)[0].name
        return Trial(
            integer_layers=integer_layers,
            metric=metric,
            score=scores[metric].estimate(),
            speedup=0,
            size_ratio=path.stat().st_size / self.model.stat().st_size,
            keeps_limits=all(figure.room >= 0 for figure in figures),
            figures=tuple(figures),
        )

    def _only(self, indices: Sequence[int]) -> Dataset:
        return self.images.holding(self.images.samples[index] for index in indices)

    def _against_float(self, found: Totals) -> list[Metric]:
        one_answer = found.model.reference_gives_one_answer()
        return judged_against_float(self.spec, found.statistics(), self.images.stand_in, one_answer)

    def _error(self, found: Totals, model: Predictor, limit: float) -> Figure:
        """It takes no margin, since it comes from unseen images alone."""
        scores = {name: statistic.estimate() for name, statistic in found.statistics().items()}
        value, *ends = (
            model.task.scoring.budget_error({name: exactly(getattr(score, part)) for name, score in scores.items()})
            for part in ("value", "low", "high")
        )
        error, upper = Estimate(value=value, low=min(ends), high=max(ends)), not model.task.scoring.budget_is_floor
        words = "error on held-out images" if upper else "dB on held-out images"
        return Figure(key=MAX_ERROR, words=words, estimate=error, judged=value, limit=limit, upper=upper)

    def _by_the_gate(self, found: Totals) -> Iterator[Figure]:
        """The verdict's images may have labels or not, so the limits of both cases count."""
        spec, scores, references = self.spec, found.statistics(), found.statistics(of_reference=True)
        if self.own:  # it takes the place of the task's metrics, unless float scores 0 and no drop can show
            bound, before, after = drop_bound(spec, OWN), references[OWN.name], scores[OWN.name]
            yield _figure(f"gate.{bound.key}", f"drop in {OWN.words}", before.drop_to(after), bound.value)
            if before.value != 0 or after.value < 0:
                return
        expected, forecasts = found.model.expected_drops(found.reference), found.model.forecasts(len(self.unseen))
        for metric in () if self.images.stand_in else task_named(spec.task).scoring.with_labels:
            bound, name = drop_bound(spec, metric), metric.name
            if name in expected:
                yield _figure(
                    f"gate.{bound.key}", f"expected drop in {metric.words}", loss(metric, expected[name]), bound.value
                )
            elif name in references:
                drop = loss(metric, references[name].drop_to(scores[name]))
                yield _figure(f"gate.{bound.key}", f"drop in {metric.words}", drop, bound.value)
        for metric in self._against_float(found):
            assert metric.limit, "a metric that the gate judges against float states its limit"
            key, limit, upper = f"gate.{metric.limit.key}", metric.limit.bound(spec), not metric.higher_is_better
            yield _figure(key, metric.words, scores[metric.name].estimate(), limit, upper)
            if metric.name in forecasts:
                yield _figure(key, f"forecast of {metric.words}", exactly(forecasts[metric.name]), limit, upper)


def _figure(key: str, words: str, estimate: Estimate, limit: float, upper: bool = True) -> Figure:
    """Takes a margin of half the interval, since the file was fitted to most of the images and others will differ."""
    judged = (estimate.value + (estimate.high if upper else estimate.low)) / 2
    return Figure(key=key, words=words, estimate=estimate, judged=judged, limit=limit, upper=upper)
