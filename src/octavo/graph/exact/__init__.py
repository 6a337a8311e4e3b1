"""Exact rewrites that let ONNX Runtime's best kernels take a graph.

A rewrite edits a traced graph in place and says whether it changed anything. Those in REWRITES help in float and in
int8 alike, and each target names the ones that it wants. `channels` and `stem` depend on which layers run in int8, so
the quantizer calls them after placement.
"""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph.exact.activations import fold_hard_sigmoids, fuse_hard_gates
from octavo.graph.exact.affine import fold_affine
from octavo.graph.exact.focus import fold_focus
from octavo.graph.exact.groups import split_groups
from octavo.graph.exact.multiplier import expand_multipliers
from octavo.graph.exact.pads import fold_pads
from octavo.graph.exact.pools import cascade_max_pools, drop_unit_dilations, name_global_pools
from octavo.graph.exact.shapes import fix_resize_scales, name_flattens, spell_out_axes
from octavo.graph.exact.shuffle import split_pixel_shuffles
from octavo.graph.exact.splits import fold_splits
from octavo.graph.exact.trace import Feed, trace
from octavo.graph.exact.transposes import sink_transposes
from octavo.graph.exact.windows import split_large_windows
from octavo.graph.passes import Pass, run_checked

Rewrite = Callable[[ir.Graph], bool]

REWRITES: dict[str, Rewrite] = {
    function.__name__: function
    for function in (
        spell_out_axes,
        sink_transposes,
        fuse_hard_gates,
        fold_affine,
        fold_pads,
        fold_hard_sigmoids,
        name_global_pools,
        drop_unit_dilations,
        name_flattens,
        fix_resize_scales,
        fold_focus,
        cascade_max_pools,
        split_groups,
        expand_multipliers,
        split_pixel_shuffles,
        split_large_windows,
        fold_splits,
    )
}


def rewrite(
    model: ir.Model,
    feeds: Sequence[Feed],
    rewrites: Sequence[Rewrite],
    pays: Callable[[str, ir.Graph, ir.Graph], bool] = lambda *_: True,
) -> tuple[ir.Model, list[str]]:
    """The traced model after the rewrites that hold on every feed, and a sentence for each one that didn't.

    `pays` sees a rewrite's name and the graph before and after it, and says whether to keep it.
    """

    def as_pass(function: Rewrite) -> Pass:
        def apply(copy: ir.Model) -> bool:
            if changed := function(copy.graph):
                retrace(copy, feeds)
            return changed

        name = function.__name__
        return Pass(f"the rewrite {name}", apply, optional=True, pays=partial(pays, name))

    retrace(model, feeds)
    return run_checked(model, list(map(as_pass, rewrites)), feeds)


def retrace(model: ir.Model, feeds: Sequence[Feed]) -> None:
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    trace(model, feeds)
