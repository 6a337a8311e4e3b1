"""Which sources can be had right now."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path

from octavo.sources import mirror
from octavo.sources.catalog import CATALOG
from octavo.sources.fetch import cached
from octavo.sources.hub import Repository
from octavo.sources.kinds import kind
from octavo.sources.urls import redact

SECONDS = 2.0


def unreachable(sources: Iterable[str]) -> dict[str, str]:
    """The true cause for each remote source that is neither cached nor answering. Asks all at once, without retries."""
    causes: dict[str, str] = {}
    urls: dict[str, str] = {}
    for source in sources:
        if kind(source) == "hub" and not (repository := Repository.parse(source)).is_cached():
            from huggingface_hub import constants

            if constants.HF_HUB_OFFLINE:
                causes[source] = "HF_HUB_OFFLINE is set, and the model is not in the hub's cache"
            else:
                urls[source] = repository.url()
        elif kind(source) in ("url", "catalog"):
            place = mirror.locate(CATALOG[source].url if source in CATALOG else source)
            if isinstance(place, Path):
                causes |= {} if place.exists() else {source: f"{place} does not exist"}
            elif not cached(place).exists():
                urls[source] = place
    return causes | _ask(urls) if urls else causes


def _ask(urls: dict[str, str]) -> dict[str, str]:
    from octavo.sources.download import cause, get

    causes = {source: f"{redact(url)}: no answer within {SECONDS:.0f} s" for source, url in urls.items()}

    def ask(source: str, url: str) -> None:
        try:
            with get(url, SECONDS) as response:
                if "text/html" in response.headers.get("Content-Type", ""):
                    causes[source] = f"{redact(url)}: an HTML page came instead, as from a proxy that blocks the host"
                else:
                    del causes[source]
        except (OSError, ValueError) as error:
            causes[source] = f"{redact(url)}: {cause(error)}"

    # Daemons, since a name look-up ignores the time limit and must not hold up the exit.
    threads = [threading.Thread(target=ask, args=item, daemon=True) for item in urls.items()]
    deadline = time.monotonic() + SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return dict(causes)
