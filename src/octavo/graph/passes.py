"""Runs passes over a model, and keeps only the changes that leave its outputs as they were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from octavo.core.errors import OctavoError
from octavo.graph import probe, tidy
from octavo.runtimes.ort.errors import reason

TOLERANCE = 1e-3  # of an output's norm: float32 sums in another order stay far below it
_FAILURES: tuple[type[Exception], ...] = (*probe.REFUSALS, ir.passes.PassError, OctavoError)


@dataclass(frozen=True)
class Pass:
    """`apply` edits the model in place and says whether it changed. An optional pass that fails is left out."""

    name: str
    apply: Callable[[ir.Model], bool]
    optional: bool = False
    tolerance: float = TOLERANCE
    pays: Callable[[ir.Graph, ir.Graph], bool] | None = None  # from the graph before and after, whether to keep it


def run_checked(model: ir.Model, passes: Sequence[Pass], feeds: Sequence[probe.Arrays]) -> tuple[ir.Model, list[str]]:
    """Applies each pass to a copy, which takes the model's place only if it computes the same from every feed.

    Returns the last copy, and a sentence for each pass that was left out. Without feeds, a copy only has to load.
    """
    expected, left_out = None, []
    for current in passes:
        candidate = model.clone()
        try:
            if not current.apply(candidate):
                model = candidate
                continue
            if current.pays and not current.pays(model.graph, candidate.graph):
                continue
            tidy.name_nodes(candidate)
            if expected is None:
                expected = probe.smooth_results(model, feeds)
            results = probe.smooth_results(candidate, feeds)
            fault = probe.first_difference(expected, results, current.tolerance)
        except _FAILURES as error:
            if isinstance(error, OctavoError) and not current.optional:
                raise
            fault = reason(error)
        if fault is None:
            model, expected = candidate, results
        elif current.optional:
            left_out.append(f"Octavo left out {current.name}, which failed its check on this model: {fault}.")
        else:
            raise OctavoError(
                f"{current.name} would break this model: {fault}. Export it in float32, with standard operators, "
                'at the opset that you need, or cut before the cause with "outputs:".'
            )
    return model, left_out
