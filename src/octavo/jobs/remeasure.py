"""Measures a champion's file as a new file was measured: on its images, and in the same rounds of timing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.jobs.benchmark import timing_feed
from octavo.measure import intervals
from octavo.measure.champion import Incomparable, Scored, Timed
from octavo.measure.evaluation import accumulate
from octavo.measure.labels import Prepared, prepare
from octavo.measure.predictor import Predictor
from octavo.measure.result import Result
from octavo.measure.timing import interleave
from octavo.metrics import own_metric
from octavo.metrics.statistics import Estimate, Statistic
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import CannotRun
from octavo.runtimes.site import open_site
from octavo.targets import target_of
from octavo.tasks.decoder import is_own

if TYPE_CHECKING:  # `models` is slow to import, and most publishes measure nothing
    from octavo.models.resolve import Resolved

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SideBySide:
    """The `result` of the file `quantized`, with what it took to measure it: its float model, and `open_images`.

    `base` is where a decoder of the user's own lies, and `metric` is the user's own.
    """

    result: Result
    reference: Path
    quantized: ModelFile
    open_images: Callable[[], Dataset]
    base: Path
    metric: own_metric.Function | None = None

    @cached_property
    def images(self) -> Dataset:
        """Opened only when a champion needs them, since a data set may have to be fetched first."""
        return self.open_images()

    def score(self, file: Path, float_sha256: str) -> Scored:
        """The champion keeps its own preprocessing, decoder and order of classes, as its metadata gives them."""
        result, spec, images = self.result, self.result.spec, self.images
        champion = self._resolve(file)
        hashes = champion.metadata.hashes if champion.metadata else {}
        same_weights = float_sha256 == result.reference.sha256 or hashes.get("source") == result.float_weights
        by_labels = result.metric in result.evaluation.drops
        if champion.spec.task != spec.task:
            raise Incomparable(f"has the task {champion.spec.task}, and this file {spec.task}")
        if not by_labels and not same_weights:
            raise Incomparable("comes from other float weights, and only labelled data can tell which are better")

        log.info("Scoring the champion's file on these images.")
        with ExitStack() as stack, _or_incomparable("can't be scored on today's images"):

            def load(path: Path, own: Spec, quantized: bool = True) -> Predictor:
                recipe = own.quant if quantized else None
                return stack.enter_context(Predictor(path, own, self.base, result.judged_runtime, recipe, images))

            new, old = load(self.quantized.path, spec), load(champion.path, champion.spec)
            # The user's metric may compare with float too, where a sample has no labels.
            reference = load(self.reference, spec, False) if same_weights and (self.metric or not by_labels) else None
            if old.classes and set(old.classes) < set(new.classes):  # It gets each class that came later wrong.
                old.classes += tuple(name for name in new.classes if name not in old.classes)
                old.class_count = len(old.classes)
            data = prepare(images, new) if by_labels else prepare(images, reference or new).unlabelled()
            own_data = self._in_its_terms(data, new, old) if by_labels else data
            theirs = self._statistics(own_data, old, reference)
            if result.metric not in theirs or len(own_data.dataset) != len(data.dataset):
                raise Incomparable("can't be scored by today's labels")
            ours = self._statistics(data, new, reference)[result.metric] if by_labels else None
        return Scored(
            metrics={name: statistic.estimate() for name, statistic in theirs.items()},
            difference=ours.drop_to(theirs[result.metric]) if ours else None,
            fitted=hashes.get("calibration") == images.digest(labels=False),
            source_sha256=hashes.get("source"),
        )

    def _in_its_terms(self, data: Prepared, new: Predictor, old: Predictor) -> Prepared:
        """Labels that are numbers, and the keys of `labels`, mean today's classes. Their names lead to the old ones."""
        names = new.classes
        named = names and len(set(names)) == len(names) and set(names) <= set(old.classes)
        if data.labelled and named and new.task.scoring.labels_are_classes:
            return data.renumbered({number: old.classes.index(name) for number, name in enumerate(names)})
        return prepare(self.images, old, need_labels=data.labelled)

    def time(self, file: Path) -> Timed:
        """A lead must show again once both files are loaded anew, since it may come from where their memory lay."""
        champion = self._resolve(file)
        first = self._time(champion)
        if first.speedup.low <= 1:
            return first
        both = first.speedup, self._time(champion).speedup
        low, high = min(each.low for each in both), max(each.high for each in both)
        return Timed(first.timing, Estimate(value=(both[0].value * both[1].value) ** 0.5, low=low, high=high))

    def _time(self, champion: "Resolved") -> Timed:
        from octavo.models.example import first_run

        result, target = self.result, target_of(self.result.spec.quant)
        like = result.benchmark.quantized
        assert like, "the judged runtime has timed the new file"
        device = target.device if like.device.lower() == (target.device or "").lower() else None
        example = first_run(self.quantized.path, self.images)[0] if self.images.holds_arrays else None
        files = (champion.path, champion.spec, champion.example), (self.quantized.path, result.spec, example)
        with (
            open_site(result.judged_runtime, result.benchmark.machine.host) as site,
            # Only a file that can't run settles the matter. A host that is lost stops the publish, for a rerun.
            _or_incomparable("can't be timed here", CannotRun),
            ExitStack() as stack,
        ):
            runners = [stack.enter_context(site.load(path, device, like.threads)) for path, *_ in files]
            feeds = [
                timing_feed(runner.inputs, like.batch, spec.preprocess.size, sample)
                for runner, (_, spec, sample) in zip(runners, files, strict=True)
            ]
            old, new = interleave(runners, feeds, like.runs)
        # For each image, since only one of the two may have a fixed batch.
        rounds = ([ms / timing.batch for ms in timing.rounds_ms] for timing in (old, new))
        return Timed(old, intervals.speedup(*rounds))

    def _resolve(self, file: Path) -> "Resolved":
        """A store never names the code that runs: a champion with a decoder of the user's own gets today's."""
        from octavo.models.resolve import resolve_spec

        decode = self.result.spec.decode if is_own(self.result.spec.decode) else None
        arrays = self.images if self.images.holds_arrays else None
        with _or_incomparable("can't be run on today's data"):
            spec = Spec(source=str(file))
            stamped = resolve_spec(spec, self.base, "the champion", images=False).metadata
            if stamped and is_own(stamped.decode):
                spec = spec.model_copy(update={"decode": decode, "task": stamped.task})
            found = resolve_spec(spec, self.base, "the champion", arrays=arrays)
        recipe = stamped.recipe if stamped and stamped.recipe else self.result.spec.quant
        labels = self.result.spec.labels
        if found.spec.classes != self.result.spec.classes:  # today's numbers are for today's classes
            labels = labels.model_copy(update={"numbering": None, "offset": None})
        return replace(found, spec=found.spec.model_copy(update={"quant": recipe, "labels": labels}))

    def _statistics(self, data: Prepared, model: Predictor, reference: Predictor | None) -> dict[str, Statistic]:
        return accumulate(data, model, reference, description=None, metric=self.metric).statistics()


@contextmanager
def _or_incomparable(claim: str, kind: type[OctavoError] = OctavoError) -> Iterator[None]:
    try:
        yield
    except Incomparable:
        raise
    except kind as error:
        raise Incomparable(f"{claim} ({str(error).rstrip('.')})") from error
