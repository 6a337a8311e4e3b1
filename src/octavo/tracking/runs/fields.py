"""A result as MLflow's names, parameters, metrics and tags."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from octavo.config.spec import Gate, Preprocess, Quant
from octavo.gate.limits import with_default_limits
from octavo.measure.result import Result
from octavo.measure.timing import Timing
from octavo.metrics.statistics import Estimate
from octavo.sources.urls import scrub
from octavo.targets import target_of
from octavo.tasks import metric_named
from octavo.tracking.store.names import WEIGHTS_TAG

LONGEST = 5000  # characters in a description or a tag of the registry, which is the tightest of MLflow's limits
_COLUMNS = 70
OPTIONAL_TAGS = {"reason", "action", "note"}  # which a run or version has only where there is something to say


def recipe(quant: Quant) -> str:
    """A few words that tell this recipe from others: its granularity, and whatever isn't the default."""
    quant = target_of(quant).recipe(quant)
    words = [] if quant.mode == "fp16" else ["per-channel" if quant.per_channel else "per-tensor"]
    for key, value in quant.model_dump(exclude_defaults=True, exclude={"per_channel", *target_of(quant).fixed}).items():
        shown = f"{len(value)} patterns" if key == "exclude" and len(value) > 1 else _text(value).strip('["]')
        words.append(shown if key in ("engine", "mode", "calibration", "target") else f"{key}={shown}")
    return " ".join(words)[:120]


def run_name(result: Result, name: str, version: str | None = None, experiment: str | None = None) -> str:
    """The decision first, since MLflow's table always shows the name, and by default little else."""
    metric, outcome = metric_named(result.metric), result.verdict.status.upper()
    figures = f"{metric.show(result.score.value)} {result.speedup.value:.2f}× {result.quantized.bytes / 1e6:.2g}MB"
    which = [name, version and f"v{version}", recipe(result.spec.quant), experiment and f"({experiment})"]
    return f"{outcome} {figures} {' '.join(filter(None, which))}"[:250]


def params(result: Result, name: str) -> dict[str, str]:
    """A run's parameters, under the names that params.yaml and `-S` use."""
    spec = result.spec.model_dump(mode="json", exclude={"version", "classes", "anchors", "reading", "quant", "gate"})
    given = {key: value for key, value in spec.items() if value not in (None, [], {})}
    whole = {
        "quant": result.spec.quant.model_dump(mode="json"),
        "gate": with_default_limits(result.spec.gate).model_dump(mode="json"),
    }
    found = dict(_flatten({"model": name, **whole, **given}))
    if timing := result.benchmark.quantized:
        found |= {"benchmark.threads": timing.threads, "benchmark.batch": timing.batch}
        chosen = {"benchmark.host": result.benchmark.machine.host, "benchmark.precision": timing.precision}
        found |= {key: value for key, value in chosen.items() if value}
    return {key: clip(_text(value)) for key, value in found.items()}


def default_params() -> dict[str, str]:
    """What a run's missing parameter means, where the run is older than the key."""
    whole = {"quant": Quant(), "gate": with_default_limits(Gate()), "preprocess": Preprocess()}
    return {key: _text(value) for key, value in _flatten({k: v.model_dump(mode="json") for k, v in whole.items()})}


def scores(result: Result) -> dict[str, float]:
    """Both models' scores on every runtime, named as in `metrics`."""
    found: dict[str, float] = {}
    for evaluation in result.evaluations:
        own = {key: estimate.value for key, estimate in evaluation.quantized.metrics.items()}
        own |= {f"float_{key}": estimate.value for key, estimate in evaluation.reference.metrics.items()}
        found |= _on(result, evaluation.runtime, own)
    return found


