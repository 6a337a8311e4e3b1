"""Float, ONNX Runtime's stock recipes, NNCF and Octavo side by side, as the tables of docs/benchmarks.md.

python -m benchmarks.suite --case SPEC CALIBRATION EVALUATION [--case ...] --out tables.md
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import peers
from benchmarks.cases import Case, Scores, parser, table
from octavo import runtimes
from octavo.measure.profile import profile
from octavo.measure.timing import machine_lock
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.machine import VNNI, fingerprint

ORT = "onnxruntime"
STOCK = "stock per-channel"
BATCH = 16
LOADS = 3  # two loads of one file can differ by a tenth, so the best counts
SHOWN = ("flips", "drift_px", "agreement_map", "sqnr_db")

Files = dict[str, tuple[Path, str]]


@dataclass(frozen=True)
class Row:
    case: Case
    files: Files
    scores: dict[str, Scores]
    single: dict[str, float]
    batched: dict[str, float]


def contenders(case: Case, with_nncf: bool) -> Files:
    files = {
        "stock per-tensor": (case.quantized("per-tensor", engine=ORT, per_channel=False, weights="uint8"), ORT),
        STOCK: (case.quantized("per-channel", engine=ORT), ORT),
    }
    if with_nncf:
        files["NNCF"] = peers.nncf_file(case, ORT), ORT
        files["NNCF on OpenVINO"] = peers.nncf_file(case, "openvino"), "openvino"
    files["Octavo"] = case.quantized("octavo"), ORT
    if fingerprint().cpu_class == VNNI:
        files[f"Octavo, {VNNI}"] = case.quantized(f"octavo-{VNNI}", target=VNNI), ORT
    return files


def milliseconds(case: Case, files: Files, threads: int, batch: int, loads: int, runs: int) -> dict[str, float]:
    """The lower quartile of interleaved rounds. Empty where the model's batch is fixed at another size."""
    files, found = {"float": (case.reference, ORT), **files}, []
    clock = time.process_time if threads == 1 else time.perf_counter  # CPU time is steadier on a shared machine

    def lap(runner: runtimes.Runner, feed: runtimes.Feed) -> float:
        if batch == 1:
            runner.run(feed)  # brings a small model back into the caches
        start = clock()
        runner.run(feed)
        return 1e3 * (clock() - start)

    for _ in range(loads):
        with ExitStack() as stack:
            runners = [
                stack.enter_context(runtimes.load(*file, threads=threads, for_timing=True)) for file in files.values()
            ]
            if isinstance(fixed := runners[0].inputs[0].shape[0], int) and fixed != batch:
                return {}
            feed = random_feed(runners[0].inputs, batch)
            with machine_lock():
                found.append(np.percentile([[lap(r, feed) for r in runners] for _ in range(runs)], 25, axis=0))
    return dict(zip(files, np.min(found, axis=0), strict=True))


def gain(times: dict[str, float], name: str) -> float:
    return min(times["float"], times[STOCK]) / times[name]


def tables(rows: list[Row]) -> str:
    names, machine = list(rows[0].files), fingerprint()
    main, batched, limits = [], [], []
    best = names[-1]  # Octavo's file for this CPU
    for row in rows:
        metric = next(name for name in SHOWN if name in row.scores["Octavo"])
        cells = [
            f"{row.scores[n][metric]:.{2 if metric == 'drift_px' else 1}f} / {row.single['float'] / row.single[n]:.2f}×"
            for n in names
        ]
        main.append([row.case.name, metric, f"{row.single['float']:.2f}", *cells, f"{gain(row.single, best):.2f}×"])
        if row.batched:
            ratios = [f"{row.batched['float'] / row.batched[name]:.2f}×" for name in names]
            batched.append([row.case.name, f"{row.batched['float']:.1f}", *ratios, f"{gain(row.batched, best):.2f}×"])
        ours = row.files[best][0]
        found, label = profile(ours), next((name for name in ("top1", "map") if name in row.scores["float"]), None)
        limits.append(
            [
                row.case.name,
                f"{label} {row.scores['float'][label]:.1f} → {row.scores[best][label]:.1f}" if label else "",
                f"{ours.stat().st_size / row.case.reference.stat().st_size:.3f}",
                f"{found.integer_share:.0%}",
                ", ".join(f"{operator.op} {operator.share:.0%}" for operator in found.operators[:3]),
            ]
        )
    over = "last over the faster of float and stock"
    means = {name: geometric_mean(gain(row.single, name) for row in rows) for name in names if "Octavo" in name}
    return "\n\n".join(
        [
            f"{machine.cpu} ({machine.cpu_class}). One thread, batch 1; a cell is score / speed over float.",
            table(["model", "score", "float, ms", *names, over], main),
            "Geometric mean over the faster of float and stock per-channel: "
            + "; ".join(f"{mean:.2f}× for {name}" for name, mean in means.items()),
            f"{machine.cores} threads, batch {BATCH}, for the models whose batch is free.",
            table(["model", "float, ms", *names, over], batched),
            table(["model", "float → Octavo", "size over float", "multiply-adds in int8", "slowest operators"], limits),
        ]
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--no-nncf", action="store_true")
    options.add_argument("--out", type=Path, help="a Markdown file for the tables")
    arguments, rows = options.parse_args(), []
    for given in arguments.case:
        case = Case.open(*given, arguments.work)
        files = contenders(case, not arguments.no_nncf)
        single, batched = (
            milliseconds(case, files, 1, 1, LOADS, 8),
            milliseconds(case, files, fingerprint().cores, BATCH, 1, 5),
        )
        rows.append(Row(case, files, case.scores(files, arguments.limit), single, batched))
        if arguments.out:
            arguments.out.write_text(tables(rows) + "\n", encoding="utf-8")
    print(tables(rows))


if __name__ == "__main__":
    main()
