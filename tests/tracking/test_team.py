"""An MLflow server on PostgreSQL with its artifacts in S3, and a DVC remote in S3."""

import itertools
import os
import signal
from contextlib import ExitStack

import pytest
from mlflow import MlflowClient

from octavo.commands.store import compare, promote
from octavo.core.errors import OctavoError
from octavo.core.files import sha256
from octavo.tracking.registry.pull import pull
from tests.pipeline.projects import Project
from tests.tracking import services
from tests.tracking.builders import all_runs, assert_published_once, assert_sound, octavo, publishers, put, state


class Team:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.aws = stack.enter_context(services.s3(folder))
        self.new_database = stack.enter_context(services.postgres(folder))
        self.database = self.new_database("mlflow")
        (self.port,) = services.free_ports()
        self.uri = f"http://{services.HOST}:{self.port}"
        self.start()

    def start(self):
        flags = ("--artifacts-destination", "s3://team/proxied")
        server = services.mlflow_server(self.folder, self.port, self.database, *flags, env=self.aws)
        self.server = self.stack.enter_context(server)

    def keys(self, prefix):
        import boto3

        key, secret = self.aws["AWS_ACCESS_KEY_ID"], self.aws["AWS_SECRET_ACCESS_KEY"]
        endpoint = self.aws["AWS_ENDPOINT_URL"]
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
        )
        return [entry["Key"] for entry in client.list_objects_v2(Bucket="team", Prefix=prefix).get("Contents", [])]


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with ExitStack() as stack:
        yield Team(tmp_path_factory.mktemp("team"), stack)


@pytest.fixture(scope="module")
def undisturbed(team):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVO_CACHE", str(team.folder / "cache"))
        put(team.folder, name="calm", uri=team.uri)
    return state(team.uri, "calm")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))


def test_through_the_proxy_a_clean_process_pulls_with_no_key_to_s3(team, tmp_path):
    assert [put(tmp_path, seed, "proxied", team.uri, top1=80 + seed).champion for seed in (0, 1, 1)] == [1, 2, 2]
    assert sum(key.endswith("/model.onnx") for key in team.keys("proxied/")) >= 2
    octavo("pull", "proxied", "-o", "out.onnx", env={"MLFLOW_TRACKING_URI": team.uri})
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "files/model-1.onnx").read_bytes()
    assert promote("proxied", None, rollback=True, tracking_uri=team.uri).version == 1
    assert [row.champion for row in compare(["proxied"], tracking_uri=team.uri)] == [True, False]
    assert not list(tmp_path.glob("ml*"))


def test_without_the_proxy_files_go_straight_to_s3(team, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "direct")
    for name, value in team.aws.items():
        monkeypatch.setenv(name, value)
    (port,) = services.free_ports()
    uri, flags = (
        f"http://{services.HOST}:{port}",
        ("--no-serve-artifacts", "--default-artifact-root", "s3://team/direct"),
    )
    with services.mlflow_server(tmp_path, port, team.database, *flags):
        put(tmp_path, 5, "direct", uri)
        assert sum(key.endswith("/model.onnx") for key in team.keys("direct/")) == 1
        octavo("pull", "direct", "-o", "out.onnx", "--tracking-uri", uri)
        assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "files/model-5.onnx").read_bytes()
        wrong = {"AWS_SECRET_ACCESS_KEY": "hunter2"}
        refused = octavo("pull", "direct", "-o", "no.onnx", "--tracking-uri", uri, env=wrong, status=2).stderr
    assert ("AWS_*" in refused, "hunter2" in refused) == (True, False)


def test_four_machines_publish_at_once_through_the_server(team, tmp_path):
    publishers("together", tmp_path / "racing", team.uri)
    assert_published_once(team.uri, tmp_path / "racing")


def test_four_machines_publish_at_once_straight_to_an_empty_postgresql(team, tmp_path):
    database = team.new_database("direct")
    publishers("together", tmp_path / "racing", database)
    assert_published_once(database, tmp_path / "racing")


