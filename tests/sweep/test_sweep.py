"""`octavo sweep` with the real DVC queue, its grid, and its choice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.core.errors import OctavoError
from octavo.sweep import grid, run
from octavo.sweep.pareto import Trial, pareto, rank
from tests.pipeline.projects import Project
from tests.tracking.builders import model_file, result_for


@pytest.fixture
def project(tmp_path):
    return Project.with_net(tmp_path)


def test_a_sweep_shares_its_stages_outlives_a_failed_point_and_recommends_a_file_to_pull(project, tmp_path):
    project.commit()
    params = (project.root / "params.yaml").read_text()
    rows = project.json("octavo", "sweep", "-S", "models.net.quant.exclude=[],[nothing],[conv1]", cwd="models")

    assert sorted(row["experiment"] for row in rows) == ["sweep1-1", "sweep1-3"]
    assert "nothing" in project.run("dvc", "queue", "logs", "sweep1-2")
    later = project.run("dvc", "queue", "logs", "sweep1-3")
    assert "Running stage 'quantize@net'" in later
    assert all(f"Stage '{stage}@net' is cached" in later for stage in ("data", "fetch", "calibrate"))
    assert sorted(("net", row["version"], row["sha256"]) for row in rows) == project.versions()
    assert [run.data.tags["dvc.experiment"] for run in project.runs()] == ["sweep1-1", "sweep1-3"]
    assert (project.root / "params.yaml").read_text() == params

    (chosen,) = (row for row in rows if row["recommended"])
    project.run("dvc", "exp", "apply", chosen["experiment"])
    assert project.result("net").quantized.sha256 == chosen["sha256"]


def test_a_sweep_works_under_a_path_with_an_accent(tmp_path):
    project = Project.with_net(tmp_path / "my project é").commit()
    params = (project.root / "params.yaml").read_text()
    output = project.run("octavo", "sweep", "-S", "gate.max_size=0.01,1")
    assert "Stage 'quantize@net' is cached" in output
    assert "Recommended: gate.max_size=1;" in output
    assert (project.root / "params.yaml").read_text() == params


def test_a_grid_is_every_combination_that_the_engines_have(project, caplog):
    combinations = grid.combinations(project.root, ["quant.engine=octavo,onnxruntime", "+quant.mode=static,weights"])
    assert [(combination.params.quant.engine, combination.params.quant.mode) for combination in combinations] == [
        ("octavo", "static"),
        ("octavo", "weights"),
        ("onnxruntime", "static"),
    ]
    assert "Leaving out quant.engine=onnxruntime quant.mode=weights" in caplog.text


def test_a_url_with_a_secret_is_never_queued(project):
    with pytest.raises(OctavoError, match="netrc") as refused:
        grid.combinations(project.root, ["models.net.source='http://me:hunter2@127.0.0.1:9/net.onnx'"])
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([], "such as: octavo sweep -S"),
        (["quant.per_channel"], "such as: octavo sweep -S"),
        (["quant.per_chanel=true,false"], 'did you mean "per_channel"'),
        (["quant.mode=static,statik"], "received 'statik'"),
        (["quant.samples=8", "quant.samples=16"], "given twice"),
        (["models.net.data=é,b"], "inner quotes"),
        (["quant.engine=onnxruntime", "quant.mode=weights"], "no combination can run"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_queued(project, axes, message):
    with pytest.raises(OctavoError, match=message):
        grid.combinations(project.root, axes)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=12))
def test_the_front_covers_every_row_and_holds_no_needless_one(costs):
    front = {costs[index] for index in pareto(costs)}

    def covers(one, other):
        return all(a <= b for a, b in zip(one, other, strict=True))

    assert all(any(covers(kept, row) for kept in front) for row in costs)
    assert not any(covers(one, other) for one in front for other in front - {one})


def trials(folder, *figures):
    file = model_file(folder)
    return [Trial((f"n={n}",), result_for(file, **own), n, f"sweep1-{n}") for n, own in enumerate(figures, 1)]


def test_the_fastest_of_those_as_good_as_the_best_is_recommended_and_never_one_that_fails(tmp_path, capsys):
    (ranking,) = rank(
        trials(
            tmp_path,
            {"top1": 90.0, "speedup": 1.2},
            {"top1": 89.9, "speedup": 1.8},
            {"top1": 80.0, "speedup": 2.5},
            {"top1": 89.0, "speedup": 1.1},
            {"top1": 89.8, "speedup": 3.0, "status": "fail"},
        )
    )
    assert [trial.version for trial in ranking.pareto_front] == [1, 2, 5]
    assert ranking.recommended.version == 2
    run.show([ranking])
    shown = capsys.readouterr().out
    assert "Recommended: n=2" in shown
    assert "octavo pull net/2" in shown


def test_where_every_file_fails_none_is_recommended(tmp_path):
    (ranking,) = rank(trials(tmp_path, {"status": "fail"}, {"status": "fail", "top1": 10.0}))
    assert ranking.recommended is None


def test_scores_on_different_images_are_not_ranked_together(tmp_path):
    assert len(rank(trials(tmp_path, {"data": "one"}, {"data": "other"}))) == 2
