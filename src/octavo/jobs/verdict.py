"""Brings a model's files, scores and timings together, and judges them."""

from collections.abc import Sequence
from pathlib import Path

from octavo.config.spec import Spec
from octavo.core import files
from octavo.datasets.dataset import Dataset
from octavo.measure import gate, intervals
from octavo.measure.benchmark import Benchmark
from octavo.measure.layers import Layer
from octavo.measure.result import Evaluation, Images, ModelFile, Result
from octavo.quantizer.engines import engine_of
from octavo.targets import target_of
from octavo.tasks import task_type
from octavo.tasks.own_metric import OWN


def judge(
    name: str,
    spec: Spec,
    reference: Path,
    quantized: Path,
    calibration: Dataset,
    evaluation: Dataset,
    evaluations: Sequence[Evaluation],
    benchmarks: Sequence[Benchmark],
    layers: Sequence[Layer] = (),
    notes: Sequence[str] = (),
) -> Result:
    """`evaluations` and `benchmarks` must each hold the judged runtime's. `notes` are shown wherever the result is."""
    runtime = target_of(spec.quant).runtime
    scored = next(found for found in evaluations if found.runtime == runtime)
    timed = next(found for found in benchmarks if found.runtime == runtime)
    assert timed.reference and timed.quantized, "this runtime has just scored both files"
    speedup = intervals.speedup(timed.reference.rounds_ms, timed.quantized.rounds_ms)
    before, after = (ModelFile(sha256=files.sha256(path), bytes=path.stat().st_size) for path in (reference, quantized))
    speed = gate.Speed(speedup, timed.machine.cpu_class, timed.int8_gain)
    advice = engine_of(spec.quant).accuracy_advice(spec.quant)
    scored_on = evaluation.holding(map(task_type(spec.task).own_labels, evaluation.samples))
    return Result(
        name=name,
        spec=spec.model_copy(update={"gate": gate.with_default_limits(spec.gate)}),
        reference=before,
        quantized=after,
        calibration_data=_describe(calibration, labelled=False),
        evaluation_data=_describe(scored_on, labelled=bool(scored.drops.keys() - {OWN.name})),
        evaluations=tuple(evaluations),
        benchmarks=tuple(benchmarks),
        layers=tuple(layers),
        notes=tuple(dict.fromkeys([*notes, *filter(None, [evaluation.note])])),
        metric=gate.judged_metrics(spec, scored, evaluation.stand_in)[0].name,
        speedup=speedup,
        verdict=gate.judge(spec, scored, speed, after.bytes / before.bytes, evaluation.stand_in, advice),
    )


def _describe(images: Dataset, labelled: bool) -> Images:
    return Images(
        name=images.source,
        sha256=images.digest(labelled),
        samples=len(images),
        labelled=labelled,
        stand_in=images.stand_in,
        note=images.note,
    )
