"""The float model in the form that both calibrating and quantizing start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx_ir as ir

from octavo.graph import exact
from octavo.graph.exact.trace import Feed
from octavo.graph.variants import with_variants
from octavo.quantizer.feeds import Feeds
from octavo.quantizer.steps import Step, find_steps
from octavo.targets import Target


@dataclass(frozen=True)
class Network:
    """Rewritten for a target, traced, and cut into steps."""

    model: ir.Model
    feeds: Feeds
    steps: list[Step]
    probes: list[Feed]  # the first feed, and its variants at the other batch and sizes that the model admits
    notes: list[str]  # a sentence for each rewrite that failed its check

    @classmethod
    def load(cls, path: Path, feeds: Feeds, target: Target) -> Self:
        model = ir.load(path, format="protobuf")
        probes = with_variants(model, feeds[0])
        model, notes = exact.rewrite(model, probes, [exact.REWRITES[name] for name in target.rewrites])
        return cls(model, feeds, find_steps(model.graph), probes, notes)
