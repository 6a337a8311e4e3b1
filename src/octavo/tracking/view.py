"""A saved view for MLflow's table of runs, which otherwise shows no metric until a person picks some."""

import json

from octavo.tasks import headline_metrics

_KEY = "octavo"
_VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
# How our own JSON of the view begins. MLflow's UI writes it without spaces when a person saves over it.
_OURS = '{"name": "Octavo", "createdAt": 0,'


def experiment_tags() -> dict[str, str]:
    names = [*(metric.name for metric in headline_metrics()), "drop", "speedup", "size_mb"]
    columns = ["tags.`verdict`", *(f"metrics.`{name}`" for name in names)]
    state = {"selectedColumns": columns, "columnWidths": dict.fromkeys(columns, 90)}
    return {
        "mlflow.experimentKind": "custom_model_development",  # opens the UI on runs, not on traces
        _VIEW_TAG: json.dumps({"name": "Octavo", "createdAt": 0, "state": json.dumps(state)}),
    }


def is_ours(value: str) -> bool:
    """Whether a tag holds a view as some release of Octavo wrote it, which a newer one may replace."""
    return value.startswith(_OURS)


def page(experiment: str) -> str:
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"
