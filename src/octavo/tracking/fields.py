"""A result as MLflow's names, parameters, metrics and tags."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from octavo.config.spec import Quant
from octavo.measure.result import JUDGED_RUNTIME, Result
from octavo.measure.timing import Timing
from octavo.sources.urls import scrub

_LONGEST = 5000  # MLflow's limits are 6,000 characters for a parameter and 8,000 for a tag


def run_key(result: Result, name: str) -> str:
    """Results with one key are one run: the same file, evaluation images, gate, machine, threads and batch."""
    parts = [name, result.quantized.sha256, result.evaluation_data.sha256]
    parts += [result.spec.gate.model_dump_json(), result.benchmark.machine.model_dump_json()]
    if (timing := result.benchmark.quantized) and (timing.threads, timing.batch) != (1, 1):
        parts.append(f"{timing.threads} threads, batch {timing.batch}")
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def recipe(quant: Quant) -> str:
    """A few words that tell this recipe from others: its granularity, and whatever isn't the default."""
    words = [] if quant.mode == "fp16" else ["per-channel" if quant.per_channel else "per-tensor"]
    for key, value in quant.model_dump(exclude_defaults=True, exclude={"per_channel"}).items():
        shown = f"{len(value)} patterns" if key == "exclude" and len(value) > 1 else _text(value).strip('["]')
        words.append(shown if key in ("engine", "mode", "calibration", "target") else f"{key}={shown}")
    return " ".join(words)[:120]


def params(result: Result, name: str) -> dict[str, str]:
    """Under the names that params.yaml and `-S` use."""
    spec = result.spec.model_dump(mode="json", exclude={"version", "classes", "anchors", "quant", "gate"})
    given = {key: value for key, value in spec.items() if value not in (None, [], {})}
    whole = {"quant": result.spec.quant.model_dump(mode="json"), "gate": result.spec.gate.model_dump(mode="json")}
    found = dict(_flatten({"model": name, **whole, **given}))
    if timing := result.benchmark.quantized:
        found |= {"benchmark.threads": timing.threads, "benchmark.batch": timing.batch}
    return {key: clip(_text(value)) for key, value in found.items()}


def metrics(result: Result) -> dict[str, float]:
    """Bare names are the quantized file's on ONNX Runtime; others start with `float_`, or the runtime's name."""
    found = {
        "speedup": result.speedup.value,
        "speedup_low": result.speedup.low,
        "speedup_high": result.speedup.high,
        "size_mb": result.quantized.bytes / 1e6,
        "float_size_mb": result.reference.bytes / 1e6,
        "size_ratio": result.size_ratio,
    }
    for evaluation in result.evaluations:
        own = {key: estimate.value for key, estimate in evaluation.quantized.metrics.items()}
        own |= {f"float_{key}": estimate.value for key, estimate in evaluation.reference.metrics.items()}
        if evaluation.agrees is not None:
            own["agrees"] = float(evaluation.agrees)
        found |= _on(evaluation.runtime, own)
    if drop := result.evaluation.drops.get(result.metric):
        found |= {"drop": drop.value, "drop_low": drop.low, "drop_high": drop.high}
    for benchmark in result.benchmarks:
        found |= _on(benchmark.runtime, _times(benchmark.quantized, "") | _times(benchmark.reference, "float_"))
    if profile := result.benchmark.quantized_profile:
        found["integer_share"] = profile.integer_share
    return found


def headline(result: Result) -> dict[str, str]:
    """The tags of a version, for the registry's pages, which show no metrics."""
    numbers = {result.metric: f"{result.score.value:.2f}", "speedup": f"{result.speedup.value:.2f}"}
    numbers["size_mb"] = f"{result.quantized.bytes / 1e6:.3g}"
    return numbers | verdict(result)


def verdict(result: Result) -> dict[str, str]:
    """The tags that runs and versions share."""
    judged, images = result.verdict, result.evaluation_data
    found = {
        "verdict": judged.status,
        "accuracy": "verified" if judged.verified else "accuracy not verified",
        "recipe": recipe(result.spec.quant),
        "data": images.name,
        "reason": " ".join(judged.reasons),
        "note": " ".join(dict.fromkeys(filter(None, (images.note, *result.notes)))),
    }
    return {key: clip(value) for key, value in found.items() if value}


def clip(text: str) -> str:
    """Free text as it may be stored: without credentials, and within MLflow's limits."""
    text = scrub(text).replace("\0", "")
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def plain(text: str) -> str:
    """Users' text, which must not turn into Markdown or HTML."""
    line = " ".join(clip(text).split())
    return re.sub(r"[\\`*_\[\]<>&|#!~]", lambda mark: f"&#{ord(mark[0])};", line)


def _on(runtime: str, values: dict[str, float]) -> dict[str, float]:
    return values if runtime == JUDGED_RUNTIME else {f"{runtime}_{key}": value for key, value in values.items()}


def _times(timing: Timing | None, prefix: str) -> dict[str, float]:
    keys = ("p50_ms", "p90_ms", "p99_ms", "throughput")
    return {f"{prefix}{key}": getattr(timing, key) for key in keys} if timing else {}


def _flatten(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        # The keys of these two are the user's, and may hold characters that MLflow refuses in a name.
        if isinstance(value, Mapping) and key not in ("args", "shapes"):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _text(value: object) -> str:
    """As YAML writes it, so that `true` here is `true` in params.yaml."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
