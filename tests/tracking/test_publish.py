import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient

from octavo.commands.store import compare, moves, promote
from octavo.core.errors import OctavoError
from octavo.gate.limits import default_limits
from octavo.jobs.publish import check_store, publish
from octavo.measure.result import Result
from octavo.quantizer.model_file import ModelFile
from octavo.tracking.registry.pull import pull
from octavo.tracking.store.location import locate
from tests.tracking.builders import all_runs, model_file, put, result_for, state


def sql(root, statement):
    with closing(sqlite3.connect(root / "mlflow.db")) as database, database:
        database.execute(statement)


def test_a_run_holds_the_parameters_metrics_data_files_and_origin(root, client, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "finer")
    monkeypatch.setenv("DVC_EXP_BASELINE_REV", "abc123")
    (root / "report.html").write_text("<p>page</p>")
    (root / "plots").mkdir()
    (root / "plots" / "a.png").write_bytes(b"png")

    put(root, artifacts=[root / "report.html", root / "plots"], quant={"per_channel": False, "calibration": "mse"})

    (run,) = all_runs(client)
    assert (run.info.run_name, run.info.status) == (
        "PASS 80.0% 2.00× 0.00019MB net v1 per-tensor mse (finer)",
        "FINISHED",
    )
    wanted = {"quant.per_channel": "false", "quant.samples": "256", "gate.max_drop": "1.0", "model": "net"}
    assert wanted.items() <= run.data.params.items()
    wanted = {"top1": 80, "float_top1": 80.5, "drop": 0.5, "speedup": 2, "p50_ms": 5, "float_p50_ms": 10}
    assert wanted.items() <= run.data.metrics.items()
    assert (run.data.tags["dvc.experiment"], run.data.tags["mlflow.source.git.commit"]) == ("finer", "abc123")
    assert {given.dataset.name for given in run.inputs.dataset_inputs} == {"photos", "calibration"}
    assert {entry.path for entry in client.list_artifacts(run.info.run_id)} == {"report.html", "plots", "result.json"}
    assert Result.load(root / client.download_artifacts(run.info.run_id, "result.json", str(root))).score.value == 80
    logged = client.get_logged_model(run.outputs.model_outputs[0].model_id)
    assert {(metric.key, metric.dataset_name) for metric in logged.metrics} >= {("top1", "photos")}
    version = client.get_model_version_by_alias("net", "champion")
    assert {"top1": "80.00", "speedup": "2.00", "verdict": "pass"}.items() <= version.tags.items()


def test_a_repeat_writes_nothing(root):
    first = put(root)
    before = (root / "mlflow.db").read_bytes()
    again = put(root, speedup=2.2)  # timed anew, on the same machine
    assert (root / "mlflow.db").read_bytes() == before
    assert (again.run_id, again.version, again.champion) == (first.run_id, 1, 1)
    assert (first.new_run, first.new_version, again.new_run, again.new_version) == (True, True, False, False)


@pytest.mark.parametrize(
    "change", [{"data": "others"}, {"gate": {"max_drop": 2}}, {"cpu": "Another CPU"}, {"batch": 8}]
)
def test_other_data_gate_machine_or_batch_is_a_new_run_of_the_same_version(root, client, change):
    put(root)
    second = put(root, **change)
    assert (second.new_run, second.new_version, second.version) == (True, False, 1)
    assert (len(all_runs(client)), len(client.search_model_versions())) == (2, 1)


def test_a_changed_score_is_a_new_run_and_the_version_shows_the_latest(root, client):
    broken = put(root, status="fail", top1=0)
    mended = put(root, top1=100)
    assert (mended.new_run, mended.version, mended.champion) == (True, 1, 1)
    assert client.get_model_version("net", "1").tags["top1"] == "100.00"
    assert put(root, top1=100 - 1e-9).run_id == mended.run_id

    assert put(root, status="fail", top1=0).run_id == broken.run_id
    assert client.get_model_version("net", "1").tags["verdict"] == "fail"
    assert sorted(run.data.metrics["top1"] for run in all_runs(client)) == [0, 100]


def test_a_file_that_passes_once_the_machine_is_quiet_becomes_champion(root, client):
    busy = put(root, status="fail", speedup=0.9)
    assert (busy.champion, put(root).champion) == (None, 1)
    assert put(root, status="fail", speedup=0.8).run_id == busy.run_id
    assert len(all_runs(client)) == 2


def test_an_older_saved_view_is_brought_up_to_date_and_a_persons_own_stays(root, client):
    put(root)
    experiment, key = client.get_experiment_by_name("octavo"), "mlflow.sharedViewState.octavo"
    current, own = experiment.tags[key], '{"name":"Octavo","createdAt":1,"state":"mine"}'
    for stored, wanted in ((current.replace("speedup", "old"), current), (own, own)):
        client.set_experiment_tag(experiment.experiment_id, key, stored)
        put(root)
        assert client.get_experiment_by_name("octavo").tags[key] == wanted


