"""What makes two results one run: the same set-up, and the same scores from it."""

import hashlib
import json
import math
from functools import cache

from mlflow.entities import Run
from pydantic_core import to_json

from octavo.config.spec import Gate
from octavo.gate.limits import changed_limits, with_default_limits
from octavo.measure.result import Result
from octavo.sources.cache import made_by
from octavo.tracking.runs import fields
from octavo.tracking.runs.measurement import Measurement

KEY_TAG = "octavo.key"
SCORES_TAG = "octavo.scores"
BUILD_TAG = "octavo.build"
# The gate's keys in format version 1, in the order that its runs' keys were hashed in. Never add to these.
_FIRST_GATE_KEYS = "max_drop max_flips min_agreement max_drift min_sqnr min_speedup max_size min_float"


def tags(result: Result, name: str) -> dict[str, str]:
    return {KEY_TAG: key(result, name), SCORES_TAG: json.dumps(fields.scores(result)), BUILD_TAG: build()}


def key(result: Result, name: str) -> str:
    """A hash of the set-up: the file, the evaluation images, the gate, the machine, the threads and the batch.

    The makers' tools that were there to check the file count too, so that installing one leads to a new run.
    """
    parts = [name, result.quantized.sha256, result.evaluation_data.sha256]
    parts += [_gate_json(result.spec.gate), result.benchmark.machine.model_dump_json(exclude_none=True)]
    if (timing := result.benchmark.quantized) and (timing.threads, timing.batch) != (1, 1):
        parts.append(f"{timing.threads} threads, batch {timing.batch}")
    parts += [check.tool for check in result.evaluation.tools if check.status != "undecided"]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@cache
def build() -> str:
    """A hash of Octavo's code and of the libraries that shape its files. An upgrade of any of them changes it."""
    libraries = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript", "pillow", "scipy", "torch")
    return hashlib.sha256(json.dumps(made_by(libraries, "**/*.py")).encode()).hexdigest()[:16]


def has_scores(run: Run, result: Result) -> bool:
    """Whether a run of this set-up has the result's scores.

    The scores themselves are compared, since no list of their causes is complete: a decoder is any Python code.
    A score that only one side has, such as one that a release added, makes no difference.
    """
    logged, measured = _scores(run), fields.scores(result)
    return result.metric in logged and all(_same(logged[name], measured[name]) for name in logged.keys() & measured)


def are_duplicates(run: Run, other: Run) -> bool:
    """Whether two runs of one set-up say exactly the same, so that one may be deleted."""
    same_scores = run.data.tags.get(SCORES_TAG) == other.data.tags.get(SCORES_TAG)
    return same_scores and Measurement.read(run).eligible == Measurement.read(other).eligible


def _gate_json(gate: Gate) -> str:
    """A later key counts only where it is not at its default."""
    limits = with_default_limits(gate).model_dump()
    return to_json({key: limits[key] for key in _FIRST_GATE_KEYS.split()} | changed_limits(gate)).decode()


def _scores(run: Run) -> dict[str, float]:
    if SCORES_TAG in run.data.tags:
        return dict(json.loads(run.data.tags[SCORES_TAG]))
    # A run of format 1 has its scores among its metrics, which are missing where it was interrupted.
    measurement = Measurement.read(run)
    return {**run.data.metrics, measurement.metric: measurement.score}


def _same(logged: float, measured: float) -> bool:
    """Another version of a library may add in another order, which shows in the last digits."""
    both_nan = math.isnan(logged) and math.isnan(measured)
    return both_nan or math.isclose(logged, measured, rel_tol=1e-6, abs_tol=1e-6)
