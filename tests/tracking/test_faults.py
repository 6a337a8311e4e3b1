import errno
import socket

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from octavo.core.errors import OctavoError
from octavo.tracking.registry.pull import pull
from octavo.tracking.store import local
from octavo.tracking.store.location import locate
from tests.tracking.builders import all_runs, assert_published_once, assert_sound, octavo, publishers, put, state
from tests.tracking.publisher import second
from tests.tracking.services import HOST, relay


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    root = tmp_path_factory.mktemp("undisturbed")
    put(root)
    return state(locate(root=root).uri)


def test_a_kill_before_any_write_is_mended_by_a_rerun_with_new_timings(root, uri, tmp_path, empty_store, undisturbed):
    """The store ends as if only one of the two attempts had been made, never with a mix of them."""
    put(root, speedup=2.4)
    as_the_rerun, ends = state(uri), []
    publishers("killed", tmp_path, empty_store.parent)
    roots = sorted(tmp_path.glob("killed-*"))
    assert len(roots) >= 15
    left_running = 0
    for root in roots:
        uri = locate(root=root).uri
        client = MlflowClient(uri)
        assert_sound(uri, "net", root)
        left_running += any(run.info.status == "RUNNING" for run in all_runs(client))
        put(root, speedup=2.4)
        ends.append([as_the_rerun, undisturbed].index(state(uri)))
        assert len(all_runs(client, ViewType.ALL)) == 1
    assert left_running == 1  # only between the run's first two writes
    assert ends == sorted(ends) and set(ends) == {0, 1}  # the first attempt's timings stay once its run is whole


def test_a_kill_before_any_write_of_a_contest_is_mended_too(root, uri, tmp_path):
    put(root)
    publishers("killed", tmp_path, root)
    assert second(root).champion == 2
    whole, roots = state(uri), sorted(tmp_path.glob("killed-*"))
    assert len(roots) >= 25
    for killed in roots:
        assert pull("net", "out.onnx", locate(root=killed).uri).version in (1, 2)
        second(killed)
        assert state(locate(root=killed).uri) == whole, killed.name


def test_a_move_that_was_written_down_is_made_whatever_the_rerun_times(root, monkeypatch):
    put(root)
    set_alias = MlflowClient.set_registered_model_alias

    def but_not_champion(client, name, alias, version):
        (interrupt if alias == "champion" else set_alias)(client, name, alias, version)

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_registered_model_alias", but_not_champion)
        with pytest.raises(KeyboardInterrupt):
            second(root)
    assert second(root, speedup=2).champion == 2


def test_a_rerun_that_passes_replaces_the_verdict_of_an_interrupted_run(root, uri, monkeypatch, undisturbed):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_tag", interrupt)  # after `result.json`, and before the run counts as whole
        with pytest.raises(KeyboardInterrupt):
            put(root, status="fail", speedup=0.9)
    put(root)
    assert state(uri) == undisturbed


def test_a_run_left_running_is_ended_by_any_later_publish(root, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_terminated", interrupt)
        with pytest.raises(KeyboardInterrupt):
            put(root, 0)
    assert [run.info.status for run in all_runs(client)] == ["RUNNING"]
    put(root, 1)
    assert sorted(run.info.status for run in all_runs(client)) == ["FAILED", "FINISHED"]


def test_a_store_whose_making_is_cut_short_is_made_again(tmp_path, monkeypatch, undisturbed):
    with monkeypatch.context() as patch:
        patch.setattr("alembic.command.upgrade", interrupt)  # after the first tables, before the migrations
        with pytest.raises(KeyboardInterrupt):
            put(tmp_path)
    assert not local.exists(tmp_path / "mlflow.db")
    put(tmp_path)
    assert state(locate(root=tmp_path).uri) == undisturbed


def test_a_full_disk_is_named_and_a_rerun_ends_as_usual(root, client, uri, monkeypatch, undisturbed):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(LocalArtifactRepository, "log_artifact", full)
        with pytest.raises(OctavoError, match=r"No space left.*again"):
            put(root)
    assert ([run.info.status for run in all_runs(client)], client.search_model_versions()) == (["FAILED"], [])
    put(root)
    assert state(uri) == undisturbed


def test_four_publishers_make_one_sqlite_store_and_one_version_a_file(tmp_path):
    publishers("together", tmp_path / "net")
    assert_published_once(locate(root=tmp_path / "net").uri, tmp_path / "net")


def test_a_server_that_is_down_gets_one_message_without_the_password(tmp_path):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"{HOST}:{closed.getsockname()[1]}"
        done = octavo(
            "pull", "net", "-o", "x", "--tracking-uri", f"http://ann:hunter2@{address}", cwd=tmp_path, status=2
        )
    assert done.stderr.startswith(f"Error: could not reach the MLflow store at http://{address}")
    assert (done.stderr.count("\n"), done.stdout) == (1, "")
    assert "hunter2" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, b"You are not authenticated."), "refused the credentials"),
        ((403, b"Permission denied"), "refused the credentials"),
        ((200, b"<html>Sign in</html>"), "is not an MLflow server"),
        ((404, b"<html>Not found</html>"), "is not an MLflow server"),
        ((503, b"Down for maintenance"), "could not reach"),
    ],
)
def test_a_server_that_refuses_is_explained_without_the_password(root, answer, message, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with relay(None, lambda *_: answer) as uri, pytest.raises(OctavoError, match=message) as caught:
        put(root, uri=uri.replace("://", "://ann:hunter2@"))
    assert "hunter2" not in str(caught.value)


def test_a_password_that_breaks_the_uri_is_not_echoed(root):
    with pytest.raises(OctavoError, match="percent-encode") as caught:
        locate(f"http://ann:hunter2/x@{HOST}:9")
    assert "hunter2" not in str(caught.value)
