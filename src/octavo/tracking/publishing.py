"""From a result to a run, a version and perhaps the alias.

Every step looks first at what the store holds, so the same call finishes an interrupted attempt, and a repeat only
reads. The order is what keeps the store sound at any moment: files, then the run FINISHED, then the version, then the
alias, and last the run's `version` tag.
"""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from octavo.measure.result import Result
from octavo.tracking import champion, runs, versions
from octavo.tracking.faults import is_worth_retrying
from octavo.tracking.standing import STANDING_TAG, Standing
from octavo.tracking.store import Store

log = logging.getLogger(__name__)

_ATTEMPTS = 6


@dataclass(frozen=True)
class Published:
    """`champion` is the version that holds the alias now, and `note` says why this one does or doesn't."""

    name: str
    version: int
    run_id: str
    new_run: bool
    new_version: bool
    champion: int | None
    note: str


@dataclass
class Publisher:
    store: Store
    result: Result
    file: Path
    name: str
    artifacts: Sequence[Path]
    origin: Mapping[str, str]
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
        runs.end_abandoned(self.store)
        version = self._record()
        run = runs.keep_one(self.store, self.result, self.name, version.run_id)
        if run is None:
            raise MlflowException("the run was deleted while it was being written")
        versions.drop_spare_models(self.store, self._uploaded_for, version)

        number = str(version.version)
        fresh = run.data.tags.get(runs.VERSION_TAG) != number
        note = self._settle(run, version, fresh)
        if fresh:
            runs.conclude(self.store, run, number)
        holder = champion.current(self.store, self.name)
        holding = int(holder.version) if holder else None
        new_run, new_version = run.info.run_id in self._logged, int(number) in self._registered
        return Published(self.name, int(number), run.info.run_id, new_run, new_version, holding, note)

    def _record(self) -> ModelVersion:
        """Sees to it that a finished run and a version with its file exist."""
        store, result, name, sha256 = self.store, self.result, self.name, self.result.quantized.sha256
        version = versions.keep_one(store, name, sha256)
        run = next(iter(runs.find(store, result, name)), None) or runs.start(store, result, name, self.origin)
        if not runs.is_finished(run):
            self._logged.add(run.info.run_id)
        if version is not None:
            if versions.restore(store, version, self.file):
                log.warning("The file of %s version %s was missing or cut off, and is back.", name, version.version)
            if not runs.is_finished(run):
                known = versions.logged_model(store, version)
                runs.fill(store, run, result, name, self.artifacts, known.model_id if known else None)
            return version

        self._uploaded_for.add(run.info.run_id)
        model = versions.upload(store, run, result, name, self.file)
        if not runs.is_finished(run):
            runs.fill(store, run, result, name, self.artifacts, model.model_id)
        # Looking again after the slow part spares most duplicates, each of which would use up a number.
        if version := versions.keep_one(store, name, sha256):
            return version
        made = versions.register(store, run, result, name, model)
        self._registered.add(int(made.version))
        return versions.keep_one(store, name, sha256) or made

    def _settle(self, run: Run, version: ModelVersion, fresh: bool) -> str:
        """A run contends once, so that a repeat never undoes a promotion, and again whenever the alias is vacant."""
        store, standing = self.store, Standing.model_validate_json(run.data.tags[STANDING_TAG])
        holder = champion.current(store, self.name)
        holds = holder is not None and holder.version == version.version
        if not standing.eligible:
            wins, why = False, run.data.tags.get("reason") or run.data.tags["accuracy"]
        elif fresh or holder is None:
            wins, why = champion.contend(store, version, standing)
        else:
            wins, why = holds, ""
        # A later measurement speaks for the version only where it does the version more justice than the first.
        if not version.description or (fresh and (wins or (standing.eligible and _was_refused(version)))):
            versions.describe(store, version, self.result, self.file)

        why = f": {why.rstrip('.')}" if why else ""
        if holds and not standing.eligible:
            return f"It stays champion on its earlier measurement, but this one would not earn the alias{why}."
        return f"It is {'' if wins else 'not '}the champion{why}."


def _was_refused(version: ModelVersion) -> bool:
    return version.tags.get("verdict") != "pass" or version.tags.get("accuracy") != "verified"
