import shutil
import sys
from pathlib import Path

import pytest

from octavo.config.spec import Quant, Spec
from octavo.core import files
from octavo.core.imports import load_function
from octavo.pipeline.context import SPEC, StageContext
from octavo.pipeline.planned import Fetched, StageConfig
from octavo.sweep.cluster.user_files import as_sent, to_send
from tests.pipeline.projects import Project


@pytest.mark.parametrize("key", ["decode", "metric"])
@pytest.mark.parametrize("folder", ["code", "../outside", "{driver}/outside"])
def test_a_worker_has_the_users_code_and_machine_file_wherever_they_lie(tmp_path, monkeypatch, key, folder):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "sent_neighbour", raising=False)
    root, worker, folder = tmp_path / "driver/project", tmp_path / "worker", folder.format(driver=tmp_path / "driver")
    root.mkdir(parents=True)
    files.write(root / folder / "mine.py", "from sent_neighbour import answer")
    files.write(root / folder / "sent_neighbour.py", "def answer(): return 42")
    files.write(root / folder / "board.json", "costs")
    spec = Spec(source="m.onnx", quant=Quant(machine=f"{folder}/board.json"), **{key: f"{folder}/mine.py:answer"})
    for name, path in to_send(spec, root).items():
        files.write(worker / name, path.read_bytes())
    shutil.rmtree(tmp_path / "driver")

    sent = as_sent(spec, worker)
    assert load_function(getattr(sent, key), worker, key)() == 42
    assert Path(sent.quant.machine).read_text() == "costs"


def test_the_scoring_stage_is_sent_the_metric_that_params_names(tmp_path):
    project = Project.with_net(tmp_path, models={"net": {"metric": "mine.py:score"}})
    (tmp_path / "mine.py").write_text("def score(outputs, target): return 1")
    project.plan()
    workspace = project.workspace
    Fetched(spec=Spec(source="net.onnx"), sha256=None, assumed=()).save(workspace.output("net", "export") / SPEC)
    config = StageConfig.load(workspace.config("net", "evaluate-onnxruntime"))
    spec = StageContext(workspace, "net", "onnxruntime", config, tmp_path).spec()
    assert list(to_send(spec, tmp_path).values()) == [tmp_path / "mine.py"]
