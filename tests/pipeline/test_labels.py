"""The keys of `labels` in a project. The stages run in this process, without DVC."""

import logging
import shlex
from itertools import pairwise

import pytest
from dvc.utils.hydra import apply_overrides

from octavo.config.spec import Labels
from octavo.core.errors import OctavoError
from octavo.measure.result import Evaluation
from octavo.models.schema import read_params
from octavo.pipeline import step
from octavo.pipeline.context import FINDINGS
from tests.datasets.builders import class_folders
from tests.pipeline.projects import Project
from tests.tasks.builders import colour_classifier


def test_misread_labels_stop_before_quantizing_and_their_key_mends_the_score(tmp_path):
    project = Project.make(tmp_path, models={"net": {"source": "net.onnx", "data": "colours"}})
    colour_classifier(tmp_path / "net.onnx", order=(None, 0, 1, 2))
    class_folders(tmp_path / "colours", 8, "012")

    def run(*stages):
        for stage in ("data", "train", "fetch", "export", "calibrate", "quantize", *stages):
            step.run(project.workspace, "net", stage)

    before = project.plan()
    with pytest.raises(OctavoError, match=r"-S \+\+models\.net\.labels\.offset=1"):
        run()
    project.edit(models={"net": {"labels": {"offset": 1}}})
    assert any(name.endswith("fetch.json") and before[name] != config for name, config in project.plan().items())
    run("evaluate-onnxruntime")
    scored = Evaluation.load(project.workspace.output("net", "evaluate-onnxruntime") / FINDINGS)
    assert scored.reference.metrics["top1"].value == 100


def test_dvc_takes_each_option_that_a_message_names(tmp_path, monkeypatch, caplog):
    options = (
        "-S labels.offset=-1 -S labels.map.255=1 -S 'labels.ignore=[0,3]' -S \"preprocess.size=[8,8]\" -S task=text"
    )
    monkeypatch.setattr(logging.getLogger("octavo"), "handlers", [caplog.handler])
    with pytest.raises(OctavoError) as refusal, step.naming("my-net"):
        logging.getLogger("octavo.models").warning("Add %s", options)
        raise OctavoError(f"Add {options}")
    assert str(refusal.value) == f"models.my-net: {caplog.messages[0]}"
    Project.make(tmp_path, models={"my-net": {"source": "net.onnx", "data": "d", "task": "classify"}})
    words = shlex.split(caplog.messages[0])
    apply_overrides(tmp_path / "params.yaml", [word for before, word in pairwise(words[:11]) if before == "-S"])
    spec = read_params(tmp_path / "params.yaml").spec("my-net")
    assert spec.labels == Labels(offset=-1, map={"255": "1"}, ignore=(0, 3))
    assert (spec.task, spec.preprocess.size) == ("text", (8, 8))
