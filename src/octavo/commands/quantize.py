"""`octavo quantize`: the pipeline's stages for one model, in one go and with no project."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from octavo.commands.destination import MODEL, REPORT, check_destination
from octavo.commands.opening import Data, Model, Opener
from octavo.commands.retry import QuantizeAgain
from octavo.config.overrides import apply
from octavo.config.spec import located
from octavo.core.caller import callers_state_kept
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.core.scratch import scratch_folder
from octavo.jobs.benchmark import benchmark
from octavo.jobs.calibrate import calibrate
from octavo.jobs.data import CALIBRATION_SHARE, Splits, split
from octavo.jobs.evaluate import evaluate
from octavo.jobs.export import check_exclusions, prepared
from octavo.jobs.faster_float import tell_of_faster_float
from octavo.jobs.judge import assumption_notes, judge
from octavo.jobs.quantize import quantize as quantize_file
from octavo.jobs.remeasure import SideBySide
from octavo.measure.evaluation import accumulate
from octavo.measure.labels import Prepared, prepare
from octavo.measure.predictor import Predictor
from octavo.measure.result import Result
from octavo.metrics import own_metric
from octavo.models.resolve import Resolved
from octavo.models.schema import parse_spec
from octavo.quantizer.engines import check_recipe
from octavo.quantizer.model_file import ModelFile, check_suffix
from octavo.runtimes.remote.host import Host
from octavo.targets import target_of
from octavo.tracking.store.names import check_name

log = logging.getLogger(__name__)

MOST_SCORED = 256  # of `data`. All of `eval_data` is scored.


@callers_state_kept()
def quantize(
    model: Model,
    data: Data | None,
    out: str | Path,
    *,
    eval_data: Data | None = None,
    report: str | Path | None = None,
    register: str | None = None,
    overrides: Sequence[str] = (),
    metric: own_metric.Function | None = None,
    host: str | None = None,
) -> Result:
    """Calibrates on `data` (None means the spec's own), writes the quantized file, and scores, times and judges it.

    `model` may also be a `torch.nn.Module` or an `onnx.ModelProto`. `data` may also be an array, a list of paths, or an
    iterable of batches, such as a `DataLoader`: each an array or tensor, a dict of them by input name, or a pair of
    that and labels.

    `metric(outputs, target)` gives one sample's score, where more is better. The target is the sample's labels, or
    without any, the float model's outputs. The gate then holds the drop in its mean to `gate.max_metric_drop`.

    `host` is another machine to time on, as `ssh` knows it.

    A file that fails the gate is written all the same: look at the result's `verdict`.
    """
    out, report = Path(out), Path(report) if report else None
    # All that can be refused is refused before calibration starts.
    check_registry(register)
    with scratch_folder() as scratch:
        given = Opener(scratch, data, overrides)
        resolved = given.model(given.as_source(model), overrides, samples_needed(overrides))
        spec, base = resolved.spec, resolved.base
        in_python, metric = metric is not None, metric or own_metric.load(spec.metric, base)
        inputs = [model, *resolved.files, data, eval_data]
        check_destination(out, MODEL, inputs)
        target = target_of(spec.quant)
        check_suffix(out, target.suffix)
        if report:
            check_destination(report, REPORT, [*inputs, out])
        check_recipe(spec, base, arrays=resolved.example is not None)
        if host is not None:
            Host(host, target.runtime).close()
        reference = prepared(resolved)
        check_exclusions(reference, spec.quant)
        sets, scoring = split_and_check(given, resolved, reference, eval_data, metric)

        statistics, quantized = scratch / "statistics.npz", ModelFile(scratch / f"{out.stem}{target.suffix}")
        calibrate(reference, located(spec, base), sets.calibration, statistics)
        found = quantize_file(
            reference, located(spec, base), sets.calibration, statistics, quantized.path, base, metric, scoring.dataset
        )
        scored = evaluate(reference, quantized, spec, scoring.dataset, base, metric=metric)
        try:
            timed = benchmark(reference, quantized, size=spec.preprocess.size, example=resolved.example, host=host)
        except OctavoError as error:
            if host is None:
                raise
            _deliver(quantized, out)
            raise OctavoError(f"{error} The file is written, but not judged. Time it with: octavo bench") from error
        notes = assumption_notes(resolved.assumed)
        retry = QuantizeAgain(model, data, out, eval_data, overrides, report, register, host, in_python)
        name, measured = register or resolved.name, ([scored], [timed])
        result = judge(
            name, spec, reference, quantized, sets.calibration, sets.evaluation, *measured, found, retry, notes
        )
        _deliver(quantized, out)
        remeasurer = SideBySide(result, reference, ModelFile(out), lambda: sets.evaluation, base, metric)
        report_and_register(result, out, report, register, scratch, remeasurer)
        tell_of_faster_float(result, reference, out, resolved.example)
    return result


def check_registry(name: str | None) -> None:
    if name is not None:
        from octavo.jobs.publish import check_store

        check_name(name)
        check_store()


def split_and_check(
    given: Opener, resolved: Resolved, reference: Path, eval_data: Data | None, metric: own_metric.Function | None
) -> tuple[Splits, Prepared]:
    """Splits the images, and tries the float model, the labels and the metric on those that will be scored."""
    spec, base = resolved.spec, resolved.base
    whole = given.data(resolved)
    with Predictor(reference, spec, base, data=whole) as predictor:
        if eval_data is None:
            sets = split(whole, None, spec.quant.samples, limit=MOST_SCORED)
        else:
            sets = split(given.other_data(eval_data, resolved), whole, spec.quant.samples)
        scoring = prepare(sets.evaluation, predictor)
        predictor.check_on(scoring.dataset)
        if metric:  # one sample shows whether it works at all
            first = replace(scoring, dataset=scoring.dataset.first(1))
            accumulate(first, predictor, predictor, description=None, metric=metric)
    return sets, scoring


def _deliver(quantized: ModelFile, out: Path) -> None:
    with atomic(out) as draft:
        shutil.copyfile(quantized, draft)
    log.info("Wrote %s.", out)


def samples_needed(overrides: Sequence[str]) -> int | None:
    """How many samples to read from an iterable, which may have no end. Each side gets about twice what it needs."""
    samples = parse_spec(apply({"source": "model"}, overrides), "overrides").quant.samples
    return None if samples == "all" else round(2 * max(samples, MOST_SCORED) / CALIBRATION_SHARE)


def report_and_register(
    result: Result, model: Path, report: Path | None, register: str | None, scratch: Path, remeasurer: SideBySide
) -> str | None:
    """Gives the id of the run, if any. Matplotlib and MLflow take seconds to import, so only those who ask wait."""
    if not report and not register:
        return None
    from octavo.jobs.report import write_page, write_plots

    page = report or scratch / "report.html"
    write_page([result], page, models={result.name: model})
    if report:
        log.info("Wrote the report to %s.", report)
    if register:
        from octavo.jobs.publish import publish

        artifacts = [page, *write_plots(result, scratch / "plots")]
        return publish(result, ModelFile(model), register, artifacts, remeasurer=remeasurer).run_id
    return None
