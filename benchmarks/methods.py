"""What each of the quantizer's methods adds: the score with that one method left out.

python -m benchmarks.methods --case SPEC CALIBRATION EVALUATION [--case ...]
"""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

from benchmarks.cases import Case, parser, table
from octavo import targets
from octavo.quantizer.calibration import ranges
from octavo.quantizer.fitting import rounding
from octavo.quantizer.planning import placement, scales
from octavo.targets.portable import PORTABLE

REFIT = rounding.refit


def no_refit(weights, moments):
    return replace(REFIT(weights, moments), best=weights)


def nearest(objective, steps, *, pair_constraint):
    return rounding.round_to_nearest(objective.best, steps, pair_constraint=pair_constraint)


def everywhere(placer, _trade):
    return placer.assess(placer.candidates)


# For each method, the recipe and the stand-ins that leave it out.
WITHOUT = {
    "nothing": ({}, []),
    "the pair constraint": (
        {"target": "x86-vnni"},
        [(targets, "TARGETS", {"x86-vnni": replace(PORTABLE, exact_sums=True)})],
    ),
    "placement": ({}, [(placement.Placer, "choose", everywhere)]),
    "the refit": ({}, [(rounding, "refit", no_refit)]),
    "error feedback": ({}, [(rounding, "round_with_feedback", nearest)]),
    "a scale for each channel": ({}, [(scales, "EXPONENT_DENSE", 0), (scales, "EXPONENT_DEPTHWISE", 0)]),
    "clipping (`minmax`)": ({"calibration": "minmax"}, []),
    "caution in clipping (`mse`)": ({}, [(ranges, "CAUTION", 1)]),
    "per-channel weights": ({"per_channel": False}, []),
    "those and the refit": ({"per_channel": False}, [(rounding, "refit", no_refit)]),
}


def main() -> None:
    arguments, columns = parser(__doc__).parse_args(), {}
    for given in arguments.case:
        case, files = Case.open(*given, arguments.work), {}
        for number, (method, (recipe, stand_ins)) in enumerate(WITHOUT.items()):
            with ExitStack() as stack:
                for stand_in in stand_ins:
                    stack.enter_context(patch.object(*stand_in))
                files[method] = case.quantized(f"without-{number}" if number else "octavo", **recipe), "onnxruntime"
        scores = case.scores(files, arguments.limit)
        for metric in scores["nothing"].keys() & {"flips", "drift_px", "agreement_map", "sqnr_db"}:
            columns[f"{case.name}, {metric}"] = [
                f"{scores[method][metric]:.{2 if metric == 'drift_px' else 1}f}" for method in WITHOUT
            ]
    names = sorted(columns)
    print(table(["left out", *names], [[method, *(columns[n][i] for n in names)] for i, method in enumerate(WITHOUT)]))


if __name__ == "__main__":
    main()
