"""Exact rewrites that let ONNX Runtime's best kernels take a graph.

A pass edits a traced graph in place and says whether it changed anything. Those in PASSES help in float and in int8
alike. `channels` and `stem` depend on which layers run in int8, so the quantizer calls them after placement.
"""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from octavo.graph.exact.activations import fuse_hard_gates
from octavo.graph.exact.affine import fold_affine
from octavo.graph.exact.focus import fold_focus
from octavo.graph.exact.groups import split_groups
from octavo.graph.exact.multiplier import expand_multipliers
from octavo.graph.exact.pads import fold_pads
from octavo.graph.exact.pools import cascade_max_pools, name_global_pools
from octavo.graph.exact.shapes import fix_resize_scales, name_flattens
from octavo.graph.exact.shuffle import split_pixel_shuffles
from octavo.graph.exact.trace import Feed, trace
from octavo.graph.exact.transposes import sink_transposes

Pass = Callable[[ir.Graph], bool]

# These leave the network's layers as they are, so they suit a vendor's compiler too.
NEUTRAL: tuple[Pass, ...] = (sink_transposes, fuse_hard_gates, fold_affine, fold_pads, name_global_pools, name_flattens)
PASSES: tuple[Pass, ...] = (
    *NEUTRAL,
    fix_resize_scales,
    fold_focus,
    cascade_max_pools,
    split_groups,
    expand_multipliers,
    split_pixel_shuffles,
)


def rewrite(model: ir.Model, feed: Feed, passes: tuple[Pass, ...] = PASSES) -> None:
    """Applies the passes, and leaves the graph traced."""
    retrace(model, feed)
    for run in passes:
        if run(model.graph):
            retrace(model, feed)


def retrace(model: ir.Model, feed: Feed) -> None:
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    trace(model, feed)
