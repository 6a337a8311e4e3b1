"""The version that a result is best held against: the champion, or the one that it took the alias from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from octavo.measure.result import Result
from octavo.tracking.registry import history, lookup
from octavo.tracking.runs import records
from octavo.tracking.runs.measurement import Measurement
from octavo.tracking.store.client import Store, if_present, open_store
from octavo.tracking.store.location import locate
from octavo.tracking.store.names import CHAMPION, SHA256_TAG


@dataclass(frozen=True)
class Rival:
    """`version` is None where the result is the first champion, and `measured` where their scores don't compare."""

    version: int | None
    replaced: bool = False
    measured: Measurement | None = None
    size_mb: float | None = None


def rivals(results: Sequence[Result], root: Path) -> dict[str, Rival]:
    """By name, for the models that have a champion."""
    with open_store(locate(root=root)) as store:
        return {result.name: found for result in results if (found := _rival(store, result))}


def _rival(store: Store, result: Result) -> Rival | None:
    if (version := lookup.holder(store, result.name)) is None:
        return None
    if replaced := version.tags.get(SHA256_TAG) == result.quantized.sha256:
        earlier = history.predecessors(history.moves(store, result.name, CHAMPION), int(version.version))
        version = if_present(store.client.get_model_version, result.name, str(earlier[0])) if earlier else None
        if version is None:
            return Rival(None)
    ours = Measurement.of(result)
    measured = next((each for each in records.measurements(store, version) if _on_same_scale(each, ours)), None)
    return Rival(int(version.version), replaced, measured, float(version.tags.get("size_mb", 0)) or None)


def _on_same_scale(theirs: Measurement, ours: Measurement) -> bool:
    """Without labels, a score is the closeness to one float model."""
    same_weights = bool(theirs.float_hashes & ours.float_hashes)
    return (theirs.data, theirs.metric) == (ours.data, ours.metric) and (ours.by_labels or same_weights)
