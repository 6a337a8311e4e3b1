"""A line of text, from a reader with a CTC head (Graves et al., 2006), as CRNN, SVTR and PaddleOCR have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, softmax, within_unit
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Record
from octavo.datasets.sample import Sample
from octavo.metrics.closeness import SQNR
from octavo.metrics.text import CER, LINE_ACCURACY, LINE_AGREEMENT, Line, Lines
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.display import Display
from octavo.tasks.objective import Objective, anywhere, between_two_best
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser
from octavo.tasks.scoring import Scoring

PADDLE_ALPHABET = "character"  # the metadata under which PaddleOCR's exports hold theirs, a character a line
PADDLE_SIZE = (48, 320)  # at which PP-OCR reads a line, unless the file fixes a side
LINE_SHAPE = 2  # an input for a line of text is at least this many times as wide as it is high
HIGHEST = 96  # and no higher than this, unlike a detector's
FEWEST_STEPS = 4


class TextRecogniser(Recogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """In an image without text, the blank wins most steps."""
        if not _may_read_lines(model):
            return False
        steps = _steps(*model.values.values())
        return PADDLE_ALPHABET in model.properties or max(_wins(steps, 0), _wins(steps, -1)) >= 0.5

    def doubt(self, model: ModelInfo) -> str | None:
        if not _may_read_lines(model):
            return None
        return "It takes a wide image and gives a row of scores for each step. If it reads text, add -S task=text."

    def default_decoder(self, model: ModelInfo) -> str:
        steps = next((_steps(x) for x in model.values.values() if _has_steps(x)), None)
        is_last = steps is not None and _wins(steps, -1) >= 0.5 and PADDLE_ALPHABET not in model.properties
        return "ctc_blank_last" if is_last else "ctc"

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        if PADDLE_ALPHABET not in model.properties:
            return {"resize": "stretch"}
        return {"resize": "letterbox", "align": "top_left", "pad": 128, "channels": "bgr", "mean": 0.5, "std": 0.5}


class CtcDecoder(Decoder[Line]):
    """Takes the best symbol of each step, merges repeats, and drops the blanks."""

    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        names = [name for name in stated.outputs or model.values if _has_steps(model.values[name])]
        if not names:
            raise self.misfit(model, "a score for each step of time and each symbol")
        if len(names) > 1:
            raise self.ambiguous(model, names, "the symbols' scores")
        blank_last = self.spec.decode == "ctc_blank_last"
        self._symbols = _symbols(self.spec.classes, model.values[names[0]].shape[-1], blank_last)
        kind = model.score_kind(names[0], within_unit(model.values[names[0]]))
        return Reading(outputs=(names[0],), scores=stated.scores or kind)

    def decode(self, outputs: Outputs) -> Line:
        steps = _steps(self.output(outputs))
        best = steps.argmax(axis=1)
        read = [step for step in np.flatnonzero(np.diff(best, prepend=-1)) if self._symbols[best[step]]]
        shares = (softmax(steps[read]) if self.reading.scores == "logits" else steps[read]).max(axis=1)
        text = "".join(self._symbols[index] for index in best[read])
        return Line(text, float(shares.mean()) if read else 0.0, steps, has_alphabet=bool(self.spec.classes))


class OwnText(OwnDecoder[Line]):
    def decode(self, outputs: Outputs) -> Line:
        if not isinstance(text := self.call(outputs), str):
            raise OctavoError(
                f"decode: expected {self.spec.decode} to return a string, received {type(text).__name__}."
            )
        return Line(text, 1.0, next(iter(outputs.values())).reshape(1, -1))


class TextScoring(Scoring[Line]):
    accumulator = Lines
    with_labels = (CER, LINE_ACCURACY)
    against_float = (LINE_AGREEMENT,)
    reported = (SQNR,)
    labels = ("text",)


class TextObjective(Objective):
    transparent_operators = ("Softmax", "LogSoftmax", "Identity", "Transpose")

    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        return [between_two_best(x, -1, random) if x.ndim > 1 else anywhere(x, random) for x in tensors]


class TextDisplay(Display[Line]):
    printing = 'print(answer["text"], answer["confidence"])'
    columns = ("label", "prediction", "score")

    def explain(self, answer: Line, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, text=answer.text, confidence=answer.confidence)

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[label, prediction.text, round(prediction.confidence or 0, 6)]]

    def label_in_words(self, record: Record, classes: Sequence[str]) -> str | None:
        return record.text


TEXT = Task(
    recogniser=TextRecogniser(),
    decoders={"ctc": CtcDecoder, "ctc_blank_last": CtcDecoder},
    own_decoder=OwnText,
    scoring=TextScoring(),
    display=TextDisplay(),
    objective=TextObjective(),
    has_alphabet=True,
)


def _symbols(alphabet: Sequence[str] | None, count: int, blank_last: bool) -> list[str]:
    """What each of the `count` classes writes. The alphabet may name the blank, or leave out it and a last space."""
    letters = list(alphabet or (f"[{index + (not blank_last)}]" for index in range(count - 1)))
    blank = letters[-1 if blank_last else 0]
    if len(letters) == count and not (len(blank) == 1 and blank.isalnum()):  # a letter there means one too many
        letters = letters[:-1] if blank_last else letters[1:]
    elif len(letters) == count - 2 and " " not in letters:
        letters.append(" ")
    elif len(letters) != count - 1:
        raise OctavoError(
            f"classes: the model has {count:,} symbols, so expected an alphabet of {count - 1:,} beside the blank, "
            f"or {count - 2:,} where the space comes last; received {len(letters):,}."
        )
    return [*letters, ""] if blank_last else ["", *letters]


def _may_read_lines(model: ModelInfo) -> bool:
    if model.size is None or len(model.values) != 1 or not _has_steps(*model.values.values()):
        return False
    (height, width), steps = model.size, len(_steps(*model.values.values()))
    is_line = height <= min(HIGHEST, width / LINE_SHAPE) and FEWEST_STEPS <= steps <= width
    return is_line or PADDLE_ALPHABET in model.properties


def _has_steps(output: Array) -> bool:
    return output.ndim == 3 and output.dtype.kind == "f" and output.shape[2] > 1


def _steps(output: Array) -> Array:
    """The first image's rows. The steps of time come after the batch, or before it as PyTorch's CTC loss has them."""
    return output[0] if output.shape[0] <= output.shape[1] else output[:, 0]


def _wins(steps: Array, symbol: int) -> float:
    """The share of the steps that the symbol wins."""
    return float((steps.argmax(axis=1) == symbol % steps.shape[1]).mean())
