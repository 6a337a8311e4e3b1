"""Any model, scored by how close its outputs stay to the reference's."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.statistics import Decibels, Statistic
from octavo.tasks.base import Array, Outputs, Task, noise_weights, random_signs, summaries
from octavo.tasks.closeness import MATCHES, SQNR, Closeness
from octavo.tasks.drawing import Canvas
from octavo.tasks.parts import Scales, by_slice, channel_axes
from octavo.tasks.prediction import Prediction

FEWEST_VALUES = 16


class Generic(Task[Outputs]):
    against_float = (SQNR, MATCHES)
    reads_any_output = True
    budget_is_floor = True

    def decode(self, outputs: Outputs) -> Outputs:
        if not self.own:
            return outputs
        returned = self.call_own(outputs)
        if not isinstance(returned, Mapping):
            returned = dict(enumerate(returned if isinstance(returned, list | tuple) else [returned]))
        try:
            return {str(name): np.asarray(values, np.float32) for name, values in returned.items()}
        except (ValueError, TypeError) as error:
            raise OctavoError(f"decode: expected {self.spec.decode} to return arrays of numbers: {error}.") from None

    def tally(self) -> Closeness:
        return Closeness()

    @classmethod
    def error_directions(cls, tensors: Sequence[Array], random: np.random.Generator) -> list[Array]:
        """Noise over signal in each part that the gate scores apart."""
        return [np.asarray(random_signs(x.shape, random) * _weights_by_part(x), np.float32) for x in tensors]

    def budget_error(self, statistics: Mapping[str, Statistic]) -> float:
        """In dB. For class numbers, the share that changed is the noise, so that 20 dB is one in a hundred."""
        figures = [statistics[SQNR.name].value] if SQNR.name in statistics else []
        if MATCHES.name in statistics:
            figures.append(Decibels(np.array([100.0]), np.array([100 - statistics[MATCHES.name].value])).value)
        return min(figures)

    def explain(self, answer: Outputs, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, outputs=summaries(answer))

    def draw(self, canvas: Canvas, answer: Outputs, prediction: Prediction, framing: Framing) -> None:
        if picture := _as_picture(answer):
            canvas.show(picture)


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
        if planes.shape[2:] in ((), (3,)) and planes.ndim > 1 and min(planes.shape[:2]) >= 8:
            scaled = (planes - planes.min()) * 255 / (np.ptp(planes) or 1)
            return Image.fromarray(scaled.round().astype(np.uint8)).convert("RGB")
    return None
