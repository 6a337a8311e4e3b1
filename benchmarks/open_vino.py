"""Float, NNCF's file and Octavo's on OpenVINO.

python -m benchmarks.open_vino --case SPEC CALIBRATION EVALUATION [--case ...]
"""

from statistics import geometric_mean

from benchmarks import peers
from benchmarks.cases import Case, heading, on_random_input, parser, score, table
from benchmarks.clock import milliseconds
from octavo.targets.openvino import OPENVINO


def main() -> None:
    arguments, rows, gains = parser(__doc__).parse_args(), [], []
    for given in arguments.case:
        case = Case.open(*given, arguments.work)
        paths = {"NNCF": peers.nncf_file(case), "Octavo": case.quantized(OPENVINO.name, target=OPENVINO.name)}
        files = {name: (path, OPENVINO.runtime) for name, path in paths.items()}
        times = milliseconds({"float": (case.reference, OPENVINO.runtime), **files}, on_random_input())
        scores = case.scores(files, arguments.limit)
        gains.append(min(times["float"], times["NNCF"]) / times["Octavo"])
        cells = [f"{score(scores[name])[1]} / {times['float'] / times[name]:.2f}×" for name in files]
        rows.append([case.name, score(scores["Octavo"])[0], f"{times['float']:.2f}", *cells, f"{gains[-1]:.2f}×"])
    print(heading(), "One thread, batch 1; a cell is score / speed over float.", end="\n\n")
    print(table(["model", "score", "float, ms", "NNCF", "Octavo", "over the faster of float and NNCF"], rows))
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}×")


if __name__ == "__main__":
    main()
