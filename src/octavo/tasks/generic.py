"""Any model, scored by how close its outputs stay to the reference's."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from octavo.core.arrays import Array, Outputs
from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.closeness import MATCHES, SQNR, Closeness
from octavo.metrics.parts import Scales, by_slice, channel_axes
from octavo.metrics.statistics import Decibels, Estimate
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.display import Display, summaries
from octavo.tasks.drawing import Canvas
from octavo.tasks.objective import Objective, noise_weights, random_signs
from octavo.tasks.prediction import Prediction
from octavo.tasks.scoring import Scoring

FEWEST_VALUES = 16


class GenericDecoder(Decoder[Outputs]):
    def decode(self, outputs: Outputs) -> Outputs:
        return outputs


class OwnArrays(OwnDecoder[Outputs]):
    def decode(self, outputs: Outputs) -> Outputs:
        returned = self.call(outputs)
        if not isinstance(returned, Mapping):
            returned = dict(enumerate(returned if isinstance(returned, list | tuple) else [returned]))
        try:
            return {str(name): np.asarray(values, np.float32) for name, values in returned.items()}
        except (ValueError, TypeError) as error:
            raise OctavoError(f"decode: expected {self.spec.decode} to return arrays of numbers: {error}.") from None


class GenericScoring(Scoring[Outputs]):
    accumulator = Closeness
    against_float = (SQNR, MATCHES)
    budget_is_floor = True

    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        """In dB. For class numbers, the share that changed is the noise, so that 20 dB is one in a hundred."""
        figures = [scores[SQNR.name].value] if SQNR.name in scores else []
        if MATCHES.name in scores:
            figures.append(Decibels(np.array([100.0]), np.array([100 - scores[MATCHES.name].value])).value)
        return min(figures)


class GenericObjective(Objective):
    def error_directions(self, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Noise over signal in each part that the gate scores apart."""
        return [np.asarray(random_signs(x.shape, random) * _weights_by_part(x), np.float32) for x in tensors]


class GenericDisplay(Display[Outputs]):
    def explain(self, answer: Outputs, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, outputs=summaries(answer))

    def draw(self, canvas: Canvas, answer: Outputs, prediction: Prediction, framing: Framing) -> None:
        if picture := _as_picture(answer):
            canvas.show(picture)


GENERIC = Task(
    decoders={None: GenericDecoder},
    own_decoder=OwnArrays,
    scoring=GenericScoring(),
    display=GenericDisplay(),
    objective=GenericObjective(),
    reads_any_output=True,
)


def _weights_by_part(tensor: Array) -> Array:
    finite = np.where(np.isfinite(tensor), tensor, 0)
    for axis in channel_axes(tensor.shape):
        # A slice of a few values says nothing of its scale.
        if tensor.size >= FEWEST_VALUES * tensor.shape[axis]:
            parts = Scales.of(by_slice(finite, axis)).parts()
            if len(parts) > 1:
                weights = np.zeros(tensor.shape, np.float32)
                for part in parts:
                    weights.swapaxes(0, axis)[part] = noise_weights(tensor.swapaxes(0, axis)[part])
                return weights
    return noise_weights(tensor)


def _as_picture(outputs: Outputs) -> Image.Image | None:
    """The first output that is a grey or colour image, stretched over its own range."""
    for values in (values for values in outputs.values() if values.dtype.kind in "fiub"):
        planes = np.nan_to_num(np.squeeze(values).astype(np.float64), posinf=0, neginf=0)
        planes = planes.transpose(1, 2, 0) if planes.ndim == 3 and len(planes) == 3 else planes
        sides = planes.shape[:2]
        if planes.ndim > 1 and planes.shape[2:] in ((), (3,)) and min(sides) >= max(8, max(sides) / 8):
            scaled = (planes - planes.min()) * 255 / (np.ptp(planes) or 1)
            return Image.fromarray(scaled.round().astype(np.uint8)).convert("RGB")
    return None
