"""Small results with files that really run, and a plain view of what a store holds."""

import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from onnx import TensorProto, helper, numpy_helper

from octavo.config.spec import Spec
from octavo.core.files import sha256
from octavo.jobs.publish import publish
from octavo.measure.benchmark import Benchmark
from octavo.measure.champion import Scored, Timed
from octavo.measure.result import Evaluation, FileDigest, Images, Result, Scores, Verdict
from octavo.measure.timing import Timing
from octavo.metrics.statistics import Estimate
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.machine import Machine
from octavo.tracking.registry.pull import pull


def model_file(folder, seed=0):
    """Adds `seed` to each channel's mean, so an answer tells which file gave it."""
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["image"], ["mean"], axes=[2, 3], keepdims=0),
            helper.make_node("Add", ["mean", "seed"], ["logits"]),
        ],
        "tiny",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 4, 4])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 3])],
        [numpy_helper.from_array(np.float32(seed), "seed")],
    )
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"model-{seed}.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def around(value, margin):
    return Estimate(value=value, low=value - margin, high=value + margin)


def result_for(
    file,
    *,
    top1=80.0,
    speedup=2.0,
    status="pass",
    eligible=None,
    stand_in=False,
    data="photos",
    cpu="Test CPU",
    cpu_class="x86-avx2",
    float_model="float",
    batch=1,
    size=None,
    tools=(),
    **spec,
):
    """The score is known to ±2 points, and its change from float to ±0.2."""

    def timing(ms):
        times = dict.fromkeys(("mean_ms", "p50_ms", "p90_ms", "p99_ms"), ms)
        setting = {"model": "m", "runtime": "onnxruntime", "device": "cpu", "threads": 1, "batch": batch, "runs": 20}
        return Timing(**setting, **times, throughput=1000 / ms, rounds_ms=(ms,))

    reasons = ("It loses 9 points of top-1, and the limit is 1.",) if status == "fail" else ()
    note = "The data host was out of reach." if stand_in else None
    return Result(
        name="net",
        spec=Spec.model_validate({"source": "net.onnx", "task": "classify", "preprocess": {"size": [4, 4]}, **spec}),
        reference=FileDigest(sha256=digest(float_model), bytes=4 * file.stat().st_size),
        quantized=FileDigest(sha256=sha256(file), bytes=size or file.stat().st_size),
        calibration_data=Images(name="calibration", sha256=digest("calibration"), samples=256, labelled=False),
        evaluation_data=Images(
            name=data, sha256=digest(data), samples=1000, labelled=not stand_in, stand_in=stand_in, note=note
        ),
        evaluations=(
            Evaluation(
                runtime="onnxruntime",
                samples=1000,
                reference=Scores(metrics={"top1": around(80.5, 2)}),
                quantized=Scores(metrics={"top1": around(top1, 2)}),
                drops={"top1": around(80.5 - top1, 0.2)},
                tools=tools,
            ),
        ),
        benchmarks=(
            Benchmark(
                runtime="onnxruntime",
                machine=Machine(cpu=cpu, cpu_class=cpu_class, cores=2, system="Linux"),
                reference=timing(10),
                quantized=timing(10 / speedup),
            ),
        ),
        metric="top1",
        speedup=around(speedup, 0.1),
        verdict=Verdict(
            status=status,
            eligible=(status == "pass" and not stand_in) if eligible is None else eligible,
            verified=not stand_in,
            summary=f"The verdict is {status}.",
            reasons=reasons,
            checks=(),
        ),
    )


LAST_PUT = {}  # each file's latest result, by its hash


@dataclass
class MadeUp:
    """Stands in for measuring a champion again. It scores `top1`, or else as it did before, and is as fast as then."""

    result: Result
    top1: float | None = None

    def score(self, file, float_sha256):
        top1 = LAST_PUT[sha256(file)].score.value if self.top1 is None else self.top1
        return Scored({"top1": around(top1, 2)}, around(self.result.score.value - top1, 0.9))

    def time(self, file):
        champion = LAST_PUT[sha256(file)]
        return Timed(champion.benchmark.quantized, around(self.result.speedup.value / champion.speedup.value, 0.05))


