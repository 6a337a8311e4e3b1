"""From a result to a run, a version and perhaps the aliases.

Every step looks first at what the store holds, so the same call finishes an interrupted attempt, and a repeat only
reads. The order is what keeps the store sound at any moment: files, then the whole run, then the version, then the
aliases, and last the run's `version` tag.
"""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from octavo.measure.champion import Remeasurer
from octavo.measure.result import Result
from octavo.quantizer.model_file import ModelFile
from octavo.tracking.registry import lookup, notes, versions
from octavo.tracking.registry.champion import Contest
from octavo.tracking.registry.duel import Duel
from octavo.tracking.runs import fields, records
from octavo.tracking.runs.measurement import Measurement
from octavo.tracking.store.client import Store
from octavo.tracking.store.faults import is_worth_retrying
from octavo.tracking.store.names import CHAMPION, target_alias

log = logging.getLogger(__name__)

_ATTEMPTS = 6


@dataclass(frozen=True)
class Published:
    """`champion` is the version that holds the alias now, and `note` says why this one does or doesn't.

    `target_champion` is the best version for this file's target.
    """

    name: str
    version: int
    run_id: str
    new_run: bool
    new_version: bool
    champion: int | None
    note: str
    target_champion: int | None = None


@dataclass
class Publisher:
    store: Store
    result: Result
    file: ModelFile
    name: str
    artifacts: Sequence[Path]
    origin: Mapping[str, str]
    remeasurer: Remeasurer | None
    _uploaded_for: set[str] = field(default_factory=set)
    _logged: set[str] = field(default_factory=set)
    _registered: set[int] = field(default_factory=set)

    def publish(self) -> Published:
        """Call it under the store's lock."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return self._attempt()
            except MlflowException as error:
                if not is_worth_retrying(error):
                    raise
                time.sleep(random.uniform(0, 0.3 * attempt))
        return self._attempt()

    def _attempt(self) -> Published:
        records.end_abandoned(self.store)
        version = self._record()
        run = records.keep_one(self.store, self.result, self.name, version.run_id)
        if run is None:
            raise MlflowException("the run was deleted while it was being written")
        versions.drop_spare_models(self.store, self._uploaded_for, version)

        number = str(version.version)
        fresh = run.data.tags.get(records.VERSION_TAG) != number
        note = self._settle(run, version, fresh)
        if fresh:
            records.conclude(self.store, run, self.result, number)
        aliases = CHAMPION, target_alias(self.result.spec.quant.target)
        holders = (lookup.holder(self.store, self.name, alias) for alias in aliases)
        champion, for_target = (int(holder.version) if holder else None for holder in holders)
        new_run, new_version = run.info.run_id in self._logged, int(number) in self._registered
        return Published(self.name, int(number), run.info.run_id, new_run, new_version, champion, note, for_target)

    def _record(self) -> ModelVersion:
        """Sees to it that a finished run and a version with its file exist."""
        store, result, name, sha256 = self.store, self.result, self.name, self.result.quantized.sha256
        version = versions.keep_one(store, name, sha256)
        run = next(iter(records.find(store, result, name)), None) or records.start(
            store, fields.run_name(result, name), {**self.origin, **records.tags_of(result, name)}
        )
        if not records.is_finished(run):
            self._logged.add(run.info.run_id)
        elif version is None or run.data.tags.get(records.VERSION_TAG) != str(version.version):
            # A whole run keeps its timings, so its name, version and card must come from those and not from today's.
            self.result = result = records.logged_result(store, run, result, name)
        if version is not None:
            if versions.restore(store, version, self.file):
                log.warning("The file of %s version %s was missing or cut off, and is back.", name, version.version)
            if not records.is_finished(run):
                known = versions.logged_model(store, version)
                records.fill(store, run, result, name, self.artifacts, known.model_id if known else None)
            return version

        self._uploaded_for.add(run.info.run_id)
        model = versions.upload(store, run, result, name, self.file)
        if not records.is_finished(run):
            records.fill(store, run, result, name, self.artifacts, model.model_id)
        # Looking again after the slow part spares most duplicates, each of which would use up a number.
        if version := versions.keep_one(store, name, sha256):
            return version
        made = versions.register(store, run, result, name, model)
        self._registered.add(int(made.version))
        return versions.keep_one(store, name, sha256) or made

    def _settle(self, run: Run, version: ModelVersion, fresh: bool) -> str:
        """Moves the aliases that the run earns, brings the version's card up to date, and says what came of it."""
        measurement = Measurement.read(run)
        own_alias = target_alias(measurement.target)
        duel = Duel(self.store, self.result, self.remeasurer, self.origin)
        # The target's alias comes first, since a vacant one goes to the champion as it was before this run.
        leads_target, why_target = self._contend(own_alias, run, version, fresh, duel)
        wins, why = self._contend(CHAMPION, run, version, fresh, duel)

        # A later run replaces the version's tags and card if it earned an alias or a pass, or corrected a score.
        improves = fresh and measurement.eligible and (wins or leads_target or _was_refused(version))
        # So does one in which a maker's tool refuses the file, since that holds whatever the images.
        refused = fresh and any(check.status == "fail" for check in self.result.evaluation.tools)
        if not notes.parts(version.description)[1] or improves or refused or self._corrects(version):
            versions.describe(self.store, version, self.result, self.file)

        if wins and not measurement.eligible:
            return _sentence("It stays champion on its earlier measurement, but this one would not earn the alias", why)
        note = _sentence("It is the champion" if wins else "It is not the champion", why)
        if measurement.eligible and leads_target != wins:
            note += " " + _sentence(f"It is {own_alias}" if leads_target else f"It is not {own_alias}", why_target)
        if fresh and not wins:  # A move has written the winner's note.
            dated = _sentence(f"It did not become the champion on {notes.day(datetime.now(UTC))}", why)
            also = f" On that day it held the alias {own_alias}." if leads_target else ""
            notes.on_version(self.store, version.name, version.version, dated + also)
        return note

    def _contend(self, alias: str, run: Run, version: ModelVersion, fresh: bool, duel: Duel) -> tuple[bool, str]:
        """A run contends once, so that a repeat never undoes a promotion, and again whenever the alias is vacant."""
        holder = lookup.holder(self.store, self.name, alias)
        holds = holder is not None and holder.version == version.version
        if not Measurement.read(run).eligible:
            return holds, run.data.tags.get("reason") or run.data.tags["accuracy"]
        if fresh or holder is None:
            return Contest(self.store, alias, version, run, duel).decide()
        return holds, ""

    def _corrects(self, version: ModelVersion) -> bool:
        """Whether the version shows the score of another run of this very set-up, as after a decoder was mended."""
        metric = self.result.metric
        shown, now = version.tags, fields.headline(self.result)
        if shown.get("data") != now["data"] or shown.get(metric) == now[metric]:
            return False
        others = records.of_setup(self.store, self.result, self.name)
        return any(f"{Measurement.read(run).score:.2f}" == shown.get(metric) for run in others)


def _sentence(claim: str, why: str) -> str:
    return f"{claim}: {why.rstrip('.')}." if why else f"{claim}."


def _was_refused(version: ModelVersion) -> bool:
    return version.tags.get("verdict") != "pass" or version.tags.get("accuracy") != "verified"
