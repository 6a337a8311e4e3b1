"""A saved view for MLflow's table of runs, which otherwise shows no metric until a person picks some."""

import json

_KEY = "octavo"
_METRICS = ("top1", "map", "drop", "speedup", "size_mb", "flips", "agreement", "drift_px", "sqnr_db")
_COLUMNS = ["tags.`verdict`", *(f"metrics.`{name}`" for name in _METRICS)]
_STATE = {"selectedColumns": _COLUMNS, "columnWidths": dict.fromkeys(_COLUMNS, 90)}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # opens the UI on runs, not on traces
    f"mlflow.sharedViewState.{_KEY}": json.dumps({"name": "Octavo", "createdAt": 0, "state": json.dumps(_STATE)}),
}


def page(experiment: str) -> str:
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"
