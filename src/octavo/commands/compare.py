"""Runs side by side, with only the parameters that differ."""

import logging
from collections.abc import Sequence

from octavo.tracking.runs.comparison import Row, rows
from octavo.tracking.store.client import open_store
from octavo.tracking.store.location import locate

log = logging.getLogger(__name__)


def compare(selectors: Sequence[str] = (), limit: int | None = None, tracking_uri: str | None = None) -> list[Row]:
    """A selector is a model, NAME/version, NAME@alias, a DVC experiment, a run's name or the start of its id."""
    with open_store(locate(tracking_uri)) as store:
        shown, total = rows(store, selectors, limit)
    if total > len(shown):
        log.info("These are the newest %d of %d runs; --limit shows more.", len(shown), total)
    return shown
