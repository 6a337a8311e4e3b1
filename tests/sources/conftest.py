import pytest

from octavo.sources import download
from tests.sources.server import serving


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    return tmp_path / "cache"


@pytest.fixture
def host():
    with serving() as server:
        yield server
