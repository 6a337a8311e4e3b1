"""What the commands that take a MODEL and images share."""

from pathlib import Path

from octavo import runtimes
from octavo.core.errors import OctavoError
from octavo.datasets.builtin import SCHEME
from octavo.measure.predictor import Predictor
from octavo.models.resolve import Resolved


def open_predictor(model: Resolved, runtime: str = runtimes.DEFAULT) -> Predictor:
    return Predictor(model.path, model.spec, model.base, runtime, model.metadata.recipe if model.metadata else None)


def data_source(typed: str | Path | None, model: Resolved) -> str:
    """What was typed, or else the spec's own `data`, which starts at the spec's file."""
    if typed is not None:
        return str(typed)
    if not (own := model.spec.data):
        raise OctavoError("--data: missing. Give a folder of images, a label list, an archive or a URL.")
    return own if "://" in own or own.startswith(SCHEME) else str(model.base / Path(own).expanduser())
