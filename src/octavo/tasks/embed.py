"""A vector for each image, scored by its cosine with the reference's, or by whether its nearest neighbour is alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.closeness import SQNR
from octavo.metrics.statistics import Estimate
from octavo.metrics.vectors import COSINE, NEIGHBOUR, Vectors
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.display import Display
from octavo.tasks.drawing import Canvas
from octavo.tasks.objective import Objective, random_signs
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser, is_row
from octavo.tasks.scoring import Scoring

NAMED_AS_ONE = re.compile("embed|pooler|descriptor|^feat(ure)?s?$", re.IGNORECASE)


class VectorRecogniser(Recogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """A row that is named as an embedding, or that has the length 1, which no classifier's scores have."""
        rows = {name: x for name, x in model.values.items() if x.shape[:1] == (model.batch,) and is_row(x.shape[1:])}
        if model.classes or len(rows) != 1:
            return False
        ((name, values),) = rows.items()
        normalised = len(model.values) == 1 and values.min() < 0 and abs(np.linalg.norm(values[0].ravel()) - 1) < 1e-3
        return bool(normalised or NAMED_AS_ONE.search(name))

    def default_preprocessing(self, decoder: str | None, model: ModelInfo) -> dict[str, Any]:
        return {"resize": "center_crop"}


class VectorDecoder(Decoder[Array]):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        """The first output that is a row, or else the first that holds tokens or feature maps."""
        values = {name: model.values[name] for name in stated.outputs} or model.values
        floats = {name: x for name, x in values.items() if x.dtype.kind == "f" and x.ndim > 1 and x[0].size > 1}
        if not floats:
            raise self.misfit(model, "one vector an image")
        return Reading(outputs=(min(floats, key=lambda name: not is_row(floats[name].shape[1:])),))

    def decode(self, outputs: Outputs) -> Array:
        return _pooled(self.output(outputs)[:1].astype(np.float32)).ravel()


class OwnVector(OwnDecoder[Array]):
    def decode(self, outputs: Outputs) -> Array:
        return self.array(outputs, None, "one vector")


class VectorScoring(Scoring[Array]):
    accumulator = Vectors
    with_labels = (NEIGHBOUR,)
    labels = ("label",)
    against_float = (COSINE,)
    reported = (SQNR,)
    labels_are_classes = False  # they only say which images belong together
    always_against_float = True  # a vector also has to match those that the float model has stored already

    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        return 1 - scores[COSINE.name].value


class VectorObjective(Objective):
    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Noise over the vector's length, in the places that the vector is taken from."""
        directions = []
        for tensor in tensors:
            vectors, direction = _pooled(np.atleast_2d(tensor)), np.zeros_like(np.atleast_2d(tensor))
            signs = random_signs(vectors.shape, random) / max(np.linalg.norm(vectors), 1e-12)
            if direction.size == signs.size:
                direction[:] = signs.reshape(direction.shape)
            elif direction.ndim == 3:
                direction[:, 0] = signs
            else:
                direction.T[:] = signs.T * signs.size / direction.size
            directions.append(direction.reshape(tensor.shape))
        return directions


class VectorDisplay(Display[Array]):
    printing = 'print(answer["vector"])'
    columns = ("label", "vector")

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, vector=tuple(answer.tolist()))

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[label, f"[{', '.join(f'{value:.6g}' for value in prediction.vector or ())}]"]]

    def draw(self, canvas: Canvas, answer: Array, prediction: Prediction, framing: Framing) -> None:
        """The vector as a strip along the bottom, red where it is positive and blue where it is negative."""
        strength = (answer / max(2 * answer.std(), 1e-12)).clip(-1, 1)
        colours = 255 * (1 - np.stack([(-strength).clip(0), abs(strength), strength.clip(0)], axis=1))
        width, height = canvas.image.size
        row = Image.fromarray(colours[None].astype(np.uint8))
        strip = row.resize((width, height // 8 + 1), Image.Resampling.NEAREST)
        canvas.image.paste(strip, (0, height - strip.height))


EMBED = Task(
    recogniser=VectorRecogniser(),
    decoders={None: VectorDecoder},
    own_decoder=OwnVector,
    scoring=VectorScoring(),
    display=VectorDisplay(),
    objective=VectorObjective(),
)


def _pooled(output: Array) -> Array:
    """A vector for each image: of tokens the first, which is the class token, and of feature maps their mean."""
    if output.ndim == 2 or is_row(output.shape[1:]):
        return output.reshape(len(output), -1)
    return output[:, 0] if output.ndim == 3 else np.asarray(output.mean(axis=tuple(range(2, output.ndim))))