def metrics(result: Result) -> dict[str, float]:
    """Bare names are the quantized file's on the judged runtime; others start with `float_`, or the runtime's name."""
    found = {
        **with_interval("speedup", result.speedup),
        "size_mb": result.quantized.bytes / 1e6,
        "float_size_mb": result.reference.bytes / 1e6,
        "size_ratio": result.size_ratio,
    }
    found |= scores(result)
    for evaluation in result.evaluations:
        if evaluation.agrees is not None:
            found |= _on(result, evaluation.runtime, {"agrees": float(evaluation.agrees)})
    if drop := result.evaluation.drops.get(result.metric):
        found |= with_interval("drop", drop)
    for benchmark in result.benchmarks:
        found |= _on(result, benchmark.runtime, times(benchmark.quantized, "") | times(benchmark.reference, "float_"))
    for tool in result.evaluation.tools:
        off_device = None if tool.off_device is None else sum(tool.off_device.values())
        figures = {"ram_kb": tool.ram_kb, "flash_kb": tool.flash_kb, "operators_off": off_device, "db": tool.decibels}
        figures["accepts"] = None if tool.status == "undecided" else float(tool.status == "pass")
        found |= {f"{tool.tool}_{key}": value for key, value in figures.items() if value is not None}
    if result.benchmark.int8_gain is not None:
        found["int8_gain"] = result.benchmark.int8_gain
    if profile := result.benchmark.quantized_profile:
        found["integer_share"] = profile.integer_share
    return found


def with_interval(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def headline(result: Result) -> dict[str, str]:
    """The tags of a version, for the registry's pages, which show no metrics."""
    numbers = {result.metric: f"{result.score.value:.2f}", "speedup": f"{result.speedup.value:.2f}"}
    numbers["size_mb"] = f"{result.quantized.bytes / 1e6:.3g}"
    return numbers | verdict(result)


def short(sha256: str) -> str:
    """Enough of a hash to tell one model's trainings apart."""
    return sha256[:8]


def verdict(result: Result) -> dict[str, str]:
    """The tags that runs and versions share."""
    judged, images = result.verdict, result.evaluation_data
    found = {
        "verdict": judged.status,
        "accuracy": "verified" if judged.verified else "accuracy not verified",
        "recipe": recipe(result.spec.quant),
        "target": target_of(result.spec.quant).name,
        WEIGHTS_TAG: short(result.float_weights),
        "data": images.name,
        "reason": " ".join(judged.reasons),
        "action": "\n".join(line for action in judged.actions for line in (f"# {action.why}", *action.lines)),
        "note": " ".join(dict.fromkeys(filter(None, (images.note, *result.notes)))),
    }
    return {key: clip(value) for key, value in found.items() if value}


def in_words(result: Result) -> str:
    """The verdict with its actions, in Markdown."""
    blocks = [plain(result.verdict.summary)]
    for action in result.verdict.actions:
        blocks += [plain(action.why), textwrap.indent("\n".join(map(_folded, action.lines)), "    ")]
    return clip("\n\n".join(blocks))


def _folded(command: str) -> str:
    """On several lines that still run as one, since MLflow widens a run's whole page to fit its longest line."""
    rows = [""]
    for word in re.findall(r"""(?:'[^']*'|"[^"]*"|\S)+""", command):  # never within quotes
        if rows[-1] and len(rows[-1]) + len(word) > _COLUMNS:
            rows.append("")
        rows[-1] += f"{word} "
    return "\\\n  ".join(rows).rstrip()


def clip(text: str, limit: int = LONGEST) -> str:
    """Free text as it may be stored: without credentials, and within MLflow's limits."""
    text = scrub(text).replace("\0", "")
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def plain(text: str) -> str:
    """Users' text, which must not turn into Markdown or HTML."""
    line = " ".join(clip(text).split())
    return re.sub(r"[\\`*_\[\]<>&|#!~]", lambda mark: f"&#{ord(mark[0])};", line)


def _on(result: Result, runtime: str, values: dict[str, float]) -> dict[str, float]:
    return values if runtime == result.judged_runtime else {f"{runtime}_{key}": value for key, value in values.items()}


def times(timing: Timing | None, prefix: str) -> dict[str, float]:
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
