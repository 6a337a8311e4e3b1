"""A version's model card, in the Markdown that MLflow's UI shows."""

import shlex
from collections.abc import Sequence

import numpy as np
from mlflow.types import TensorSpec

from octavo.config.spec import Spec
from octavo.measure.result import Estimate, Images, Result
from octavo.runtimes import runtime_named
from octavo.targets import target_of
from octavo.tasks import metric_named, task_named
from octavo.tasks.decoder import is_own
from octavo.tracking.registry.standing_note import LONGEST_NOTE
from octavo.tracking.runs.fields import LONGEST, clip, in_words, plain

_SHORTEST_OPENING = 500
_LONGEST_FACT = 600


def card(result: Result, name: str, version: str, inputs: Sequence[TensorSpec]) -> str:
    spec, verdict = result.spec, result.verdict
    notes = [*verdict.reasons, result.evaluation_data.note, *result.notes]
    facts = {
        **_numbers(result),
        "Source": plain(spec.source),
        "Task": plain(", decoded as ".join(filter(None, (spec.task, spec.decode)))),
        "Recipe": plain(", ".join(f"{key}: {value}" for key, value in spec.quant if value not in (None, ()))),
        "Made for": target_of(spec.quant).name,
        "Calibrated on": _images(result.calibration_data),
        "Scored on": _images(result.evaluation_data),
        "Timed on": plain(str(result.benchmark.machine)),
        "Input": plain(_preprocessing(spec)),
        "SHA-256": result.quantized.sha256,
    }
    verdict_blocks = [
        f"**Verdict: {verdict.status}.** {in_words(result)}",
        *(plain(note) for note in dict.fromkeys(notes) if note and note not in verdict.summary),
    ]
    fact_blocks = [
        "\n".join(f"- **{label}:** {clip(fact, _LONGEST_FACT)}" for label, fact in facts.items()),
        f"Get the file, which needs only {runtime_named(result.judged_runtime).title}, and try it on an image:",
        _commands(name, version),
        *(_for_images(spec, name, version) if _takes_images(spec) else _for_arrays(name, version, inputs)),
    ]
    # Where the card is too long for the registry, the free text gives way, so that the commands stay whole.
    rest = "\n\n".join(fact_blocks)
    opening = clip("\n\n".join(verdict_blocks), max(LONGEST - LONGEST_NOTE - len(rest) - 2, _SHORTEST_OPENING))
    return clip(f"{opening}\n\n{rest}", LONGEST - LONGEST_NOTE)


def _numbers(result: Result) -> dict[str, str]:
    metric = metric_named(result.metric)
    score = f"{_interval(result.score)} {metric.unit}".strip()
    if before := result.evaluation.reference.metrics.get(result.metric):
        score += f"; float has {before.value:.2f}"
    speed = f"{_interval(result.speedup)} times float's"
    if (slow := result.benchmark.reference) and (fast := result.benchmark.quantized):
        speed += f"; {fast.p50_ms:.3g} ms against {slow.p50_ms:.3g}"
    size = f"{result.quantized.bytes / 1e6:.3g} MB against {result.reference.bytes / 1e6:.3g}"
    return {"Score": f"{metric.words} {score}", "Speed": speed, "Size": size}


def _interval(estimate: Estimate) -> str:
    return f"{estimate.value:.2f} (95%: {estimate.low:.2f} to {estimate.high:.2f})"


def _images(images: Images | None) -> str:
    if images is None:
        return "no images"
    kind = "stand-in " if images.stand_in else "labelled " if images.labelled else ""
    return f"{images.samples:,} {kind}images of {plain(images.name)}"


def _preprocessing(spec: Spec) -> str:
    how = spec.preprocess
    detail = {"center_crop": f" of {how.crop_fraction:g}", "letterbox": f" ({how.align}, padded with {how.pad})"}
    size = "×".join(map(str, how.size)) if how.size else "the input's size"
    resized = f"{how.resize}{detail.get(how.resize, '')} to {size}, {how.interpolation}"
    if spec.quant.input == "uint8":
        return f"{resized}; RGB pixels from 0 to 255, as {spec.quant.layout.upper()}"
    mean, std = (np.array(values, float).tolist() for values in (how.mean, how.std))
    return f"{resized}; {how.channels.upper()}; then (pixel / {how.divide:g} − {mean}) / {std}"


def _commands(name: str, version: str) -> str:
    reference, file = shlex.quote(f"{name}/{version}"), shlex.quote(f"{name}.int8.onnx")
    return f"```bash\noctavo pull {reference} -o {file}\noctavo predict {file} image.jpg\n```"


def _takes_images(spec: Spec) -> bool:
    """A decoder of the user's own is code, which a registered model never runs."""
    return spec.preprocess.size is not None and not is_own(spec.decode)


def _for_images(spec: Spec, name: str, version: str) -> list[str]:
    lines = ['(answer,) = model.predict(["image.jpg"])', task_named(spec.task).display.printing]
    opening = "Or go from an image to its answers through MLflow, with Octavo installed. Arrays give the raw outputs."
    return [opening, _program(name, version, ["import mlflow"], lines)]


def _for_arrays(name: str, version: str, inputs: Sequence[TensorSpec]) -> list[str]:
    feeds = (f"{port.name!r}: np.zeros({tuple(map(abs, port.shape))}, np.{port.type})" for port in inputs)
    lines = [
        f"outputs = model.predict({{{', '.join(feeds)}}})",
        "print({name: x.shape for name, x in outputs.items()})",
    ]
    opening = "Or load it through MLflow, and replace the zeros with your own arrays:"
    return [opening, _program(name, version, ["import mlflow", "import numpy as np"], lines)]


def _program(name: str, version: str, imports: Sequence[str], lines: Sequence[str]) -> str:
    loading = f"model = mlflow.pyfunc.load_model({f'models:/{name}/{version}'!r})"
    return "\n".join(["```python", *imports, "", loading, *lines, "```"])
