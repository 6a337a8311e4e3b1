"""`octavo compare`, `promote` and `ui`: what the commands on an MLflow store do."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.root import nearest_root
from octavo.tracking.registry import history, lookup, promotion
from octavo.tracking.runs.comparison import Row, rows
from octavo.tracking.runs.origin import who
from octavo.tracking.store import view
from octavo.tracking.store.client import locked, open_store
from octavo.tracking.store.location import locate
from octavo.tracking.store.names import CHAMPION, Reference
from octavo.tracking.ui import server

log = logging.getLogger(__name__)


def compare(selectors: Sequence[str] = (), limit: int | None = None, tracking_uri: str | None = None) -> list[Row]:
    """A selector is a model, NAME/version, NAME@alias, a DVC experiment, a run's name or the start of its id."""
    with open_store(locate(tracking_uri)) as store:
        shown, total = rows(store, selectors, limit)
    if total > len(shown):
        log.info("These are the newest %d of %d runs; --limit shows more.", len(shown), total)
    return shown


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


def ui(port: int, ready: Callable[[str], None], tracking_uri: str | None = None) -> None:
    """Calls `ready` with the address of the runs' page. Unless a server is there already, serves until interrupted."""
    location = locate(tracking_uri)
    if not location.is_server:
        server.check_port(port)
    with open_store(location) as store:
        page = next(map(view.shared_page if location.is_server else view.WELCOME.format, store.experiments()), "/")
    if location.is_server:
        ready(f"{str(location).rstrip('/')}{page}")
        return
    with server.serve(location, port) as process:
        ready(f"http://{server.HOST}:{port}{page}")
        if process.wait() > 0:
            raise OctavoError("MLflow's server stopped. Its messages are above, and `octavo doctor` checks the store.")
