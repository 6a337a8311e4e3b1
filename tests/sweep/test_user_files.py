import shutil
import sys
from pathlib import Path

import pytest

from octavo.config.spec import Quant, Spec
from octavo.core import files
from octavo.core.imports import load_function
from octavo.sweep.cluster.user_files import as_sent, to_send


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
