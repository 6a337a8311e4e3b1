"""A task, as the sum of its parts. Each part has a module of its own, with defaults that a new task overrides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

from octavo.config.spec import Reading, Spec
from octavo.core.errors import did_you_mean
from octavo.metrics.accumulator import Answer
from octavo.tasks.decoder import Decoder, Misread, OwnDecoder, is_own
from octavo.tasks.display import Display
from octavo.tasks.objective import Objective
from octavo.tasks.recogniser import ModelInfo, Recogniser
from octavo.tasks.scoring import Scoring


@dataclass(frozen=True, kw_only=True)
class Task(Generic[Answer]):
    recogniser: Recogniser = field(default_factory=Recogniser)
    # By the value of `decode`. The one under None serves where the spec has none.
    decoders: Mapping[str | None, Callable[[Spec, ModelInfo], Decoder[Answer]]]
    own_decoder: type[OwnDecoder[Answer]] | None = None
    # How to read a file that was made with `quant.output: answers`, where its outputs replace the model's own.
    in_graph: Reading | None = None
    scoring: Scoring[Answer]
    display: Display[Answer]
    objective: Objective = field(default_factory=Objective)

    needs_image: bool = False  # its answers are places in an image, so the model must take one
    reads_any_output: bool = False  # it also makes sense of outputs that hold infinity, or that lack the batch axis
    uses_anchors: bool = False
    has_alphabet: bool = False  # its `classes` are characters, so that a space, a comma or a # may be one
    trainable: bool = False

    def decoder(self, spec: Spec, model: ModelInfo, base: Path = Path()) -> Decoder[Answer]:
        """The one that the spec names. `base` is where a function of the user's is looked for."""
        if is_own(spec.decode) and self.own_decoder:
            return self.own_decoder(spec, model, base)
        if spec.decode not in self.decoders:
            names = [name for name in self.decoders if name]
            choices = [*names, *(["your own module:function"] if self.own_decoder else [])] or ["none"]
            raise Misread(
                f"decode: the task {spec.task} takes {', '.join(choices)}; "
                f'received "{spec.decode or ""}"{did_you_mean(spec.decode or "?", names)}'
            )
        if model.answers and self.in_graph and self.in_graph.outputs[0] in model.values:
            spec = spec.model_copy(update={"reading": self.in_graph})
        return self.decoders[spec.decode](spec, model)
