"""Moving a model's aliases by hand, with a record of who and why."""

from pathlib import Path

from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.root import nearest_root
from octavo.tracking.registry import history, lookup, promotion
from octavo.tracking.runs.origin import who
from octavo.tracking.store.client import locked, open_store
from octavo.tracking.store.location import locate
from octavo.tracking.store.names import CHAMPION, Reference


def promote(
    reference: str, why: str | None, *, rollback: bool = False, alias: str = CHAMPION, tracking_uri: str | None = None
) -> history.Move | None:
    """Makes NAME/version the champion, or rolls NAME back to its last one. None means that nothing had to move."""
    wanted = Reference.parse(reference)
    bare = wanted.alias is None and wanted.version is None
    if rollback and not bare:
        raise OctavoError(f"--rollback finds the version itself. Expected `octavo promote {wanted.name} --rollback`.")
    if bare and not rollback:
        raise OctavoError(f'expected a version, as in "{wanted.name}/3", or --rollback. `octavo compare` lists them.')
    why = (why or "").strip() or ("rolled back" if rollback else "")
    if not why:
        raise OctavoError('a promotion is recorded with its reason. Add --why "…".')

    person = who(nearest_root() or Path.cwd())
    with open_store(locate(tracking_uri)) as store, locked(store.location):
        if rollback:
            return promotion.roll_back(store, wanted.name, alias, person, why)
        return promotion.promote(store, wanted, alias, person, why)


def moves(reference: str, tracking_uri: str | None = None, alias: str = CHAMPION) -> list[history.Move]:
    """Every move of the model's alias, oldest first."""
    name = Reference.parse(reference).name
    with open_store(locate(tracking_uri)) as store:
        aliases, found = lookup.model(store, name).aliases, history.moves(store, name, alias)
    if not found and alias not in (CHAMPION, *aliases):
        raise OctavoError(f'--alias: {name} has no alias "{alias}"{did_you_mean(alias, aliases)}')
    return found
