"""Logging a result to MLflow and registering its file."""

import logging
from collections.abc import Sequence
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.core.root import nearest_root
from octavo.measure.champion import Remeasurer
from octavo.measure.race import Race, Row
from octavo.measure.result import Result
from octavo.quantizer.model_file import ModelFile
from octavo.tracking.registry.publishing import Published, Publisher
from octavo.tracking.runs import race as race_runs
from octavo.tracking.runs.origin import origin
from octavo.tracking.store.client import locked, open_store
from octavo.tracking.store.location import locate
from octavo.tracking.store.names import check_name

log = logging.getLogger(__name__)


def check_store(root: Path | None = None) -> None:
    """Raises if the store can't be used, so that no long work is lost for that."""
    location = locate(root=root or nearest_root() or Path.cwd())
    if location.file is None or location.file.exists():
        with locked(location), open_store(location, create=True) as store:
            store.experiments()


def publish(
    result: Result,
    model: ModelFile,
    name: str,
    artifacts: Sequence[Path] = (),
    root: Path | None = None,
    *,
    tracking_uri: str | None = None,
    remeasurer: Remeasurer | None = None,
) -> Published:
    """Gives the result one run and its file one version, however often and from wherever it is called.

    The `remeasurer` measures a champion's file beside this one. Without it, only scores that the store holds decide.
    """
    check_name(name)
    if missing := [path for path in (model.path, *artifacts) if not path.exists()]:
        raise OctavoError(f"can't publish {name}: {missing[0]} is missing. Run `dvc repro` to make it again.")
    if model.sha256 != result.quantized.sha256:
        raise OctavoError(f"can't publish {name}: {model.path} is not the file that was measured. Run `dvc repro`.")

    root = root or nearest_root() or Path.cwd()
    location = locate(tracking_uri, root)
    with locked(location), open_store(location, create=True) as store:
        published = Publisher(store, result, model, name, artifacts, origin(root), remeasurer).publish()
    if published.new_version:
        done = "Registered {name} as version {version}."
    elif published.new_run:
        done = "Logged a new run of {name} version {version}."
    else:
        done = "{name} version {version} is registered already."
    log.info("%s %s", done.format(name=name, version=published.version), published.note)
    return published


def publish_race(race: Race, name: str, published: tuple[Row, str] | None) -> None:
    """Gives each row a run. `published` is the row that has one already, and that run's id."""
    root = nearest_root() or Path.cwd()
    location = locate(root=root)
    with locked(location), open_store(location, create=True) as store:
        race_runs.log(store, race, name, published, origin(root))
    log.info("Logged the %d entries as runs of %s.", len(race.rows), name)
