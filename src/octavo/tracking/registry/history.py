"""Every move of a model's aliases, kept as tags of the registered model."""

from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel, ConfigDict

from octavo.tracking.registry import notes
from octavo.tracking.runs.fields import LONGEST, clip
from octavo.tracking.store.client import Store
from octavo.tracking.store.names import CHAMPION

RULE = "the champion rule"
_HIDDEN = "mlflow.octavo."  # MLflow's UI shows no tag that starts with "mlflow.". The first release had no prefix.


class Move(BaseModel):
    """`target` is what the version was made for, where that is known. It is `pending` until the alias is set."""

    model_config = ConfigDict(frozen=True)

    version: int
    previous: int | None
    who: str
    why: str
    when: datetime
    rollback: bool = False
    target: str | None = None
    pending: bool = False


def moves(store: Store, name: str, alias: str) -> list[Move]:
    """Oldest first."""
    return list(_by_key(store, name, alias).values())


def move(
    store: Store,
    alias: str,
    version: ModelVersion,
    previous: int | None,
    target: str | None,
    who: str,
    why: str,
    *,
    rollback: bool = False,
) -> Move:
    """Writes the move down as pending, makes it, and then marks it as made."""
    name, number = version.name, str(version.version)
    now = datetime.now(UTC)
    made = Move(version=int(number), previous=previous, who=who, why=why, when=now, rollback=rollback, target=target)
    while len(made.model_dump_json()) > LONGEST:  # Cutting the JSON itself would leave it unreadable.
        made = made.model_copy(update={"who": clip(who, 200), "why": clip(made.why, len(made.why) * 9 // 10)})
    recorded = _by_key(store, name, alias)
    earlier = list(recorded.values())
    if earlier and earlier[-1].model_copy(update={"when": now, "pending": False}) == made:
        key = list(recorded)[-1]  # An interrupted attempt wrote it down already.
    else:
        # The count orders moves whatever the machines' clocks say, and the version keeps simultaneous ones apart.
        key = f"{alias}.{len(earlier) + 1:06}.v{number}"
    pending = made.model_copy(update={"pending": True})
    store.client.set_registered_model_tag(name, _HIDDEN + key, pending.model_dump_json())
    if who != RULE:
        store.client.set_model_version_tag(name, number, "promoted_by", made.who)
        store.client.set_model_version_tag(name, number, "promoted_why", made.why)
    if alias == CHAMPION:  # ahead of the alias, since an attempt that stops before that is made again
        # The two differ where someone has moved the alias in MLflow's UI.
        _announce(store, name, made, {previous, *(each.version for each in earlier[-1:])})
    store.client.set_registered_model_alias(name, alias, number)
    store.client.set_registered_model_tag(name, _HIDDEN + key, made.model_dump_json())
    return made


def predecessors(history: list[Move], holder: int | None) -> list[int]:
    """The earlier champions, latest first. A rollback undoes a move, so the next one goes further back."""
    line: list[int] = []
    for made in history:
        if made.rollback and made.version in line:
            del line[len(line) - line[::-1].index(made.version) :]
            continue
        # `previous` is news where someone moved the alias in MLflow's UI.
        for version in (made.previous, made.version):
            if version is not None and line[-1:] != [version]:
                line.append(version)
    return [version for version in reversed(line) if version != holder]


def _announce(store: Store, name: str, made: Move, replaced: set[int | None]) -> None:
    """Writes the move on the pages of the model, of its new champion, and of the versions that it replaces."""
    day, why = notes.day(made.when), made.why.rstrip(".")
    cause = why if made.who == RULE else f'{made.who} chose version {made.version}, saying "{why}"'
    notes.on_version(store, name, made.version, f"It became the champion on {day}: {cause}.")
    for version in replaced - {made.version}:
        if version is not None:
            text = f"It was the champion before version {made.version} took over on {day}: {cause}."
            notes.on_version(store, name, version, text)
    target = f" It is made for the target {made.target}." if made.target else ""
    notes.on_model(store, name, f"Version {made.version} became the champion on {day}.{target}")
    # MLflow's list of models shows the newest version, cuts off the aliases' versions, and has room for a short tag.
    store.client.set_registered_model_tag(name, "ship", f"v{made.version}, on {day}")


def _by_key(store: Store, name: str, alias: str) -> dict[str, Move]:
    tags = {key.removeprefix(_HIDDEN): value for key, value in store.client.get_registered_model(name).tags.items()}
    return {key: Move.model_validate_json(tags[key]) for key in sorted(tags) if _is_move(key, alias)}


def _is_move(key: str, alias: str) -> bool:
    return key.startswith(f"{alias}.") and key.removeprefix(f"{alias}.")[:6].isdecimal()
