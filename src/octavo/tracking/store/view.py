"""A saved view for MLflow's table of runs, which otherwise shows no metric until a person picks some."""

import json

WELCOME = "/octavo/{}"  # the page of `ui/app.py`, for an experiment
_KEY = "octavo"
_NAME = "attributes.`Run Name`"
_VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
# How our own JSON of the view begins. MLflow's UI writes it without spaces when a person saves over it.
_OURS = '{"name": "Octavo", "createdAt": 0,'


def state() -> dict[str, object]:
    widths = {
        _NAME: 460,  # it holds the whole decision, and the other columns may be scrolled out of sight
        "tags.`float_weights`": 120,
        "tags.`verdict`": 130,
        "tags.`score`": 160,
        "metrics.`speedup`": 100,
        "metrics.`size_mb`": 100,
        "metrics.`drop`": 90,
        "params.`model`": 110,
        "tags.`recipe`": 190,
    }
    # MLflow applies the widths only to the columns that the order lists.
    return {"selectedColumns": list(widths)[1:], "columnOrder": list(widths), "columnWidths": widths}


def experiment_tags() -> dict[str, str]:
    return {
        "mlflow.experimentKind": "custom_model_development",  # opens the UI on runs, not on traces
        _VIEW_TAG: json.dumps({"name": "Octavo", "createdAt": 0, "state": json.dumps(state())}),
    }


def is_ours(value: str) -> bool:
    """Whether a tag holds a view as some release of Octavo wrote it, which a newer one may replace."""
    return value.startswith(_OURS)


def runs_page(experiment: str) -> str:
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"


def shared_page(experiment: str) -> str:
    """For a server that isn't ours. It shows the view until a reload, unless the person saves it as their own."""
    return f"{runs_page(experiment)}&viewStateShareKey={_KEY}"
