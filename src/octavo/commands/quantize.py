"""`octavo quantize`: the pipeline's stages for one model, in one go and with no project."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from octavo.commands.destination import check_destination, own_files
from octavo.commands.opening import data_source
from octavo.core.files import atomic
from octavo.core.scratch import scratch_folder
from octavo.jobs.benchmark import benchmark
from octavo.jobs.calibrate import calibrate
from octavo.jobs.data import split_once
from octavo.jobs.evaluate import evaluate
from octavo.jobs.export import check_exclusions, prepared
from octavo.jobs.quantize import quantize
from octavo.jobs.verdict import judge
from octavo.measure.evaluation import prepare
from octavo.measure.predictor import Predictor
from octavo.measure.result import Result
from octavo.models.resolve import resolve
from octavo.quantizer.engines import engine_of
from octavo.targets import target_of

log = logging.getLogger(__name__)


def quantize_once(
    model: str | Path,
    data: str | Path | None,
    out: Path,
    eval_data: str | Path | None = None,
    overrides: Sequence[str] = (),
    report: Path | None = None,
    register: str | None = None,
) -> Result:
    """Whatever can be refused is refused before calibration starts. `out` appears only once it has been judged."""
    if register is not None:
        from octavo.jobs.publish import check_name, check_store

        check_name(register)
        check_store()
    resolved = resolve(model, overrides)
    spec, base = resolved.spec, resolved.base
    given = [model, *own_files(resolved), data, eval_data]
    check_destination(out, "-o", given)
    if report:
        check_destination(report, "--report", [*given, out])
    engine_of(spec.quant).check(spec.quant)
    reference = prepared(resolved)
    check_exclusions(reference, spec.quant)
    with Predictor(reference, spec, base) as predictor:
        sets = split_once(
            data_source(data, resolved), str(eval_data) if eval_data else None, Path(), spec.quant.samples
        )
        scoring = prepare(sets.evaluation, predictor).dataset

    with scratch_folder() as scratch:
        statistics, quantized = scratch / "statistics.npz", scratch / f"{out.stem}.onnx"
        calibrate(reference, spec, sets.calibration, statistics)
        found = quantize(reference, spec, sets.calibration, statistics, quantized, base)
        scored = evaluate(reference, quantized, spec, scoring, base)
        timed = benchmark(reference, quantized, target_of(spec.quant).runtime, size=spec.preprocess.size)
        name = register or resolved.name
        notes = [f"Assumed: {', '.join(resolved.assumed)}."] if resolved.assumed else []
        notes += found.notes
        result = judge(
            name, spec, reference, quantized, sets.calibration, sets.evaluation, [scored], [timed], found.layers, notes
        )
        with atomic(out) as draft:
            shutil.copyfile(quantized, draft)
        log.info("Wrote %s.", out)
        _hand_over(result, out, report, register, scratch)
    return result


def _hand_over(result: Result, model: Path, report: Path | None, register: str | None, scratch: Path) -> None:
    """Imports Matplotlib and MLflow only for those who ask: they take seconds."""
    if not report and not register:
        return
    from octavo.jobs.report import write_page, write_plots

    page = report or scratch / "report.html"
    write_page([result], page)
    if report:
        log.info("Wrote the report to %s.", report)
    if register:
        from octavo.jobs.publish import publish

        publish(result, model, register, [page, *write_plots(result, scratch / "plots")])
