"""What a SQLite store needs that MLflow's client doesn't do: safe creation, and following a move."""

import logging
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow import MlflowClient

from octavo.core.files import atomic, clear_drafts
from octavo.tracking.store.location import ARTIFACTS, local
from octavo.tracking.store.names import FORMAT_TAG

log = logging.getLogger(__name__)

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def exists(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def create(file: Path) -> None:
    """Builds the tables elsewhere: MLflow's migrations, cut short, leave a store that no later run can open."""
    clear_drafts(file)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        fresh = Path(folder) / file.name
        MlflowClient(local(fresh).uri).search_experiments()
        with atomic(file) as draft:
            shutil.copyfile(fresh, draft)


def follow_move(file: Path) -> None:
    """Points the store's absolute artifact paths at the folder beside it, after the project was moved or copied."""
    folder = file.parent / ARTIFACTS
    here = f"{folder.as_uri()}/"
    for old in _artifact_roots(file) - {here}:
        old_folder = Path(url2pathname(urlsplit(old).path))
        if not folder.is_dir() and old_folder.is_dir():
            continue  # The database alone was copied, so its files are still where it says.
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"here": here, "old": old},
                )
            before = local(old_folder.parent / file.name)
            database.execute(  # Each model card's program names the store.
                "UPDATE model_versions SET description = replace(description, ?, ?)",
                (repr(before.address), repr(local(file).address)),
            )
        log.info("The project has moved, so its MLflow store now points at %s.", folder)


def _artifact_roots(file: Path) -> set[str]:
    with closing(sqlite3.connect(file, timeout=60)) as database:
        rows = database.execute(
            "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            (FORMAT_TAG,),
        ).fetchall()
    parents = {f"{location.rpartition('/')[0]}/" for (location,) in rows}
    return {parent for parent in parents if parent.startswith("file:") and parent.endswith(f"/{ARTIFACTS}/")}