def test_a_second_clone_gets_every_result_and_the_champion_without_running_a_stage(team, tmp_path):
    env = team.aws | {"MLFLOW_TRACKING_URI": team.uri}
    first, second = Project(Project.with_net(tmp_path / "first").root, env), Project(tmp_path / "second", env)
    first.commit().run("dvc", "remote", "add", "--default", "team", "s3://team/dvc")
    first.run("git", "init", "--quiet", "--bare", tmp_path / "origin.git")
    first.run("git", "remote", "add", "origin", tmp_path / "origin.git")
    first.run("dvc", "repro")
    baseline = first.built()
    first.run("git", "add", "dvc.lock", "metrics.json", ".dvc/config")
    first.run("git", "commit", "--quiet", "--message", "Results")
    first.run("git", "push", "--quiet", "origin", "HEAD")
    first.run("dvc", "push")
    first.run("dvc", "exp", "run", "--name", "coarse", "-S", "+quant.per_channel=false")
    first.run("dvc", "exp", "push", "origin", "coarse")

    first.run("git", "clone", "--quiet", tmp_path / "origin.git", second.root)
    second.run("dvc", "pull")
    assert second.built() == baseline
    second.run("dvc", "exp", "pull", "origin", "coarse")
    second.run("dvc", "exp", "apply", "coarse")
    assert second.built() == first.built() != baseline
    assert second.result("net") == first.result("net")
    second.run("octavo", "pull", "net", "-o", "champion.onnx")
    versions = {number: digest for name, number, digest in second.versions() if name == "net"}
    assert (len(versions), sha256(second.root / "champion.onnx")) == (2, versions[second.champions()["net"]])
    assert not [*first.root.glob("ml*"), *second.root.glob("ml*")]


def is_write(method, path):
    return method != "GET" and not path.endswith("/search")


def test_a_server_lost_after_any_write_leaves_what_a_rerun_finishes(team, tmp_path, undisturbed, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    put(tmp_path, name="retimed", uri=team.uri, speedup=2.4)
    either = (undisturbed, state(team.uri, "retimed"))
    for last in itertools.count():
        writes, name = [], f"lost{last}x"

        def vanish(method, path, forward, writes=writes, last=last):
            answer = forward() if len(writes) <= last else None
            if is_write(method, path) and not path.endswith((".yaml", ".txt")):
                writes.append(path)
            return answer if len(writes) <= last else None

        with services.relay(team.port, vanish) as uri:
            try:
                put(tmp_path, name=name, uri=uri)
                break
            except OctavoError as error:
                assert "could not reach" in str(error)
        assert_sound(team.uri, name, tmp_path)
        put(tmp_path, name=name, uri=team.uri, speedup=2.4)
        assert state(team.uri, name) in either, writes[last]
    assert last >= 15


def test_writes_whose_answers_are_lost_are_not_made_twice(team, tmp_path, undisturbed):
    seen = set()

    def lose_each_first_answer(method, path, forward):
        answer = forward()
        if path.endswith(("runs/create", "logged-models", "model-versions/create")) and path not in seen:
            return seen.add(path)
        return answer

    with services.relay(team.port, lose_each_first_answer) as uri:
        put(tmp_path, name="twice", uri=uri)
    assert len(seen) == 3
    assert state(team.uri, "twice") == undisturbed


def test_a_server_killed_in_mid_publish_loses_nothing(team, tmp_path, undisturbed, monkeypatch):
    def kill_at_the_upload(method, path, forward):
        if method == "PUT" and path.endswith("model.onnx") and team.server.poll() is None:
            os.killpg(team.server.pid, signal.SIGKILL)
            team.server.wait()
        return forward()

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    with services.relay(team.port, kill_at_the_upload) as uri, pytest.raises(OctavoError, match="could not reach"):
        put(tmp_path, name="killed", uri=uri)
    team.start()
    assert "RUNNING" not in {run.info.status for run in all_runs(MlflowClient(team.uri))}
    with pytest.raises(OctavoError, match='no model "killed"'):
        pull("killed", "out.onnx", team.uri)
    put(tmp_path, name="killed", uri=team.uri)
    assert state(team.uri, "killed") == undisturbed
