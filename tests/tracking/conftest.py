import shutil

import pytest
from mlflow import MlflowClient

from octavo.tracking.store import local
from octavo.tracking.store.location import locate


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Made once, since MLflow's migrations take seconds."""
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    local.create(file)
    return file


@pytest.fixture
def root(tmp_path, empty_store, monkeypatch):
    """The current folder, with an empty store."""
    folder = tmp_path / "my project é"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def uri(root):
    return locate(root=root).uri


@pytest.fixture
def client(uri):
    return MlflowClient(uri)
