"""`octavo sweep --ray` on a real cluster of two nodes."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from octavo.core.errors import OctavoError
from octavo.pipeline.planned import StageConfig
from octavo.pipeline.stamps import hash_code
from octavo.sweep.run import on_ray
from tests.machine.test_machine_file import machine
from tests.pipeline.projects import SCRIPTS, Project
from tests.sweep import ray_node

pytest.importorskip("ray", reason='needs the extra "ray"')

# The user's own decoder, which also holds each node in its scoring until the test has pulled the plug on one.
DECODER = """
import os, pathlib, time, traceback

def scores(outputs):
    is_scoring = any(frame.name == "evaluate" for frame in traceback.extract_stack())
    if is_scoring and (signal := os.environ.get("SIGNAL")):
        pathlib.Path(signal).touch()
        while not pathlib.Path(signal).with_name("go").exists():
            time.sleep(0.05)
    return outputs[0][0]
"""


def wait_for(condition, driver):
    deadline = time.monotonic() + 600
    while not condition():
        assert driver.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(os.name != "posix", reason="Ray has no clusters on Windows")
def test_a_sweep_on_two_nodes_one_of_them_killed_gives_the_local_files_and_scores(tmp_path):
    project = Project.with_net(tmp_path / "project", models={"net": {"decode": "mine.py:scores"}})
    (project.root / "mine.py").write_text(DECODER)
    machine(project.root / "board.json")
    # No file passes, because a champion would be measured again, on the data that this test takes away.
    project.edit(quant={"machine": "board.json"}, gate={"max_size": 0.01})
    local = {}
    for exclude in ([], ["conv1"]):
        project.edit(quant={"exclude": exclude})
        project.run_stages()
        local[project.result("net").quantized.sha256] = project.result("net")
    assert len(local) == 2

    port, said = ray_node.free_port(), tmp_path / "stderr.txt"
    command = [f"{SCRIPTS}/octavo", "sweep", "-S", "quant.exclude=[],[nothing],[conv1]", "--json"]
    with (
        tempfile.TemporaryDirectory(prefix="ray") as short,  # a socket's path has about 100 characters at most
        ray_node.node("head", port, Path(short), SIGNAL=str(tmp_path / "head")),
        ray_node.node("worker", port, Path(short), SIGNAL=str(tmp_path / "worker")) as doomed,
        said.open("w") as stderr,
    ):
        driver = subprocess.Popen(
            [*command, "--ray", f"{ray_node.HOST}:{port}"],
            cwd=project.root,
            env=os.environ | ray_node.SETTINGS,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        try:
            wait_for(lambda: all((tmp_path / name).exists() for name in ("head", "worker")), driver)
            wait_for(lambda: "[1/" in said.read_text(), driver)
            # The lost task starts again without the driver's files, as it would on another machine.
            (project.root / "data/digits").rename(tmp_path / "digits")
            (project.root / "mine.py").unlink()
            (project.root / "board.json").unlink()
            ray_node.kill(doomed)
            (tmp_path / "go").touch()
            rows = json.loads(driver.communicate(timeout=600)[0])
        finally:
            driver.kill()
            print(said.read_text())

    assert {row["sha256"]: row["score"] for row in rows} == {key: found.score.value for key, found in local.items()}
    assert sorted(("net", row["version"], row["sha256"]) for row in rows) == project.versions()
    assert all(row["experiment"] is None and row["speedup"] > 0 for row in rows)
    logged = sorted(run.data.metrics["sqnr_db"] for run in project.runs())
    assert logged == sorted(found.evaluation.quantized.metrics["sqnr_db"].value for found in local.values())
    assert "quant.exclude=[nothing] failed: models.net" in said.read_text()


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:9", "nothing answers at 127.0.0.1:9"), ("local", "HOST:PORT"), ("127.0.0.1:x", "HOST:PORT")],
)
def test_an_address_with_no_cluster_is_refused(tmp_path, address, message):
    with pytest.raises(OctavoError, match=message):
        on_ray(address, tmp_path, [])


def test_a_worker_with_other_code_or_libraries_is_refused():
    from octavo.sweep.cluster.worker import check_installation

    with pytest.raises(OctavoError, match=r"has numpy [\d.]+, not 0\.1\. Install"):
        check_installation("train", StageConfig(stamp={"code": hash_code("train"), "libraries": {"numpy": "0.1"}}))
    with pytest.raises(OctavoError, match="another revision of Octavo"):
        check_installation("train", StageConfig(stamp={"code": "0", "libraries": {}}))
