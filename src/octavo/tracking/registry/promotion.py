"""Moving a model's aliases by hand."""

import logging

from mlflow.entities.model_registry import ModelVersion

from octavo.core.errors import OctavoError
from octavo.tracking.registry import history, lookup
from octavo.tracking.runs import fields, records
from octavo.tracking.store.client import Store, if_present
from octavo.tracking.store.names import CHAMPION, Reference, target_alias

log = logging.getLogger(__name__)


def promote(store: Store, reference: Reference, alias: str, who: str, why: str) -> history.Move | None:
    """None where the version holds the alias already, and that is on record."""
    version = lookup.version(store, reference)
    return _assign(store, alias, version, who, why, rollback=False)


def roll_back(store: Store, name: str, alias: str, who: str, why: str) -> history.Move | None:
    """Gives the alias back to its latest earlier holder that still exists."""
    lookup.model(store, name)
    holder = lookup.holder(store, name, alias)
    for number in history.predecessors(history.moves(store, name, alias), int(holder.version) if holder else None):
        if if_present(store.client.get_model_version, name, str(number)):
            version = lookup.version(store, Reference(name, version=number))
            return _assign(store, alias, version, who, why, rollback=True)
    raise OctavoError(
        f"{name} has no earlier {alias} to roll back to. Name a version: `octavo promote {name}/VERSION --why REASON`."
    )


def _assign(
    store: Store, alias: str, version: ModelVersion, who: str, why: str, *, rollback: bool
) -> history.Move | None:
    """A champion that a person chose is also their choice for its target, so it takes that alias too."""
    label, target = f"{version.name}/{version.version}", records.target_of_version(store, version)
    own = [target_alias(target)] if target else []
    if alias not in (CHAMPION, *own):
        raise OctavoError(f'--alias: {label} can be {" or ".join((CHAMPION, *own))}, and not "{alias}". Choose one.')
    due, previous = _is_due(store, alias, version)
    if not due:
        return None
    holder = lookup.holder(store, version.name, alias)

    with lookup.fetched(store, version):
        pass  # a champion that can't be pulled is an outage
    lookup.warn_of_verdict(version)
    before = records.target_of_version(store, holder) if holder else None
    if before and target and before != target:
        log.warning("%s is made for %s, and the last champion for %s. Tell those who pull it.", label, target, before)

    why = fields.clip(why)
    for other in set(own) - {alias}:
        due, replaced = _is_due(store, other, version)
        if due:
            history.move(store, other, version, replaced, target, who, why, rollback=rollback)
    return history.move(store, alias, version, previous, target, who, why, rollback=rollback)


def _is_due(store: Store, alias: str, version: ModelVersion) -> tuple[bool, int | None]:
    """Whether a move to the version is to be recorded, and from which. One that was made in MLflow's UI still is."""
    holder = lookup.holder(store, version.name, alias)
    if holder is None or holder.version != version.version:
        return True, int(holder.version) if holder else None
    recorded = next((move.version for move in reversed(history.moves(store, version.name, alias))), None)
    return recorded != int(version.version), recorded
