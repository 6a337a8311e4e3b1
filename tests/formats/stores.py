"""A sample's run and version, put back into an MLflow store."""

import json
import shutil

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from octavo.tracking.store.location import locate


def restore_store(root, sample, model):
    """Registers the file `model` as version 1 of "net" in the store of `root`, and gives the run's id."""
    stored, client = json.loads(sample.read_text()), MlflowClient(locate(root=root).uri)
    experiment = client.create_experiment("octavo", (root / "artifacts").as_uri(), {"octavo.format": "1"})
    run_id = client.create_run(experiment, tags=stored["run"]["tags"]).info.run_id
    metrics = [Metric(key, value, 0, 0) for key, value in stored["run"]["metrics"].items()]
    client.log_batch(run_id, metrics, [Param(*pair) for pair in stored["run"]["params"].items()])
    client.set_terminated(run_id)
    (root / "model").mkdir()
    shutil.copy(model, root / "model" / "model.onnx")
    client.create_registered_model("net", **stored["model"])
    client.create_model_version("net", (root / "model").as_uri(), run_id, **stored["version"])
    for alias in {
        key.removeprefix("mlflow.octavo.").partition(".")[0] for key in stored["model"]["tags"] if "." in key
    }:
        client.set_registered_model_alias("net", alias, "1")
    return run_id
