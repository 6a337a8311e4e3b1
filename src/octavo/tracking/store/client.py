"""An open MLflow store."""

import hashlib
import itertools
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.entities.paged_list import PagedList
from sqlalchemy import NullPool, create_engine

from octavo.core.cache import cache_dir
from octavo.core.errors import OctavoError
from octavo.core.locks import exclusive
from octavo.tracking.store import local, view
from octavo.tracking.store.faults import explained, is_absent
from octavo.tracking.store.location import Location
from octavo.tracking.store.names import FORMAT, FORMAT_TAG

log = logging.getLogger(__name__)
T = TypeVar("T")

PAGE = 1000  # the most that every search of MLflow's accepts


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    location: Location

    @cached_property
    def experiment(self) -> str:
        """The id of the experiment to write to, made at first use. After a deleted one, its name gets a number."""
        tags = {FORMAT_TAG: str(FORMAT), **view.experiment_tags()}
        base = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "octavo"
        names = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
        while True:
            name = next(names)
            found = self.client.get_experiment_by_name(name)
            if found is None:
                if name != base:
                    log.warning('The MLflow experiment "%s" was deleted, so new runs go to "%s".', base, name)
                return self._create_experiment(name, tags)
            if found.lifecycle_stage == "active":
                for key, value in tags.items():
                    if key not in found.tags or (found.tags[key] != value and view.is_ours(found.tags[key])):
                        self.client.set_experiment_tag(found.experiment_id, key, value)
                return str(found.experiment_id)

    def experiments(self, stage: int = ViewType.ACTIVE_ONLY) -> list[str]:
        """The ids of all experiments that Octavo has written to, whatever they are called now."""
        query = f"tags.`{FORMAT_TAG}` LIKE '%'"
        return [e.experiment_id for e in pages(self.client.search_experiments, view_type=stage, filter_string=query)]

    def runs(self, experiments: list[str], query: str, stage: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
        """Newest first."""
        if experiments:
            yield from pages(
                self.client.search_runs, experiment_ids=experiments, filter_string=query, run_view_type=stage
            )

    def files(self, uri: str) -> ArtifactRepository:
        return get_artifact_repository(uri, tracking_uri=self.location.uri)

    def _create_experiment(self, name: str, tags: dict[str, str]) -> str:
        folder = self.location.artifacts
        place = (folder / re.sub(r"\W", "-", name)).as_uri() if folder else None
        return str(self.client.create_experiment(name, place, tags))


@contextmanager
def open_store(location: Location, *, create: bool = False) -> Iterator[Store]:
    """Inside the block, every fault of the store becomes an OctavoError."""
    with explained(location):
        file = location.file
        if file and not local.exists(file):
            if not create:
                raise OctavoError(
                    f"there is no MLflow store at {location}. Run `dvc repro` or `octavo quantize --register NAME` "
                    "to make one, or name another with --tracking-uri or MLFLOW_TRACKING_URI."
                )
            with locked(location):
                if not local.exists(file):
                    local.create(file)
        client = _connect(location.uri)
        if file:
            local.follow_move(file)
        yield Store(client, location)


@contextmanager
def locked(location: Location) -> Iterator[None]:
    """One writer at a time from this machine. Writers elsewhere are reconciled by reading back."""
    if location.file:
        path = location.file.with_name(f"{location.file.name}.lock")
    else:
        path = cache_dir() / "locks" / hashlib.sha256(str(location).encode()).hexdigest()[:16]
    with ExitStack() as stack:
        with explained(location):
            stack.enter_context(exclusive(path, f"Waiting for another Octavo process to finish with {location}."))
        yield


def _connect(uri: str) -> MlflowClient:
    """MLflow makes its tables on connecting, and two machines that do so at once break each other's."""
    if not uri.startswith("postgresql"):
        return MlflowClient(uri)
    with create_engine(uri, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        # Polled, since a migration that builds an index waits for every statement that is under way.
        while not connection.exec_driver_sql("SELECT pg_try_advisory_lock(hashtext('octavo'))").scalar():
            time.sleep(0.2)
        return MlflowClient(uri)


def pages(search: Callable[..., PagedList[T]], **query: Any) -> Iterator[T]:
    """All that a search finds. Left to itself, each of MLflow's stops at its first page."""
    token = None
    while True:
        page = search(**query, max_results=PAGE, page_token=token)
        yield from page
        if not (token := page.token):
            return


def if_present(get: Callable[..., T], *key: str) -> T | None:
    try:
        return get(*key)
    except MlflowException as error:
        if is_absent(error):
            return None
        raise
