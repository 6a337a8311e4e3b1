"""What each of the quantizer's methods adds: the score with that one method left out.

python -m benchmarks.methods --case SPEC CALIBRATION EVALUATION [--case ...]
"""

from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.cases import ORT, Case, heading, parser, score, table
from octavo.quantizer import build
from octavo.quantizer.fitting import rounding
from octavo.quantizer.fitting.examples import Corrections
from octavo.quantizer.planning import placer, ratios


def nearest(problem, scales, largest, *, pair_constraint):
    return rounding.round_to_nearest(problem.best, scales, largest, pair_constraint=pair_constraint)


def no_refit(refit, means):
    return Corrections(False, means)


def everywhere(own, _trade):
    return own.assess(own.candidates)


# For each method, the recipe and the stand-ins that leave it out.
WITHOUT = {
    "nothing": ({}, []),
    "placement": ({}, [(placer.Placer, "choose", everywhere)]),
    "error feedback": ({}, [(rounding, "round_with_feedback", nearest)]),
    "a scale for each channel": ({}, [(ratios, "EXPONENTS", (0,)), (ratios, "EXPONENT_DENSE", 0)]),
    "clipping (`minmax`)": ({"calibration": "minmax"}, []),
    "per-channel weights": ({"per_channel": False}, []),
    "those and the refit": ({"per_channel": False}, [(build, "Corrections", no_refit)]),
}


def main() -> None:
    arguments, columns = parser(__doc__).parse_args(), {}
    for given in arguments.case:
        case, files = Case.open(*given, arguments.work), {}
        for number, (method, (recipe, stand_ins)) in enumerate(WITHOUT.items()):
            with ExitStack() as stack:
                for stand_in in stand_ins:
                    stack.enter_context(patch.object(*stand_in))
                files[method] = case.quantized(f"without-{number}" if number else "portable", **recipe), ORT
        scores = case.scores(files, arguments.limit)
        columns[f"{case.name}, {score(scores['nothing'])[0]}"] = [score(scores[method])[1] for method in WITHOUT]
    print(heading(), end="\n\n")
    print(table(["left out", *columns], [list(row) for row in zip(WITHOUT, *columns.values(), strict=True)]))


if __name__ == "__main__":
    main()
