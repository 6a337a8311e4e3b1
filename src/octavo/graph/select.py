"""Finds the prepared graph's nodes from names that refer to the user's own file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import onnx_ir as ir

from octavo.core.errors import OctavoError, did_you_mean
from octavo.graph.metadata import ORIGINS_KEY
from octavo.graph.walk import activations

Origin = tuple[str, str, list[str]]  # a node's name and operator, and the prepared nodes that now do its work


@dataclass(frozen=True)
class Source:
    """A node as the user's file had it. One that computes constants or shapes has no outputs here."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def snapshot(model: ir.Model) -> list[Source]:
    live = activations(model)

    def names(values: Iterable[ir.Value | None]) -> tuple[str, ...]:
        return tuple(str(value.name) for value in values if value in live)

    return [Source(str(node.name), node.op_type, names(node.inputs), names(node.outputs)) for node in model.graph]


def record_origins(model: ir.Model, before: Sequence[Source]) -> None:
    """Notes in the metadata what became of the nodes that preparing merged, split or dropped.

    Passes keep tensors' names, so the nodes between two surviving tensors do the same work before and after.
    """
    after = snapshot(model)
    old, new = ({name: node for node in nodes for name in node.outputs} for nodes in (before, after))
    surviving = old.keys() & new.keys()
    now: dict[str, set[str]] = {node.name: set() for node in before}
    kept = {(node.name, node.op) for node in after}
    for tensor in surviving:
        heirs = {node.name for node in _region(tensor, new, surviving)}
        for node in _region(tensor, old, surviving):
            now[node.name] |= heirs
    moved = [(node.name, node.op, sorted(now[node.name])) for node in before if (node.name, node.op) not in kept]
    _add_origins(model, moved)


def rename(model: ir.Model, names: Mapping[ir.Node, str]) -> None:
    """Gives nodes new names, and notes their old ones in the metadata."""
    _add_origins(model, [(str(node.name), node.op_type, [name]) for node, name in names.items()])
    for node, name in names.items():
        node.name = name


def excluded(model: ir.Model, patterns: Sequence[str]) -> set[str]:
    """The prepared nodes that `quant.exclude` keeps in float, by node name, glob or operator type."""
    present: list[Origin] = [(str(node.name), node.op_type, [str(node.name)]) for node in model.graph.all_nodes()]
    candidates = present + _origins(model)
    names: set[str] = set()
    for pattern in patterns:
        found = [heirs for name, op, heirs in candidates if pattern in (name, op) or fnmatchcase(name, pattern)]
        if not found:
            known = dict.fromkeys(word for name, op, _ in candidates for word in (name, op))
            raise OctavoError(
                f'quant.exclude: "{pattern}" matches no node name or operator type{did_you_mean(pattern, known)} '
                '"octavo inspect" lists them.'
            )
        names.update(*found)
    return names


def _region(tensor: str, producers: dict[str, Source], surviving: set[str]) -> set[Source]:
    region: set[Source] = set()
    pending = [producers[tensor]]
    while pending:
        if (node := pending.pop()) not in region:
            region.add(node)
            pending += [producers[name] for name in node.inputs if name in producers and name not in surviving]
    return region


def _add_origins(model: ir.Model, moved: Sequence[Origin]) -> None:
    """An earlier note that points at a node which has now moved follows it."""
    now = {name: heirs for name, _, heirs in moved}
    earlier = [
        (name, op, sorted({new for heir in heirs for new in now.get(heir, [heir])}))
        for name, op, heirs in _origins(model)
    ]
    if origins := [*earlier, *moved]:
        model.metadata_props[ORIGINS_KEY] = json.dumps(origins, separators=(",", ":"))


def _origins(model: ir.Model) -> list[Origin]:
    return [(name, op, heirs) for name, op, heirs in json.loads(model.metadata_props.get(ORIGINS_KEY, "[]"))]
