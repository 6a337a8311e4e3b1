"""The keys of `labels` in a project. The stages run in this process, without DVC."""

import pytest

from octavo.core.errors import OctavoError
from octavo.measure.result import Evaluation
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
    with pytest.raises(OctavoError, match=r"labels\.offset=1"):
        run()
    project.edit(models={"net": {"labels": {"offset": 1}}})
    assert any(name.endswith("fetch.json") and before[name] != config for name, config in project.plan().items())
    run("evaluate-onnxruntime")
    scored = Evaluation.load(project.workspace.output("net", "evaluate-onnxruntime") / FINDINGS)
    assert scored.reference.metrics["top1"].value == 100
