"""What the commands that open an MLflow store share."""

from typing import Annotated

import typer

TrackingUri = Annotated[
    str | None,
    typer.Option(metavar="URI", help="The MLflow store. Default: MLFLOW_TRACKING_URI, else the project's mlflow.db."),
]