def put(root, seed=0, name="net", uri=None, artifacts=(), champion_scores=None, **figures):
    file = model_file(root / "files", seed)
    result = LAST_PUT[sha256(file)] = result_for(file, **figures)
    return publish(
        result, ModelFile(file), name, artifacts, root, tracking_uri=uri, remeasurer=MadeUp(result, champion_scores)
    )


def all_runs(client, view=ViewType.ACTIVE_ONLY):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, run_view_type=view, max_results=10000)


def state(uri, name="net"):
    """What a user can see of one model, without ids and times."""
    client = MlflowClient(uri)
    runs = [run for run in all_runs(client) if f"MB {name} " in run.info.run_name]
    versions = client.search_model_versions(f"name = '{name}'")
    run_ids = {run.info.run_id for run in runs}
    experiments = list({run.info.experiment_id for run in runs})
    logged = client.search_logged_models(experiments, max_results=1000) if runs else []
    model = client.get_registered_model(name) if versions else None
    view = {
        "runs": sorted(
            (
                run.info.run_name,
                run.info.status,
                sorted(run.data.params.items()),
                sorted(run.data.metrics.items()),
                [run.data.tags.get(key) for key in ("verdict", "reason", "octavo.standing", "mlflow.note.content")],
                len(client.get_metric_history(run.info.run_id, "top1")),
                sorted(entry.path for entry in client.list_artifacts(run.info.run_id)),
                len(run.inputs.dataset_inputs),
                len(run.outputs.model_outputs if run.outputs else ()),
            )
            for run in runs
        ),
        "versions": sorted(
            (int(v.version), sorted(v.tags.items()), v.description, v.run_id in run_ids) for v in versions
        ),
        "logged": sorted(str(each.status) for each in logged if each.source_run_id in run_ids),
        "aliases": sorted((alias, int(version)) for alias, version in model.aliases.items()) if model else [],
        "moves": sorted(model.tags) if model else [],
    }
    return re.sub(r"\d{4}-\d\d-\d\d|(sqlite|http)://[^)]+", "…", repr(view).replace(name, "NAME"))


def publishers(*arguments):
    command = [sys.executable, "-m", "tests.tracking.publisher", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]


def assert_sound(uri, name, folder):
    """Holds at every moment: each version can be pulled."""
    for version in MlflowClient(uri).search_model_versions(f"name = '{name}'"):
        assert pull(f"{name}/{version.version}", folder / "pulled.onnx", uri).sha256 == version.tags["sha256"]


def assert_published_once(uri, folder):
    """The end state of `publishers("together", …)`."""
    client, name = MlflowClient(uri), folder.name
    hashes = [sha256(folder / "files" / f"model-{seed}.onnx") for seed in range(3)]
    versions = client.search_model_versions(f"name = '{name}'")
    assert sorted(version.tags["sha256"] for version in versions) == sorted(hashes)
    runs = [run for run in all_runs(client, ViewType.ALL) if f"MB {name} " in run.info.run_name]
    kept = {run.info.run_id: run.info.status for run in runs if run.info.lifecycle_stage == "active"}
    assert kept == {version.run_id: "FINISHED" for version in versions}
    assert "RUNNING" not in {run.info.status for run in runs}
    assert client.get_model_version_by_alias(name, "champion").tags["sha256"] == hashes[1]
    assert_sound(uri, name, folder)


def octavo(*arguments, cwd=None, env=None, status=0):
    """The command as a user runs it, in a clean process."""
    return run("octavo", *arguments, cwd=cwd, env=env, status=status)


def run(*command, cwd=None, env=None, status=0):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | (env or {})
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def new_user(tmp_path_factory, monkeypatch):
    """Someone who has never told git who they are."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path_factory.mktemp("home") / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
