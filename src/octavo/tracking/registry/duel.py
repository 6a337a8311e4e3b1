"""A new file against the version that holds an alias, on the same images and in the same rounds of timing."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from octavo.core.errors import OctavoError
from octavo.measure.champion import Incomparable, Remeasurer, Scored, Timed
from octavo.measure.result import Result
from octavo.metrics.own_metric import OWN
from octavo.metrics.statistics import Estimate
from octavo.tracking.registry import lookup
from octavo.tracking.registry.rule import beats, comparable, differ
from octavo.tracking.runs import fields, records, remeasurement
from octavo.tracking.runs.measurement import Measurement
from octavo.tracking.store.client import Store
from octavo.tracking.store.names import WEIGHTS_TAG


@dataclass
class Duel:
    """One version often holds two aliases, so each outcome is kept. Without a `remeasurer`, nothing is measured."""

    store: Store
    result: Result
    remeasurer: Remeasurer | None
    origin: Mapping[str, str]
    _outcomes: dict[str, tuple[bool, str] | Incomparable] = field(default_factory=dict)

    def against(self, holder: ModelVersion) -> tuple[bool, str]:
        """As `rule.beats`, for a holder of the same target that has a run. It may raise `Incomparable`."""
        if holder.version not in self._outcomes:
            try:
                self._outcomes[holder.version] = self._decide(holder)
            except Incomparable as error:
                self._outcomes[holder.version] = error
        outcome = self._outcomes[holder.version]
        if isinstance(outcome, Incomparable):
            raise outcome
        return outcome

    def _decide(self, holder: ModelVersion) -> tuple[bool, str]:
        ours, rival = Measurement.of(self.result), f"version {holder.version}"
        known = records.measurements(self.store, holder)
        setup = (ours.float_sha256, ours.machine, ours.timing)
        alike = (each for each in known if (each.float_sha256, each.machine, each.timing) == setup)
        # The user's own metric may be another function than it was, under the same name.
        if ours.metric != OWN.name and (same := comparable(alike, ours)):
            return beats(ours, same, rival, speedup=(lambda: self._speedup(holder)) if self.remeasurer else None)

        unproven = f"was scored on real images that it was not fitted to, and {rival} never was"
        proven = any(each.verified for each in known if each.gated)
        try:
            theirs, scored, timed = self._measure(holder)
        except Incomparable:
            if proven:
                raise
            return True, unproven
        wins, why = beats(ours, theirs, rival, scored.difference, lambda: timed.speedup)
        # Fitting brings a file closer to float on its own images, but teaches it nothing of their labels.
        labels_decide = scored.difference is not None and differ(scored.difference)
        if not (wins or labels_decide or proven):
            return True, unproven
        if not wins and scored.fitted and scored.difference is None:
            raise Incomparable("was calibrated on today's images, which flatters it")
        return wins, why

    def _measure(self, holder: ModelVersion) -> tuple[Measurement, Scored, Timed]:
        if self.remeasurer is None:
            raise Incomparable("was measured on other images, float weights or another machine")
        runs = [run for run in records.of_version(self.store, holder) if Measurement.read(run).gated]
        earlier = min(runs, key=lambda run: (not records.is_finished(run), run.data.params.get("model") != holder.name))
        with self._file_of(holder) as file:
            scored = self.remeasurer.score(file, Measurement.read(earlier).float_sha256)
            timed = self.remeasurer.time(file)
        remeasurement.log(self.store, earlier, holder, self.result, scored, timed, self.origin)
        if scored.source_sha256 and WEIGHTS_TAG not in holder.tags:  # a version of an earlier release
            self.store.client.set_model_version_tag(
                holder.name, str(holder.version), WEIGHTS_TAG, fields.short(scored.source_sha256)
            )
        return remeasurement.measurement(Measurement.read(earlier), self.result, scored, timed), scored, timed

    def _speedup(self, holder: ModelVersion) -> Estimate:
        assert self.remeasurer
        with self._file_of(holder) as file:
            return self.remeasurer.time(file).speedup

    @contextmanager
    def _file_of(self, holder: ModelVersion) -> Iterator[Path]:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(lookup.fetched(self.store, holder))
            except OctavoError as error:
                raise Incomparable(f"can't be fetched ({str(error).rstrip('.')})") from error
            yield file.path
