"""Steps with 16-bit activations. A step reads and writes one format, so a conversion stands wherever two meet."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from octavo.graph.exact.edit import insert
from octavo.quantizer.network.layers import channel_axis
from octavo.quantizer.network.steps import Kind, Step


@dataclass(frozen=True)
class Converted:
    steps: list[Step]  # in running order, with the conversions
    conversions: list[Step]
    wide_tensors: set[ir.Value]


def add_conversions(steps: Sequence[Step], integer: Collection[Step], wide: Collection[Step]) -> Converted:
    """Changes the graph and the steps. A tensor has its maker's format. One from float is wide if any reader is."""
    made = {value for step in integer for value in step.outputs}
    wide_tensors = {value for step in wide for value in (*step.outputs, *set(step.operands) - made)}
    ordered, conversions = [], dict[ir.Value, Step]()
    for step in steps:
        for value in dict.fromkeys(step.operands) if step in integer else ():
            if (value in wide_tensors) == (step in wide):
                continue
            if value not in conversions:
                conversions[value] = _conversion(value, step.node)
                ordered.append(conversions[value])
                wide_tensors.update(conversions[value].outputs if step in wide else ())
            _read_instead(step, value, conversions[value].output)
        ordered.append(step)
    return Converted(ordered, list(conversions.values()), wide_tensors)


def _conversion(value: ir.Value, before: ir.Node) -> Step:
    value.meta["channel_axis"] = channel_axis(value)  # which its neighbours will no longer show
    converted = insert(before, "Identity", [value])
    converted.meta.update(value.meta)
    node = converted.producer()
    assert node is not None
    return Step(Kind.CONVERT, [node], [value])


def _read_instead(step: Step, old: ir.Value, new: ir.Value) -> None:
    step.operands = [new if value is old else value for value in step.operands]
    for node, index in old.uses():
        if node in step.nodes:
            node.replace_input_with(index, new)
