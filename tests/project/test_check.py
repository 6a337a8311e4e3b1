"""`octavo check`, in a user's own project."""

import shlex

import pytest

from octavo.project.check import Checked
from tests.pipeline.projects import NET, QUICK, Project, write_classifier, write_digits
from tests.tracking.builders import model_file, new_user, result_for  # noqa: F401


@pytest.mark.parametrize(
    ("status", "skipped", "blocks"),
    [
        ("pass", {}, (False, False)),
        ("undecided", {}, (False, True)),
        ("fail", {}, (True, True)),
        ("not verified", {}, (True, True)),
        ("pass", {"cifar": "Its host is out of reach."}, (True, True)),
    ],
)
def test_only_what_was_measured_on_real_images_turns_ci_green(tmp_path, status, skipped, blocks):
    checked = Checked(tmp_path, [result_for(model_file(tmp_path, 0), status=status)], skipped)
    assert (checked.blocks(strict=False), checked.blocks(strict=True)) == blocks


def test_a_good_experiment_passes_a_ruined_one_fails_and_its_line_mends_it(tmp_path, new_user):  # noqa: F811
    project = Project(tmp_path)
    project.run("octavo", "init")
    write_digits(tmp_path / "data/digits", 400)
    write_classifier(tmp_path / "models/net.onnx")
    project.edit(**QUICK, models={"net": NET})
    assert "there is no result for net" in project.run("octavo", "check", status=2)

    project.run("dvc", "exp", "run")
    table = project.run("octavo", "check", "--markdown", "--strict")
    assert "| net | ✅ Passes | top-1 " in table and "it is the first champion |" in table

    (tmp_path / "data/digits/3/3.png").rename(tmp_path / "3.png")
    assert "stale: the parameters, data, code or machine of data@net" in project.run("octavo", "check", status=2)
    (tmp_path / "3.png").rename(tmp_path / "data/digits/3/3.png")

    # After `plan` alone the configs are new, and only DVC knows that the results are not.
    project.edit(quant={"exclude": ["Conv", "Gemm"]}, gate={"max_size": 0.55})
    project.run("dvc", "repro", "plan")
    assert "stale: DVC would run" in project.run("octavo", "check", status=2)

    project.run("dvc", "exp", "run")
    table = project.run("octavo", "check", "--markdown", status=3)
    assert "| net | ❌ Fails |" in table and "% against v1 |" in table
    (line,) = (line.strip() for line in table.splitlines() if line.startswith("    dvc"))
    (failed,) = (run for run in project.runs() if run.info.status == "FAILED")
    assert line in failed.data.tags["action"] and line in (tmp_path / "reports/octavo.html").read_text().replace(
        "&#39;", "'"
    )

    project.run(*shlex.split(line))
    assert "passes" in project.run("octavo", "check")
