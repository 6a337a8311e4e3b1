"""Brings a model's files, scores and timings together, and judges them."""

from collections.abc import Sequence
from pathlib import Path

from octavo.config.spec import Spec
from octavo.datasets.dataset import Dataset
from octavo.gate.accuracy import judged_metrics
from octavo.gate.actions import actions, few_samples_warning
from octavo.gate.evidence import KB, Evidence
from octavo.gate.float_layers import float_layers
from octavo.gate.limits import with_default_limits
from octavo.gate.retry import Retry
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.graph import metadata
from octavo.measure import intervals
from octavo.measure.benchmark import Benchmark
from octavo.measure.result import Evaluation, FileDigest, Images, Quantization, Result
from octavo.metrics.own_metric import OWN
from octavo.quantizer.model_file import ModelFile
from octavo.targets import target_of
from octavo.tasks import task_named

SEARCH_FAILED = (
    "No file that the search tried kept the limits, with its margin, on the calibration images. This is the most exact."
)


def judge(
    name: str,
    spec: Spec,
    reference: Path,
    quantized: ModelFile,
    calibration: Dataset,
    evaluation: Dataset,
    evaluations: Sequence[Evaluation],
    benchmarks: Sequence[Benchmark],
    quantization: Quantization,
    retry: Retry,
    notes: Sequence[str] = (),
) -> Result:
    """`evaluations` and `benchmarks` must each hold the judged runtime's. `notes` are shown wherever the result is."""
    runtime = target_of(spec.quant).runtime
    scored = next(found for found in evaluations if found.runtime == runtime)
    timed = next(found for found in benchmarks if found.runtime == runtime)
    assert timed.reference and timed.quantized, "this runtime has just scored both files"
    speedup = intervals.speedup(timed.reference.rounds_ms, timed.quantized.rounds_ms)
    before, after = (FileDigest(sha256=file.sha256, bytes=file.size) for file in (ModelFile(reference), quantized))
    speed = Speed(speedup, timed.machine.cpu_class, timed.int8_gain, timed.quantized.device)
    evidence = Evidence(
        scored,
        speed,
        size_ratio=after.bytes / before.bytes,
        file_kb=after.bytes / KB,
        layers=quantization.layers,
        float_layers=float_layers(spec, quantized.path, quantization.layers),
        calibration_samples=len(calibration),
        stand_in=evaluation.stand_in,
        scored_on_calibration=share_images(calibration, evaluation),
    )
    verdict = decide(spec, evidence)
    search_failed = quantization.trials and not any(trial.keeps_limits for trial in quantization.trials)
    warnings = [
        SEARCH_FAILED if search_failed and verdict.status != "pass" else None,
        few_samples_warning(spec.quant, len(calibration)),
        evaluation.note,
    ]
    return Result(
        name=name,
        spec=spec.model_copy(update={"gate": with_default_limits(spec.gate)}),
        reference=before,
        quantized=after,
        calibration_data=_describe(calibration, labelled=False),
        evaluation_data=describe_scored(spec, evaluation, scored),
        evaluations=tuple(evaluations),
        benchmarks=tuple(benchmarks),
        layers=quantization.layers,
        notes=tuple(dict.fromkeys([*notes, *quantization.notes, *filter(None, warnings)])),
        metric=judged_metrics(spec, scored, evaluation.stand_in)[0].name,
        speedup=speedup,
        verdict=verdict.model_copy(update={"actions": actions(spec, verdict, evidence, retry)}),
        trials=quantization.trials,
        source_sha256=stamped.hashes.get("source") if (stamped := metadata.read(reference)) else None,
    )


def share_images(calibration: Dataset, evaluation: Dataset) -> bool:
    return bool(_hashes(calibration) & _hashes(evaluation))


def describe_scored(spec: Spec, images: Dataset, scored: Evaluation) -> Images:
    own_labels = task_named(spec.task).scoring.own_labels
    scored_on = images.read_as(spec.labels).holding(map(own_labels, images.samples))
    return _describe(scored_on, labelled=bool(scored.drops.keys() - {OWN.name}))


def assumption_notes(assumed: Sequence[str]) -> list[str]:
    """A note for the result on the settings that Octavo had to assume, if there were any."""
    return [f"Assumed: {', '.join(assumed)}."] if assumed else []


def _hashes(images: Dataset) -> set[str]:
    return {sample.sha256 for sample in images.samples if sample.sha256}


def _describe(images: Dataset, labelled: bool) -> Images:
    return Images(
        name=images.source,
        sha256=images.digest(labelled),
        samples=len(images),
        labelled=labelled,
        stand_in=images.stand_in,
        note=images.note,
    )
