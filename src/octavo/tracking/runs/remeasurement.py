"""A champion's file, measured again beside a new one, and the run that records that."""

import hashlib
import json
from collections.abc import Mapping

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from octavo.measure.champion import Scored, Timed
from octavo.measure.result import Result
from octavo.tasks import metric_named
from octavo.tracking.runs import fields, records
from octavo.tracking.runs.identity import KEY_TAG
from octavo.tracking.runs.measurement import MEASUREMENT_TAG, Measurement, image_ms, margin
from octavo.tracking.store.client import Store
from octavo.tracking.store.names import FORMAT_TAG, RUN_FORMAT, SHA256_TAG, WEIGHTS_TAG

STATUS = "measured again"  # in place of a verdict, since the gate needs the float model, which no store keeps


def measurement(earlier: Measurement, result: Result, scored: Scored, timed: Timed) -> Measurement:
    """Its speed-up is over the new file's float model, so that the two files' figures can be set side by side."""
    score = scored.metrics[result.metric]
    own = {
        "float_sha256": earlier.float_sha256,
        "source_sha256": scored.source_sha256 or earlier.source_sha256,
        "score": score.value,
        "margin": margin(score),
        "change_margin": margin(score),
        "speedup": result.speedup.value / timed.speedup.value,
        "image_ms": image_ms(timed.timing),
    }
    return Measurement.of(result).model_copy(update=own | {"gated": False, "eligible": False})


def log(
    store: Store,
    earlier: Run,
    holder: ModelVersion,
    result: Result,
    scored: Scored,
    timed: Timed,
    origin: Mapping[str, str],
) -> None:
    """Logs a run of the `holder`, with the recipe of its `earlier` run. A repeat adds nothing."""
    name, version = holder.name, str(holder.version)
    found = measurement(Measurement.read(earlier), result, scored, timed)
    setup = [earlier.data.tags[SHA256_TAG], name, found.data, found.machine, found.timing, result.float_weights]
    key = hashlib.sha256(json.dumps([*setup, found.metric, f"{found.score:.6g}"]).encode()).hexdigest()[:32]
    run = next(iter(records.with_key(store, key)), None)
    if run is not None and records.is_finished(run):
        return

    metric, size = metric_named(result.metric), float(holder.tags["size_mb"])
    tags = {
        **{tag: earlier.data.tags[tag] for tag in ("recipe", SHA256_TAG)},
        "verdict": STATUS,
        "target": found.target,
        "data": fields.clip(result.evaluation_data.name),
        "machine": found.machine,
        "score": f"{metric.words} {metric.show(found.score)}",
        "mlflow.note.content": f"Version {version} was measured again, to be compared with a newer file.",
        WEIGHTS_TAG: fields.short(found.source_sha256 or found.float_sha256),
        records.VERSION_TAG: version,
        KEY_TAG: key,
        FORMAT_TAG: str(RUN_FORMAT),
        MEASUREMENT_TAG: found.model_dump_json(),
    }
    title = f"{STATUS.upper()} {metric.show(found.score)} {size:.2g}MB {name} v{version} {tags['recipe']}"
    run = run or records.start(store, title, {**origin, **tags})
    metrics = {key: estimate.value for key, estimate in scored.metrics.items()} | fields.times(timed.timing, "")
    metrics |= {"size_mb": size, **fields.with_interval("new_speedup", timed.speedup)}
    today = {key: value for key, value in fields.params(result, name).items() if _is_setting(key)}
    params = {key: value for key, value in earlier.data.params.items() if not _is_setting(key)} | today
    records.write(store, run, {"evaluation": result.evaluation_data}, metrics, params, tags)
    store.client.set_terminated(run.info.run_id, "FINISHED")


def _is_setting(param: str) -> bool:
    """Whether a parameter says how a file was measured, and not how it was made."""
    return param in ("model", "data") or param.startswith("benchmark.")