def test_a_key_or_a_metric_that_a_release_adds_makes_no_new_run(root):
    first, file = put(root), model_file(root)
    result = result_for(file)
    result.evaluation.quantized.metrics["added"] = result.score
    assert publish(result, ModelFile(file), "net", root=root).run_id == first.run_id

    default = default_limits()["min_matches"]  # a key that the first release lacked
    assert put(root, gate={"min_matches": default}).run_id == first.run_id
    assert put(root, gate={"min_matches": default - 1}).new_run


def test_plain_mlflow_loads_the_champion_and_runs_arrays_without_octavo(root):
    put(root, seed=7)
    script = """import sys, mlflow, numpy as np
sys.modules["octavo"] = None
print(mlflow.pyfunc.load_model("models:/net@champion").predict(np.ones((2, 3, 4, 4), "f4"))["logits"][1])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == ["[8. 8. 8.]"]


def test_the_card_tells_source_recipe_data_and_verdict_with_users_text_inert(root, client):
    put(root, status="fail", data="<img src=x>*[a](b)")
    card = client.get_model_version("net", "1").description
    for part in ("net.onnx", "engine: octavo", "1,000 labelled images", "Verdict: fail", "loses 9 points"):
        assert part in card
    assert "<img" not in card
    assert "[a](b)" not in card


def test_a_file_other_than_the_measured_one_is_refused(root, client):
    result = result_for(model_file(root, 1))
    with pytest.raises(OctavoError, match="not the file that was measured"):
        publish(result, ModelFile(model_file(root, 2)), "net", root=root)
    assert not all_runs(client)


@pytest.mark.parametrize("name", ["a/b", "a@b", "it's", "a:b", "", " a", "..", "a' OR name LIKE '%"])
def test_a_name_that_no_address_could_hold_is_refused(root, name):
    with pytest.raises(OctavoError, match="Choose another name"):
        put(root, name=name)


@pytest.mark.parametrize("name", ["modèle 2", "net.v1+a", "7"])
def test_unusual_names_work_from_end_to_end(root, uri, name, monkeypatch):
    put(root, seed=3, name=name)
    assert pull(name, root / "out.onnx").version == 1
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert (
        mlflow.pyfunc.load_model(f"models:/{name}@champion").predict(np.zeros((1, 3, 4, 4), "f4"))["logits"][0, 0] == 3
    )


def test_long_values_and_odd_keys_fit_mlflows_limits(root, client):
    put(root, quant={"exclude": [f"/model/layer.{n}/Conv" for n in range(900)]}, shapes={"in@put:0": [1, 3, 4, 4]})
    (run,) = all_runs(client)
    assert run.data.params["quant.exclude"].endswith("…")
    assert run.data.params["shapes"] == '{"in@put:0": [1, 3, 4, 4]}'


def test_a_long_card_and_a_long_reason_fit_the_registry(root, client):
    put(root)
    file = model_file(root, 1)
    result = result_for(file, top1=70, quant={"exclude": [f"Conv_{n}" for n in range(900)]})
    publish(result.model_copy(update={"notes": ("long " * 1500,)}), ModelFile(file), "net", root=root)
    promote("net/2", '"' * 6000)
    version = client.get_model_version("net", "2")
    assert max(map(len, [version.description, *version.tags.values()])) <= 5000
    assert "octavo pull net/2" in version.description and version.description.endswith("```")
    assert moves("net")[-1].why.startswith('"' * 2000)


def test_credentials_in_a_source_reach_nothing_in_the_store(root):
    secret = "https://ann:hunter2@127.0.0.1:9/net.onnx?token=hunter2"
    put(root, source=secret, data=secret, weights=secret)
    stored = [root / "mlflow.db", *(path for path in (root / "mlartifacts").rglob("*") if path.is_file())]
    assert [path for path in stored if b"hunter2" in path.read_bytes()] == []


def test_the_store_is_found_from_a_subfolder_and_from_a_queued_experiment(root, monkeypatch):
    copy = root / ".dvc" / "tmp" / "exps" / "tmp1"
    for folder in (root, copy):
        (folder / ".dvc").mkdir(parents=True, exist_ok=True)
        (folder / "dvc.yaml").write_text("stages: {plan: {cmd: octavo stage plan}}")
    monkeypatch.chdir(root / ".dvc" / "tmp")
    assert locate().file == root / "mlflow.db"
    monkeypatch.chdir(copy)
    monkeypatch.setenv("DVC_ROOT", str(root))
    assert locate().file == root / "mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    assert locate().file == root / "other.db"


@pytest.mark.parametrize("name", ["moved", "100% #2 ü?"])
def test_a_moved_project_pulls_publishes_and_loads(root, monkeypatch, name):
    put(root)
    moved = root.rename(root.with_name(name))
    monkeypatch.chdir(moved)
    assert pull("net", "out.onnx").path.read_bytes() == (moved / "files" / "model-0.onnx").read_bytes()
    assert put(moved, seed=1).version == 2
    assert not root.exists()
    client = MlflowClient(locate().uri)
    assert all(client.list_artifacts(run.info.run_id) for run in all_runs(client))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", locate().uri)
    assert mlflow.pyfunc.load_model("models:/net/1").metadata.signature.inputs.input_names() == ["image"]


def test_a_copied_project_leaves_the_original_alone(root):
    put(root)
    before = sorted(root.rglob("*"))
    put(shutil.copytree(root, root.with_name("copy")), seed=1)
    assert sorted(root.rglob("*")) == before


def test_a_database_copied_alone_still_finds_its_files(root, tmp_path):
    put(root)
    assert pull("net", "out.onnx", f"sqlite:///{shutil.copy(root / 'mlflow.db', tmp_path)}").version == 1


def test_a_deleted_experiment_stays_deleted_and_runs_go_to_a_new_one(root, client):
    put(root)
    client.delete_experiment(client.get_experiment_by_name("octavo").experiment_id)
    again = put(root)
    assert (again.new_run, again.new_version, again.champion) == (True, False, 1)
    assert put(root, seed=1, top1=81).champion == 2
    assert client.get_experiment_by_name("octavo").lifecycle_stage == "deleted"
    assert [row.version for row in compare()] == [1, 2]


def test_a_deleted_run_is_logged_again(root, client):
    first = put(root)
    client.delete_run(first.run_id)
    again = put(root)
    assert [run.info.run_id for run in all_runs(client)] == [again.run_id] != [first.run_id]
    assert again.version == 1


def test_a_deleted_version_is_registered_again_and_the_alias_returns(root, client):
    first = put(root)
    client.delete_model_version("net", "1")
    with pytest.raises(OctavoError, match="no champion"):
        pull("net", "out.onnx")
    again = put(root)
    assert (again.run_id, again.version, again.champion) == (first.run_id, 2, 2)
    assert (again.new_run, again.new_version) == (False, True)
    assert pull("net", "out.onnx").version == 2


def test_a_deleted_model_comes_back_as_it_was(root, client, uri):
    put(root)
    before = state(uri)
    client.delete_registered_model("net")
    put(root)
    assert state(uri) == before


def test_a_deleted_logged_model_does_not_stop_a_new_run(root, client):
    first = put(root)
    client.delete_logged_model(client.get_run(first.run_id).outputs.model_outputs[0].model_id)
    assert put(root, data="others").version == pull("net", "out.onnx").version == 1


def test_lost_files_are_restored_by_the_next_publish(root):
    put(root)
    shutil.rmtree(root / "mlartifacts")
    with pytest.raises(OctavoError, match=r"gone from the store.*dvc repro"):
        pull("net", "out.onnx")
    put(root)
    assert pull("net", "out.onnx").version == 1


def test_a_duplicate_version_is_deleted_and_the_lowest_kept(root, client):
    put(root)
    first = client.get_model_version("net", "1")
    client.create_model_version("net", first.source, first.run_id, first.tags)
    assert put(root).version == 1
    assert [version.version for version in client.search_model_versions()] == [1]


@pytest.mark.parametrize("missing_table", [False, True])
def test_a_store_of_another_mlflow_release_gets_its_remedy(root, missing_table):
    sql(root, "UPDATE alembic_version SET version_num = 'f0f0f0f0f0f0'")
    if missing_table:
        sql(root, "DROP TABLE webhook_events")
    with pytest.raises(OctavoError, match=r"another MLflow release.*mlflow db upgrade"):
        put(root)


def test_a_damaged_store_is_named_and_left_as_it_is(root):
    (root / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(OctavoError, match=r"mlflow.db is damaged.*backup"):
        put(root)
    assert (root / "mlflow.db").read_text() == "not a database" * 100


def test_the_file_store_is_refused_with_the_alternative(root):
    with pytest.raises(OctavoError, match=r"sqlite:///mlflow\.db"):
        put(root, uri="file:./mlruns")
    assert not (root / "mlruns").exists()


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_before_any_work(root, uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(OctavoError, match="Databricks can't be Octavo's store"):
        check_store()


def test_a_newer_format_is_refused_by_name(root, client):
    published = put(root)
    client.set_model_version_tag("net", "1", "octavo.format", "9")
    client.set_tag(published.run_id, "octavo.format", "9")
    for attempt in (lambda: pull("net", "out.onnx"), lambda: put(root), lambda: put(root, seed=1), compare):
        with pytest.raises(OctavoError, match=r"net.* has format version 9"):
            attempt()
