"""The float model in the form that both calibrating and quantizing start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx_ir as ir

from octavo.config.spec import Quant
from octavo.graph import exact
from octavo.graph.exact.edit import Array
from octavo.quantizer.feeds import Feeds
from octavo.quantizer.steps import Step, find_steps


@dataclass(frozen=True)
class Network:
    """Rewritten, traced, and cut into steps."""

    model: ir.Model
    feeds: Feeds
    steps: list[Step]

    @classmethod
    def load(cls, path: Path, images: Sequence[Array], quant: Quant) -> Self:
        model = ir.load(path, format="protobuf")
        feeds = Feeds.of(model, images)
        exact.rewrite(model, feeds[0], exact.NEUTRAL if quant.target == "accelerator" else exact.PASSES)
        return cls(model, feeds, find_steps(model.graph))
