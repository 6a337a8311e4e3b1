"""Settles once how a model's outputs are read, and says which of them go unread."""

import logging
import re

from octavo.config.spec import Spec
from octavo.tasks import task_named
from octavo.tasks.decoder import is_own
from octavo.tasks.recogniser import ModelInfo

log = logging.getLogger(__name__)

_ANSWERS = re.compile("mask|keypoint|kps|landm", re.IGNORECASE)  # names of outputs that a user would miss
_WORKINGS = re.compile("^aux|^enc_|^raw|multiclass|anchor|ind(ex|ices)", re.IGNORECASE)  # and that none would


def with_reading(spec: Spec, model: ModelInfo, warn: bool) -> tuple[Spec, list[str]]:
    """The spec with its whole `reading`, and a line for each thing that had to be assumed.

    The user's own decoder gets all outputs, and is not run until there is something to score.
    """
    if is_own(spec.decode):
        return spec, []
    decoder = task_named(spec.task).decoder(spec, model)
    stated, reading = spec.reading, decoder.reading
    if stated.outputs or model.answers:
        return spec.model_copy(update={"reading": reading}), []
    notes = [f"reading.{key}={_typed(getattr(reading, key))}" for key in decoder.assumed if not getattr(stated, key)]
    if reading.outputs and (unread := [name for name in model.values if name not in reading.outputs]):
        notes.append(f"reading.outputs={_typed(reading.outputs)} (which leaves {', '.join(unread)} unread)")
        if warn and (missed := [name for name in unread if _may_matter(name, reading.outputs, model)]):
            log.warning(
                "Octavo reads %s, and neither scores nor guards %s. Choose with -S reading.outputs=[NAME], or compare "
                "all outputs with -S task=generic.",
                ", ".join(reading.outputs),
                ", ".join(missed),
            )
    return spec.model_copy(update={"reading": reading}), notes


def _may_matter(name: str, read: tuple[str, ...], model: ModelInfo) -> bool:
    """Whether it is named as an answer, or has the very form of an output that is read."""

    def form(output: str) -> object:
        return model.values[output].shape, model.values[output].dtype, model.last_operators.get(output)

    return bool(_ANSWERS.search(name) or (form(name) in map(form, read) and not _WORKINGS.search(name)))


def _typed(value: object) -> str:
    return f"[{','.join(value)}]" if isinstance(value, tuple) else str(value)
