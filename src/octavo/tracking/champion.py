"""Who holds the `champion` alias: the rule, and applying it in a store that others write to as well."""

import math
import shlex

from mlflow.entities import ViewType
from mlflow.entities.model_registry import ModelVersion

from octavo.tracking import history
from octavo.tracking.names import CHAMPION, SHA256_TAG, check_format
from octavo.tracking.standing import STANDING_TAG, Standing
from octavo.tracking.store import Store, if_present


def beats(challenger: Standing, holder: Standing) -> tuple[bool, str]:
    """Whether the challenger takes the alias from one measured on the same data and CPU class, and why."""
    same_float = challenger.float_sha256 == holder.float_sha256
    # Against one float model, the images' own difficulty cancels out, so the paired margins apply.
    margins = [s.change_margin if same_float else s.margin for s in (challenger, holder)]
    lead = (challenger.score - holder.score) * (1 if challenger.higher_is_better else -1)
    scores = f"{challenger.metric} {challenger.score:.2f} against {holder.score:.2f}"
    if abs(lead) > math.hypot(*margins):
        return lead > 0, f"it scores {'better' if lead > 0 else 'worse'} ({scores})"

    # A speed-up is timed beside the float model, so it holds across hours and machines where milliseconds don't.
    if same_float and challenger.timing == holder.timing:
        faster = challenger.speedup > holder.speedup
        speeds = f"{challenger.speedup:.2f}× float against {holder.speedup:.2f}×"
    else:
        faster = challenger.image_ms < holder.image_ms
        speeds = f"{challenger.image_ms:.3g} ms an image against {holder.image_ms:.3g}"
    return faster, f"the scores can't be told apart ({scores}), and it is {'' if faster else 'no '}faster ({speeds})"


def current(store: Store, name: str) -> ModelVersion | None:
    return if_present(store.client.get_model_version_by_alias, name, CHAMPION)


def contend(store: Store, version: ModelVersion, standing: Standing) -> tuple[bool, str]:
    """Gives the alias to an eligible version if the rule says so. Returns whether it holds it now, and why."""
    name = version.name
    seen = set(history.moves(store, name))
    holder = current(store, name)
    if holder is not None and holder.version == version.version:
        return True, "it was champion already"
    wins, why = _judge(store, version, standing, holder)
    if not wins:
        return False, why
    seen.add(history.move(store, version, holder, history.RULE, why))

    # MLflow can't set an alias on a condition, so we may have overwritten the choice of a publisher on another
    # machine. Each writes its move down before it makes it, which lets the last one put the best version back.
    best, held = version, standing
    while unseen := [move for move in history.moves(store, name) if move not in seen]:
        seen.update(unseen)
        for move in unseen:
            rival = if_present(store.client.get_model_version, name, str(move.version))
            theirs = _comparable(standings(store, rival), standing) if rival else None
            if rival and theirs and theirs.eligible and (outcome := beats(theirs, held))[0]:
                seen.add(history.move(store, rival, best, history.RULE, outcome[1]))
                best, held, why = rival, theirs, f"version {rival.version}, published at the same moment, is better"
    return best is version, why


def standings(store: Store, version: ModelVersion) -> list[Standing]:
    """Every measurement of the version's file, newest first. Deleting a run doesn't make its figures untrue."""
    check_format(version.tags, f"{version.name} version {version.version}")
    digest = version.tags.get(SHA256_TAG, "")
    if not digest.isalnum():
        return []
    runs = list(store.runs(store.experiments(ViewType.ALL), f"tags.{SHA256_TAG} = '{digest}'", ViewType.ALL))
    for run in runs:
        check_format(run.data.tags, f'the run "{run.info.run_name}"')
    return [Standing.model_validate_json(run.data.tags[STANDING_TAG]) for run in runs if STANDING_TAG in run.data.tags]


def _judge(store: Store, version: ModelVersion, challenger: Standing, holder: ModelVersion | None) -> tuple[bool, str]:
    if holder is None:
        return True, "there was no champion"
    known = standings(store, holder)
    if same := _comparable(known, challenger):
        return beats(challenger, same)
    if known and not any(standing.verified for standing in known):
        return True, f"version {holder.version} was never scored on real images"
    if not known:
        cause = "has no scores in this store"
    elif any(standing.data == challenger.data for standing in known):
        cause = "was measured on another class of CPU or by another metric"
    else:
        cause = "was measured on other data"
    command = f'octavo promote {shlex.quote(f"{version.name}/{version.version}")} --why "..."'
    return False, f"version {holder.version} {cause}, so the two can't be compared. To move the alias, run `{command}`"


def _comparable(known: list[Standing], other: Standing) -> Standing | None:
    basis = (other.data, other.cpu_class, other.metric)
    return next((s for s in known if (s.data, s.cpu_class, s.metric) == basis), None)
