"""Follows docs/tutorial.md as it is written, with a small classifier of colours as the reader's own model."""

import re
import shlex
import shutil
from pathlib import Path

from octavo.core.files import sha256
from tests.datasets.builders import class_folders
from tests.pipeline.projects import Project
from tests.tasks.builders import colour_classifier
from tests.tracking.builders import new_user  # noqa: F401

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")


def test_the_tutorial_ends_in_a_champion_that_answers_rightly(tmp_path, new_user):  # noqa: F811
    project = Project(tmp_path / "mine")
    class_folders(project.root / "images", each=100)
    colour_classifier(project.root / "net.onnx", width=64)
    shutil.copy(project.root / "images/green/1-0.png", project.root / "photo.jpg")
    (spec,) = re.findall(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)
    spec = re.sub(r"classes: .*", "classes: [red, green, blue]", spec)
    (project.root / "net.yaml").write_text(spec + "gate: {min_speedup: 0}\n")  # no test may depend on the clock

    printed = {}
    for line in re.findall(r"^\$ (.*)", TUTORIAL, re.MULTILINE):
        command = shlex.split(line)
        if command == ["dvc", "repro"]:
            project.edit(benchmark={"runs": 10})
        printed[command[1]] = project.run(*command)

    assert re.search(r"top1 +100\.00", printed["evaluate"])
    assert "This CPU multiplies in int8 at" in printed["quantize"]
    assert project.champions() == {"net": 1}
    assert sha256(project.root / "champion.onnx") == project.result("net").quantized.sha256
    assert printed["predict"].startswith("photo.jpg: green")
