"""For a runtime whose convolution goes on in float, through an activation and maybe a sum, before it rounds its output.

A QuantizeLinear between those would part them, and add an error for nothing.
"""

from collections.abc import Sequence

from octavo.quantizer.network.steps import UNBOUNDED, Kind, Step

ACTIVATIONS = (Kind.SWISH, Kind.SIGMOID, Kind.LEAKY)


def fuse_activations(steps: Sequence[Step], *, and_sums: bool) -> None:
    """Changes the steps, so that nothing is rounded from a convolution to the end of what fuses with it."""
    makers = {value: step for step in steps for value in step.outputs}
    unrounded: set[Step] = set()
    for step in steps:
        alone = [value for value in step.reads if all(user in step.nodes for user in value.consumers())]
        before = [makers[value] for value in alone if value in makers and not value.is_graph_output()]
        fusing = [
            each
            for each in before
            if each in unrounded or (each.kind is Kind.LAYER_TO_INTEGERS and each.bounds == UNBOUNDED)
        ]
        if and_sums and step.kind is Kind.ADD and fusing and len(set(step.operands)) == 2:
            fusing = [max(fusing, key=steps.index)]  # the other addend is the shortcut, which is read as integers
            step.operands.remove(fusing[0].output)
        elif step.kind in ACTIVATIONS or step.gelu:
            step.leave_in_float()
            unrounded.update([step] if fusing else [])
        else:
            continue
        for each in fusing:
            if each.kind is Kind.LAYER_TO_INTEGERS:
                each.kind = Kind.LAYER_TO_FLOAT
