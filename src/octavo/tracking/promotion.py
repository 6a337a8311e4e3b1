"""Moving the `champion` alias by hand."""

import logging
import tempfile
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from octavo.core.errors import OctavoError
from octavo.tracking import champion, fields, history, registry
from octavo.tracking.names import Reference
from octavo.tracking.store import Store, if_present

log = logging.getLogger(__name__)


def promote(store: Store, reference: Reference, who: str, why: str) -> history.Move | None:
    """None where the version is champion already."""
    version, holder = registry.version(store, reference), champion.current(store, reference.name)
    if holder is not None and holder.version == version.version:
        return None
    return _crown(store, version, holder, who, why, rollback=False)


def roll_back(store: Store, name: str, who: str, why: str) -> history.Move:
    """Gives the alias back to the latest earlier champion that still exists."""
    registry.model(store, name)
    holder = champion.current(store, name)
    for number in history.predecessors(history.moves(store, name), int(holder.version) if holder else None):
        if if_present(store.client.get_model_version, name, str(number)):
            version = registry.version(store, Reference(name, version=number))
            return _crown(store, version, holder, who, why, rollback=True)
    raise OctavoError(
        f"{name} has no earlier champion to roll back to. Name a version: `octavo promote {name}/VERSION --why REASON`."
    )


def _crown(
    store: Store, version: ModelVersion, holder: ModelVersion | None, who: str, why: str, *, rollback: bool
) -> history.Move:
    with tempfile.TemporaryDirectory() as folder:
        registry.download(store, version, Path(folder, "check.onnx"))  # a champion that can't be pulled is an outage
    if doubt := registry.doubt(version):
        log.warning("%s", doubt)
    return history.move(store, version, holder, who, fields.clip(why), rollback=rollback)
