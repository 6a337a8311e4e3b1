"""Float, ONNX Runtime's stock recipe, NNCF and Octavo side by side, as the first tables of docs/benchmarks.md.

python -m benchmarks.suite --case SPEC CALIBRATION EVALUATION [--case ...] --out tables.md
"""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks import peers
from benchmarks.cases import NATIVE, ORT, Case, Scores, heading, on_random_input, parser, score, table
from benchmarks.clock import Files, milliseconds
from octavo import runtimes, targets
from octavo.core.parallel import cores
from octavo.measure.profile import profile

STOCK = "stock"
BATCH = 16


@dataclass(frozen=True)
class Row:
    case: Case
    files: Files
    scores: dict[str, Scores]
    single: dict[str, float]
    batched: dict[str, float]  # empty where the model's batch is fixed

    @classmethod
    def measure(cls, case: Case, with_nncf: bool, limit: int | None) -> "Row":
        paths = {STOCK: case.stock()} | ({"NNCF": peers.nncf_file(case)} if with_nncf else {})
        for target in (targets.DEFAULT.name, NATIVE):
            paths[f"Octavo, {target}"] = case.quantized(target, target=target)
        files = {name: (path, ORT) for name, path in paths.items()}
        timed = {"float": (case.reference, ORT), **files}
        with runtimes.load(case.reference) as runner:
            is_free = not isinstance(runner.inputs[0].shape[0], int)
        batched = milliseconds(timed, on_random_input(BATCH), cores(), loads=1, runs=3) if is_free else {}
        return cls(case, files, case.scores(files, limit), milliseconds(timed, on_random_input()), batched)


def gain(times: dict[str, float], name: str) -> float:
    return min(times["float"], times[STOCK]) / times[name]


def tables(rows: list[Row]) -> str:
    names = list(rows[0].files)
    main, batched, limits = [], [], []
    best = names[-1]  # Octavo's file for this CPU
    for row in rows:
        metric = score(row.scores[best])[0]
        cells = [f"{score(row.scores[n])[1]} / {row.single['float'] / row.single[n]:.2f}×" for n in names]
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
            f"{heading()} One thread, batch 1; a cell is score / speed over float.",
            table(["model", "score", "float, ms", *names, over], main),
            "Geometric mean over the faster of float and stock: "
            + "; ".join(f"{mean:.2f}× for {name}" for name, mean in means.items()),
            f"All cores, batch {BATCH}, for the models whose batch is free.",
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
        rows.append(Row.measure(Case.open(*given, arguments.work), not arguments.no_nncf, arguments.limit))
        if arguments.out:
            arguments.out.write_text(tables(rows) + "\n", encoding="utf-8")
    print(tables(rows))


if __name__ == "__main__":
    main()
