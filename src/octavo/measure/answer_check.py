"""Asks whether labels that are texts or pictures would fit a model far better if either were read another way.

`label_check` does so for labels that are classes. Each function here gives what it found, and the keys that mend it.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import Dataset
from octavo.measure.label_check import LUCKY_WIN, answers_for, chance_of
from octavo.measure.predictor import Answered, Predictor
from octavo.metrics.pictures import Picture, resized, target_for
from octavo.metrics.text import canonical, edit_distance
from octavo.tasks.decoder import is_own
from octavo.tasks.recogniser import ModelInfo

log = logging.getLogger(__name__)

FAR_BETTER = 0.25  # of the present reading's error
GOOD_FIT = 0.5  # of the characters, or of the targets' variance, that another reading may miss
UNWRITABLE = 0.02  # the share of the labels' characters that the alphabet may lack without a word
TOO_SMALL = 0.9  # of the side of the model's picture
THUMBNAIL = (16, 16)


def misread_texts(dataset: Dataset, model: Predictor) -> str | None:
    """Tries the blank at the other end, and the alphabet shifted by one."""
    if is_own(model.spec.decode) or not model.spec.classes:
        return None
    found = list(filter(None, answers_for(dataset, model)))
    truths = [canonical(each.sample.record.text or "") for each in found]
    length = sum(map(len, truths))

    def edits(lines: Sequence[Any]) -> list[int]:
        return [edit_distance(canonical(line.text), truth) for line, truth in zip(lines, truths, strict=True)]

    now = edits([each.answer for each in found])
    for keys, words, remedy in _text_readings(model):
        with suppress(OctavoError):  # that alphabet doesn't fit the model's count of symbols
            if found and _is_far_better(other := edits(_read_with(keys, found, model)), now, length):
                return (
                    f"The model's answers fit far better with {words}: {sum(other)} of {length} characters are then "
                    f"wrong, against {sum(now)} now. To read them so, {remedy}."
                )
    _warn_of_unwritable(dataset.source, truths, model)
    return None


def _text_readings(model: Predictor) -> Iterator[tuple[dict[str, Any], str, str]]:
    letters, last = tuple(model.spec.classes or ()), model.spec.decode == "ctc_blank_last"
    other = "ctc" if last else "ctc_blank_last"
    yield {"decode": other}, f"the blank as the {'first' if last else 'last'} symbol", f"add -S decode={other}"
    shifted = "the alphabet shifted by one"
    # Dropping a stray first line, such as the blank's name, leaves room for the space that usually comes last.
    remedy = f'move "{letters[0]}" from the start of `classes` to its end, or put a space there if it is no character'
    yield {"classes": (*letters[1:], letters[0] if len(letters[0]) == 1 else " ")}, shifted, remedy
    yield {"classes": (letters[-1], *letters[:-1])}, shifted, f'move "{letters[-1]}" to the start of `classes`'
    yield {"classes": (" ", *letters)}, shifted, "start `classes` with a space"


def _warn_of_unwritable(source: str, truths: Sequence[str], model: Predictor) -> None:
    """As where the labels have capitals, and the model was trained without."""
    alphabet = set(canonical("\n".join([" ", *(model.spec.classes or ())])))
    strange = Counter(letter for truth in truths for letter in truth if letter not in alphabet)
    if strange.total() > UNWRITABLE * sum(map(len, truths)):
        log.warning(
            "The labels of %s have characters that the model's alphabet lacks, such as %s, and each counts as an "
            "error. Check `classes`, and the labels' letter case.",
            source,
            ", ".join(f'"{letter}"' for letter, _ in strange.most_common(5)),
        )


def misread_pictures(dataset: Dataset, model: Predictor) -> str | None:
    """Tries the other scales of the model's output, and the other images' targets, and checks the targets' size."""
    own = [] if is_own(model.spec.decode) or model.spec.decode == "depth" else ["pixels", "unit", "levels"]
    names, shortfalls, thumbnails = [], [], []
    errors: dict[str | None, list[float]] = {decode: [] for decode in (model.spec.decode, *own)}
    variance = 0.0
    for found in filter(None, answers_for(dataset, model)):  # one at a time, since pictures are large
        window, truth = target_for(found.sample, found.answer)
        for decode, values in errors.items():
            picture = found.answer if decode == model.spec.decode else _read_with({"decode": decode}, [found], model)[0]
            values.append(float(np.square(picture.as_saved()[window] - truth).mean()))
        variance += float(truth.var())
        names.append(found.sample.record)
        shortfalls.append(_too_small(found))
        pair = found.answer.as_saved()[window], truth
        thumbnails.append([resized(np.asarray(each, np.float32), THUMBNAIL).ravel() for each in pair])
    if not names:
        return None
    best = min(errors, key=lambda decode: sum(errors[decode]))
    if _is_far_better(errors[best], errors[model.spec.decode], variance):
        return f"The model's pictures fit far better on another scale. To read them so, add -S decode={best}."
    ours, theirs = np.array(thumbnails).swapaxes(0, 1)
    between = np.square(ours[:, None] - theirs).mean(axis=2)
    nearest = between.argmin(axis=1)
    # A model that always gives one picture is nearest to one target.
    if len(set(nearest)) > len(names) / 2 and _is_far_better(between.min(axis=1), between.diagonal(), variance):
        at = int((between.diagonal() - between.min(axis=1)).argmax())
        target = names[nearest[at]].target
        return (
            f"The model's pictures fit other images' targets far better, as that of {names[at].name} does "
            f"{target and target.name}. Give each target its image's name."
        )
    return shortfalls[0] if all(shortfalls) else None


def _too_small(found: Answered) -> str | None:
    """A target that has to be enlarged lacks the very detail that a model for super-resolution is scored on."""
    picture: Picture = found.answer
    assert found.sample.target and picture.fed.size
    zoom = len(picture.values) / picture.fed.size[0]
    if zoom <= 1:
        return None
    size, image = images.read(found.sample.target).size, found.sample.image_framing.size
    if size[1] >= TOO_SMALL * min(zoom * image[1], len(picture.values)):
        return None
    return (
        f"The model enlarges {zoom:.3g} times, but {found.sample.name} has {image[0]}×{image[1]} pixels and its target "
        f"{size[0]}×{size[1]}. Give targets of the model's scale, and check that the two folders aren't swapped."
    )


def _read_with(keys: dict[str, Any], found: Sequence[Answered], model: Predictor) -> list[Any]:
    """The same outputs, as the spec would read them with these keys."""
    spec = model.spec.model_copy(update=keys)
    decoder = model.task.decoder(spec, ModelInfo(spec.preprocess.size, found[0].outputs))
    return [decoder.decode(each.outputs) for each in found]


def _is_far_better(other: Any, now: Any, worst: float) -> bool:
    """By each image's error. `worst` is what all would add up to for a model that knows nothing."""
    other, now = np.asarray(other), np.asarray(now)
    won, lost = int((other < now).sum()), int((other > now).sum())
    fits = other.sum() <= min(FAR_BETTER * now.sum(), GOOD_FIT * worst)
    return bool(fits) and chance_of(won, won + lost, 0.5) < LUCKY_WIN
