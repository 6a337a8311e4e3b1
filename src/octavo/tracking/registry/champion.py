"""Applying the champion rule to a model's aliases, in a store that others write to as well."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from octavo.measure.champion import Incomparable
from octavo.tracking.registry import history, lookup, versions
from octavo.tracking.registry.device_fit import misfit
from octavo.tracking.registry.duel import Duel
from octavo.tracking.registry.rule import beats, comparable
from octavo.tracking.runs import identity, records
from octavo.tracking.runs.measurement import Measurement
from octavo.tracking.store.client import Store, if_present
from octavo.tracking.store.names import CHAMPION, SHA256_TAG


@dataclass(frozen=True)
class Contest:
    """One eligible run's claim, for its version, to one alias."""

    store: Store
    alias: str
    version: ModelVersion
    run: Run
    duel: Duel

    @property
    def measurement(self) -> Measurement:
        return Measurement.read(self.run)

    def decide(self) -> tuple[bool, str]:
        """Gives the alias to the version if the rule says so. Returns whether it holds it now, and why."""
        # The holder that is read next reflects these moves. A pending one may still land, before or after our own.
        seen = [move for move in self._moves() if not move.pending]
        holder = lookup.holder(self.store, self.version.name, self.alias)
        if holder is None and self.alias != CHAMPION and (heir := self._best_so_far()):
            self._take(*heir, None, "it was the best file of its target before the alias existed", seen)
            return self.decide()
        if holder is not None and holder.version == self.version.version:
            # An attempt that stopped right after it set the alias has left its move pending.
            last = next(reversed(self._moves()), None)
            if last and last.pending and (last.version, last.who) == (int(holder.version), history.RULE):
                self._take(self.version, self.measurement, last.previous, last.why, seen)
            return True, "it was champion already"
        wins, why = self._judge(holder, seen)
        if not wins:
            return False, why
        best = self._take(self.version, self.measurement, int(holder.version) if holder else None, why, seen)
        if best.version != self.version.version:
            return False, f"version {best.version}, published at the same moment, is better"
        return True, why

    def _take(
        self, best: ModelVersion, held: Measurement, previous: int | None, why: str, seen: Sequence[history.Move]
    ) -> ModelVersion:
        """Gives the alias to a version, and returns the one that ends up with it.

        MLflow can't set an alias on a condition, so this may overwrite the choice of a publisher on another machine.
        Each writes its move down before it makes it, which lets the last one put the best version back.
        """
        known = {*seen, self._move(best, previous, why)}
        while not known.issuperset(moves := self._moves()):
            for move in [move for move in moves if move not in known]:
                known.add(move)
                rival = if_present(self.store.client.get_model_version, self.version.name, str(move.version))
                theirs = comparable(records.measurements(self.store, rival), held) if rival else None
                if not (rival and theirs and theirs.eligible):
                    continue
                if beats(theirs, held, "")[0]:
                    (best, held), (rival, theirs) = (rival, theirs), (best, held)
                elif move != moves[-1]:  # The history must end on the winner, or it would look promoted by hand.
                    continue
                wins, predicate = beats(held, theirs, f"version {rival.version}")
                if wins:
                    known.add(self._move(best, int(rival.version), f"version {best.version} {predicate}"))
        return best

    def _judge(self, holder: ModelVersion | None, seen: Sequence[history.Move]) -> tuple[bool, str]:
        target = self.measurement.target
        if move := self._interrupted_move(holder):
            return True, move.why
        if holder is None:
            # Those who pull the alias rely on its target, also after its last holder was deleted.
            last = next((move.target for move in reversed(self._moves())), None)
            if last not in (None, target):
                return self._refuse(f"the last champion was made for {last}, and this file is for {target}")
            return True, "there was no champion"

        known, rival = records.measurements(self.store, holder), f"version {holder.version}"
        if not any(each.gated for each in known):
            return self._refuse(f"{rival} has no scores in this store, so the two can't be compared")
        if known[0].target != target:
            return self._refuse(f"{rival} was made for {known[0].target}, and this file is for {target}")
        unfit = misfit(records.of_version(self.store, holder), self.duel.result)
        if unfit and not self._was_promoted(holder, seen):  # a person may know better
            return True, f"{rival} {unfit}, and version {self.version.version} is not"
        try:
            wins, predicate = self.duel.against(holder)
        except Incomparable as error:
            return self._refuse(f"{rival} {error}, so the two can't be compared")
        why = f"version {self.version.version} {predicate}"
        if wins and self._was_promoted(holder, seen) and (cause := self._why_not_new(holder)):
            return self._refuse(f"{why}, but {rival} was promoted by hand, and {cause}")
        return wins, why

    def _interrupted_move(self, holder: ModelVersion | None) -> history.Move | None:
        """A move to this version that was written down and not made. The cards tell of it, so a rerun makes it."""
        if self.run.info.run_id != self.version.run_id or records.VERSION_TAG in self.run.data.tags:
            return None
        ours = (history.RULE, int(self.version.version), int(holder.version) if holder else None)
        return next((move for move in self._moves()[-1:] if (move.who, move.version, move.previous) == ours), None)

    def _was_promoted(self, holder: ModelVersion, seen: Sequence[history.Move]) -> bool:
        """The holder comes from the last of the `seen` moves or from a newer one, or else from MLflow's UI."""
        causes = [move for move in self._moves() if move not in seen[:-1] and move.version == int(holder.version)]
        return not causes or causes[-1].who != history.RULE

    def _why_not_new(self, holder: ModelVersion) -> str | None:
        """Why this run can't overrule a person's choice. Only a file that the user has newly made can."""
        tags, own = self.run.data.tags, self.run.info.run_id
        earlier = [run for run in records.published(self.store, self.version.name) if run.info.run_id != own]
        if any(run.data.tags[SHA256_TAG] == tags[SHA256_TAG] and Measurement.read(run).eligible for run in earlier):
            return "this file is not new"
        last = next((run for run in earlier if run.data.tags.get("recipe") == tags.get("recipe")), None)
        if last is None or last.data.tags.get(identity.BUILD_TAG) == identity.build():
            return None
        # An earlier release recorded no source, but measuring the holder again has shown that of its float file.
        before = Measurement.read(last)
        alike = (each for each in records.measurements(self.store, holder) if each.float_sha256 == before.float_sha256)
        sources = {each.source_sha256 for each in (before, *alike)} - {None}
        retrained = sources and self.measurement.source_sha256 not in sources
        return None if retrained else "this is an earlier recipe, made again after an upgrade"

    def _best_so_far(self) -> tuple[ModelVersion, Measurement] | None:
        """Who gets a target's vacant alias, as in a store from before such aliases: the champion, or else the best."""
        store, name = self.store, self.version.name
        champion = lookup.holder(store, name, CHAMPION)
        known = records.measurements(store, champion) if champion else []
        if champion and known and known[0].target == self.measurement.target:
            return champion, comparable(known, self.measurement) or known[0]
        best: tuple[ModelVersion, Measurement] | None = None
        judged = {self.run.data.tags[SHA256_TAG]}
        for run in records.published(store, name):
            sha256, measurement = run.data.tags[SHA256_TAG], Measurement.read(run)
            if sha256 in judged or not comparable([measurement], self.measurement):
                continue
            judged.add(sha256)  # Only a file's newest measurement counts.
            leads = measurement.eligible and (best is None or beats(measurement, best[1], "")[0])
            if leads and (version := versions.keep_one(store, name, sha256)):
                best = version, measurement
        return best

    def _moves(self) -> list[history.Move]:
        return history.moves(self.store, self.version.name, self.alias)

    def _move(self, version: ModelVersion, previous: int | None, why: str) -> history.Move:
        return history.move(self.store, self.alias, version, previous, self.measurement.target, history.RULE, why)

    def _refuse(self, cause: str) -> tuple[bool, str]:
        reference = shlex.quote(f"{self.version.name}/{self.version.version}")
        option = "" if self.alias == CHAMPION else f" --alias {self.alias}"
        return False, f'{cause}. To move the alias, run `octavo promote {reference}{option} --why "..."`'
