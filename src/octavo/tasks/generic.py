"""Any model, scored by how close its outputs stay to the reference's."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from octavo.core.errors import OctavoError
from octavo.datasets.preprocess import Placement
from octavo.tasks.base import Outputs, Tally, Task, shapes
from octavo.tasks.prediction import OutputSummary, Prediction
from octavo.tasks.statistics import Decibels, Statistic


class Closeness(Tally[Outputs]):
    """Signal to noise for each output, of which the worst is the score. The signal is the variation about the mean."""

    def __init__(self) -> None:
        # For each image: the count of values, their mean, their squared deviations from it, and the squared error.
        self._sums: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def against_reference(self, answer: Outputs, reference: Outputs) -> float:
        if [values.shape for values in answer.values()] != [values.shape for values in reference.values()]:
            raise OctavoError(
                f"the two models' outputs can't be compared: expected {shapes(list(reference.values()))}, "
                f"received {shapes(list(answer.values()))}. Give a reference of the same form, or set task and decode."
            )
        change = 0.0
        for (name, expected), actual in zip(reference.items(), answer.values(), strict=True):
            finite = np.isfinite(expected) & np.isfinite(actual)  # a log-probability may be minus infinity
            values = expected[finite].astype(np.float64)
            mean = float(values.mean()) if values.size else 0.0
            signal, noise = float(np.square(values - mean).sum()), float(np.square(values - actual[finite]).sum())
            self._sums[name].extend((values.size, mean, signal, noise))
            change = max(change, noise / (signal or 1))
        return change

    def statistics(self) -> dict[str, Statistic]:
        outputs = self._decibels().values()
        return {"sqnr_db": min(outputs, key=lambda output: output.value)} if outputs else {}

    def per_output(self) -> dict[str, float]:
        return {name: decibels.value for name, decibels in self._decibels().items()}

    def _decibels(self) -> dict[str, Decibels]:
        outputs = {}
        for name, sums in self._sums.items():
            count, mean, signal, noise = np.array(sums).reshape(-1, 4).T
            overall = count @ mean / max(count.sum(), 1)
            outputs[name] = Decibels(signal + count * (mean - overall) ** 2, noise)
        return outputs


class Generic(Task[Outputs]):
    closeness = "sqnr_db"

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

    def explain(self, answer: Outputs, image: str, placement: Placement, classes: Sequence[str]) -> Prediction:
        outputs = (
            OutputSummary(name=name, shape=values.shape, min=some.min(), mean=some.mean(dtype="f8"), max=some.max())
            for name, values in answer.items()
            for some in [values.astype(np.float32) if values.size else np.zeros(1)]
        )
        return Prediction(image=image, outputs=tuple(outputs))

    def picture(self, answer: Outputs) -> Image.Image | None:
        """The first output that is a grey or colour image, stretched over its own range."""
        for values in answer.values():
            planes = np.squeeze(values).astype(np.float64)
            planes = planes.transpose(1, 2, 0) if planes.ndim == 3 and len(planes) == 3 else planes
            if planes.shape[2:] in ((), (3,)) and planes.ndim > 1 and min(planes.shape[:2]) >= 8:
                scaled = (planes - planes.min()) * 255 / (np.ptp(planes) or 1)
                return Image.fromarray(scaled.round().astype(np.uint8)).convert("RGB")
        return None
