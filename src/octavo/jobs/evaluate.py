"""The evaluate stage: the float and the quantized file on the same images, on one runtime."""

import logging
from contextlib import ExitStack
from pathlib import Path

from octavo.config.spec import Quant, Spec
from octavo.core.parallel import in_parallel
from octavo.datasets.dataset import Dataset
from octavo.measure.evaluation import accumulate, compare
from octavo.measure.label_check import PROBES
from octavo.measure.labels import prepare
from octavo.measure.makers import MOST_IMAGES, check_file
from octavo.measure.makers.base import ToolCheck
from octavo.measure.predictor import Predictor, stream
from octavo.measure.result import Evaluation, FilePort
from octavo.metrics import own_metric
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes import runtime_named
from octavo.runtimes.base import CannotRun
from octavo.runtimes.litert.runner import Details, Program
from octavo.targets import target_of
from octavo.tasks import metric_named

log = logging.getLogger(__name__)

SECOND_OPINION = 32  # images for a runtime that the gate doesn't judge, unless a limit is given


def evaluate(
    reference: Path,
    quantized: ModelFile,
    spec: Spec,
    images: Dataset,
    base: Path,
    runtime: str | None = None,
    limit: int | None = None,
    metric: own_metric.Function | None = None,
) -> Evaluation:
    """`runtime` defaults to the one that the gate judges. On any other, a file that can't run is only a finding."""
    judged_runtime = target_of(spec.quant).runtime
    runtime = runtime or judged_runtime
    judged = runtime == judged_runtime
    sample = images.first(limit or (None if judged else SECOND_OPINION))
    if len(sample) < len(images):
        log.info("%s is scored on a sample: %d of the %d images.", runtime, len(sample), len(images))
    try:
        with ExitStack() as stack:

            def load(file: tuple[Path, Quant | None]) -> Predictor:
                return stack.enter_context(Predictor(file[0], spec, base, runtime, file[1], sample))

            each = in_parallel if runtime_named(runtime).has_jit else map  # compiling takes seconds, on one core
            before, after = each(load, [(reference, None), (quantized.path, spec.quant)])
            data = prepare(sample, before, probes=PROBES if judged else 0)
            evaluation = compare(data, after, before, runtime, metric)
            evaluation = evaluation.model_copy(update={"precision": before.precision})
            if judged and (target := target_of(spec.quant)).checked_by:
                rows = stream(sample.first(MOST_IMAGES), [before, after])
                feeds = ((before.feeder.join([a.sample.feed]), after.feeder.join([b.sample.feed])) for a, b in rows)
                evaluation = _on_device(evaluation, quantized, check_file(quantized.path, target, reference, feeds))
            if not judged:
                with Predictor(quantized.path, spec, base, judged_runtime, spec.quant, sample) as usual:
                    between = accumulate(data.unlabelled(), after, usual, description=None).model.statistics()
                values = {name: statistic.value for name, statistic in between.items()}
                evaluation = _with_agreement(evaluation, values, judged_runtime)
    except CannotRun as error:
        if judged:
            raise
        log.warning("%s", error)
        return Evaluation(runtime=runtime, error=str(error))
    return as_on_stand_ins(evaluation) if images.stand_in else evaluation


def _on_device(evaluation: Evaluation, file: ModelFile, tools: tuple[ToolCheck, ...]) -> Evaluation:
    def port(details: Details) -> FilePort:
        scale, zero = details["quantization"] if details["quantization"][0] else (None, None)
        name, dtype, shape = details["name"], details["dtype"].__name__, details["shape"].tolist()
        return FilePort(name=name, dtype=dtype, shape=shape, scale=scale, zero_point=zero)

    found: dict[str, object] = {"tools": tools}
    if not file.is_onnx:
        program = Program(file.path.read_bytes(), file.path.name, threads=1)
        found |= {"file_inputs": tuple(map(port, program.taken)), "file_outputs": tuple(map(port, program.given))}
    return evaluation.model_copy(update=found)


def _with_agreement(evaluation: Evaluation, between: dict[str, float], judged_runtime: str) -> Evaluation:
    """One tie rounded the other way grows as large as the quantization noise, so that noise is the yardstick."""
    own = evaluation.quantized.metrics
    compared = [metric for metric in map(metric_named, between) if metric.tolerance is not None and metric.name in own]
    agrees = all(m.distance(between[m.name]) <= max(1, 2 * m.distance(own[m.name].value)) for m in compared)
    if not agrees:
        log.warning(
            "%s and %s disagree on the quantized file (%s). On x86 without VNNI, the sums of a file from the stock "
            "engine can saturate: try quant.engine=octavo.",
            evaluation.runtime,
            runtime_named(judged_runtime).title,
            ", ".join(f"{name} {value:.1f}" for name, value in between.items()),
        )
    return evaluation.model_copy(update={"agreement": between, "agrees": agrees if compared else None})


def as_on_stand_ins(evaluation: Evaluation) -> Evaluation:
    """Drops the metrics that would mislead on stand-in photographs, unless the task has no others."""
    measured = evaluation.quantized.metrics
    metrics = {name: value for name, value in measured.items() if metric_named(name).holds_on_stand_ins} or measured
    return evaluation.model_copy(update={"quantized": evaluation.quantized.model_copy(update={"metrics": metrics})})
