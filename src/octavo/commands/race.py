"""`octavo race`: the fastest way to run a model on one machine, within the gate's accuracy limits."""

import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from octavo.commands.destination import MODEL, PLOT, check_destination, check_folder
from octavo.commands.opening import Data, Model, Opener
from octavo.commands.quantize import check_registry, report_and_register, samples_needed, split_and_check
from octavo.commands.retry import QuantizeAgain
from octavo.core import files
from octavo.core.caller import callers_state_kept
from octavo.core.scratch import scratch_folder
from octavo.jobs.export import check_exclusions, prepared
from octavo.jobs.judge import assumption_notes, judge
from octavo.jobs.race import Track
from octavo.jobs.remeasure import SideBySide
from octavo.jobs.standings import standings
from octavo.measure.race import Race
from octavo.metrics import own_metric
from octavo.quantizer.model_file import ModelFile
from octavo.report import plots

log = logging.getLogger(__name__)


@callers_state_kept()
def race(
    model: Model,
    data: Data | None,
    out: str | Path,
    *,
    eval_data: Data | None = None,
    register: str | None = None,
    overrides: Sequence[str] = (),
    metric: own_metric.Function | None = None,
    host: str | None = None,
) -> Race:
    """Tries the float model and a quantized file on each installed runtime, and leaves the files in the folder `out`.

    The other arguments are those of `quantize`. With `register`, each entry is logged as a run, and the fastest
    quantized file that keeps the limits is registered under that name.
    """
    folder = Path(out).expanduser()
    check_registry(register)
    with scratch_folder() as scratch, ExitStack() as stack:
        given = Opener(scratch, data, overrides)
        resolved = given.model(given.as_source(model), overrides, samples_needed(overrides))
        in_python, metric = metric is not None, metric or own_metric.load(resolved.spec.metric, resolved.base)
        own_data = resolved.base / resolved.data if resolved.data and data is None else None
        inputs = [model, *resolved.files, data, eval_data, own_data]
        check_folder(folder, inputs)
        stem = folder / re.sub(r"[^\w.-]", "_", resolved.name)
        track, plot = Track(resolved, stem, host, stack), Path(f"{stem}.race.png")
        for entry in track.entries:
            check_destination(entry.path, MODEL, inputs)
        check_destination(plot, PLOT, inputs)
        track.check_recipes()
        reference = prepared(resolved)
        check_exclusions(reference, resolved.spec.quant)
        sets, scoring = split_and_check(given, resolved, reference, eval_data, metric)

        track.heat(reference)
        track.quantize(reference, sets.calibration, scratch, metric, scoring.dataset)
        track.score(scoring, metric)
        entries = track.final()
        notes = assumption_notes(resolved.assumed)
        found = standings(track, entries, sets, plot, notes)
        files.write(plot, plots.race(found))
        if register is None:
            return found

        from octavo.jobs.publish import publish_race

        published = None
        if best := next((row for row in found.rows if row.target and row.keeps_limits), None):
            entry = entries[found.rows.index(best)]
            file, settings = ModelFile(entry.path), [*overrides, f"quant.target={best.target}"]
            retry = QuantizeAgain(model, data, entry.path, eval_data, settings, None, register, host, in_python)
            measured = [entry.evaluation], [track.benchmark(entry)], entry.quantization
            result = judge(
                register, entry.spec, reference, file, sets.calibration, sets.evaluation, *measured, retry, notes
            )
            remeasurer = SideBySide(result, reference, file, lambda: sets.evaluation, resolved.base, metric)
            if run_id := report_and_register(result, entry.path, None, register, scratch, remeasurer):
                published = best, run_id
        else:
            log.warning("No quantized file keeps the limits, so %s gets no new version.", register)
        publish_race(found, register, published)
    return found
