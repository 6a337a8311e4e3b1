"""Judges the entries of a race, and names its winner."""

from collections.abc import Sequence
from pathlib import Path

from octavo.config.spec import Quant
from octavo.gate.accuracy import judged_metrics
from octavo.gate.actions import few_samples_warning
from octavo.gate.evidence import Evidence
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.jobs.data import Splits
from octavo.jobs.entries import Entry
from octavo.jobs.judge import describe_scored, share_images
from octavo.jobs.race import Track
from octavo.measure import intervals
from octavo.measure.race import Race, Row
from octavo.metrics.statistics import Estimate
from octavo.report import race as wording

# Speed and size decide nothing in the verdict of a row.
ACCURACY_ONLY = {"min_speedup": 0, "max_size": 1, "max_file_kb": None}


def standings(track: Track, entries: Sequence[Entry], sets: Splits, plot: Path, notes: Sequence[str]) -> Race:
    """`entries` are scored and timed, and the fastest comes first."""
    reference = next(entry for entry in entries if entry.is_reference)
    spec, stand_in = reference.spec, sets.evaluation.stand_in
    metric = judged_metrics(spec, reference.evaluation, stand_in)[0].name
    rows = [_row(entry, reference, sets, metric, track.machine.cpu_class) for entry in entries]
    usual = rows[entries.index(reference)]
    winner = next((row for row in rows if row.keeps_limits), usual)
    won = entries[rows.index(winner)]
    own_notes = won.quantization.notes if won.target else ()
    warnings = (
        few_samples_warning(spec.quant, len(sets.calibration)),
        sets.evaluation.note,
        _other_precision(won),
        _search_may_help(spec.quant, rows[: rows.index(winner)]),
    )
    return Race(
        winner=winner,
        rows=tuple(rows),
        left_out=tuple(track.left_out),
        summary=wording.sentence(winner, usual, rows),
        code=wording.code(winner, track.own_feed(won)),
        plot=plot,
        task=spec.task,
        metric=metric,
        machine=track.machine,
        evaluation_data=describe_scored(spec, sets.evaluation, reference.evaluation),
        notes=(*notes, *own_notes, *filter(None, warnings)),
    )


def _search_may_help(quant: Quant, faster: Sequence[Row]) -> str | None:
    can_search = (quant.engine, quant.mode, quant.search) == ("octavo", "static", False)
    if not (can_search and any(row.target and row.verdict == "fail" for row in faster)):
        return None
    return (
        "A faster file lost too much. To look for the fewest of its layers to leave in float, add -S quant.search=true."
    )


def _other_precision(entry: Entry) -> str | None:
    """A host's CPU may choose another type for float layers than the one that scored the file."""
    scored, timed = entry.evaluation.precision, entry.timing.precision
    if not scored or not timed or scored == timed:
        return None
    return f"The winner was scored in {scored} here, but runs in {timed} on the host. Score it there too."


def _row(entry: Entry, reference: Entry, sets: Splits, metric: str, cpu_class: str) -> Row:
    # The ratio is that of the medians, by which the rows are ranked. Its interval comes from the paired rounds.
    ratio = reference.timing.p50_ms / entry.timing.p50_ms
    paired = intervals.speedup(reference.timing.rounds_ms, entry.timing.rounds_ms)
    speedup = Estimate(value=ratio, low=min(paired.low, ratio), high=max(paired.high, ratio))
    evidence = Evidence(
        entry.evaluation,
        Speed(speedup, cpu_class),
        size_ratio=0,
        stand_in=sets.evaluation.stand_in,
        scored_on_calibration=bool(entry.target) and share_images(sets.calibration, sets.evaluation),
    )
    # The default recipe, since a float entry's may name any target, and a target brings checks of its own.
    gate = entry.spec.gate.model_copy(update=ACCURACY_ONLY)
    verdict = decide(entry.spec.model_copy(update={"gate": gate, "quant": Quant()}), evidence)
    status, keeps_limits, reasons = verdict.status, verdict.eligible, verdict.reasons
    score = entry.evaluation.quantized.metrics.get(metric)
    findings = tuple(each.sentence for each in verdict.checks if each.metric and each.key != "min_float")
    if entry.is_reference:
        score, findings = entry.evaluation.reference.metrics.get(metric), ()
        # It loses nothing against itself, but it fails where its own score is too low.
        reasons = tuple(each.sentence for each in verdict.checks if (each.key, each.status) == ("min_float", "fail"))
        status, keeps_limits = "fail" if reasons else "pass", not reasons
    return Row(
        runtime=entry.runtime,
        target=entry.target_name,
        file=entry.path,
        ms=entry.timing.p50_ms,
        verdict=status,
        keeps_limits=keeps_limits,
        reasons=reasons,
        findings=findings,
        score=score,
        speedup=speedup,
        bytes=entry.path.stat().st_size,
        timing=entry.timing,
    )
