"""Which store a command means."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import URL, make_url

from octavo.core.errors import OctavoError
from octavo.core.root import nearest_root
from octavo.sources.urls import redact

ARTIFACTS = "mlartifacts"
_DATABASES = ("postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Location:
    """`file` is set for SQLite. `artifacts` is where we keep files, unless a server decides that."""

    uri: str
    file: Path | None = None
    artifacts: Path | None = None

    def __str__(self) -> str:
        return str(self.file) if self.file else redact(self.uri)

    @property
    def address(self) -> str:
        """The URI without credentials."""
        return self.uri if self.file else redact(self.uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))


def locate(tracking_uri: str | None = None, root: Path | None = None) -> Location:
    """The given URI, else MLFLOW_TRACKING_URI, else mlflow.db in the project's root, or here outside a project."""
    root = (root or nearest_root() or Path.cwd()).resolve()
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return local(root / "mlflow.db")
    # A relative path in the environment must name one file, from every subfolder and queued experiment.
    base = Path.cwd() if tracking_uri else root
    if uri.startswith("sqlite:///"):
        return local(base / (make_url(uri).database or "mlflow.db"))
    if uri.endswith(".db") and "://" not in uri:
        return local(base / uri)
    if uri.lower().startswith("databricks"):
        raise OctavoError(
            "Databricks can't be Octavo's store, since its registry refuses the searches by tag that Octavo needs. "
            "Name an MLflow server or a database, or leave the URI unset to use the project's own store."
        )
    if uri.startswith("file:") or "://" not in uri:
        raise OctavoError(
            f'expected a tracking URI such as http://host:5000 or sqlite:///mlflow.db, and got "{redact(uri)}". '
            "MLflow no longer keeps runs in a plain folder; leave the URI unset to use the project's own store."
        )
    try:
        _ = urlsplit(uri).port
    except ValueError:  # whose own message may quote a part of the password
        raise OctavoError(
            f"can't read the host and port of the tracking URI {redact(uri)}. Correct them, and percent-encode any "
            '"/", "?" or "#" in a password.'
        ) from None
    return Location(uri, artifacts=root / ARTIFACTS if uri.startswith(_DATABASES) else None)


def local(file: Path) -> Location:
    file = file.resolve()
    return Location(URL.create("sqlite", database=file.as_posix()).render_as_string(), file, file.parent / ARTIFACTS)
