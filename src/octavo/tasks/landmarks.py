"""Points on an object, scored without labels by how far they drift from the reference's."""

from collections.abc import Sequence

from octavo.core.arrays import Array, Outputs
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.drift import DRIFT, Drift
from octavo.tasks import points
from octavo.tasks.base import Task
from octavo.tasks.decoder import OwnDecoder
from octavo.tasks.display import Display
from octavo.tasks.drawing import Canvas
from octavo.tasks.objective import Objective
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser
from octavo.tasks.scoring import Scoring


class PointRecogniser(Recogniser):
    def default_decoder(self, model: ModelInfo) -> str:
        return points.family(model)


class OwnPoints(OwnDecoder[Array]):
    def decode(self, outputs: Outputs) -> Array:
        return self.array(outputs, 2, "a row of x and y for each point")


class PointScoring(Scoring[Array]):
    accumulator = Drift
    against_float = (DRIFT,)


class PointObjective(Objective):
    answers_are_local = True
    error_trade = 20.0  # a point is read from the peak of a heat map, which small errors make jump


class PointDisplay(Display[Array]):
    printing = 'for number, (x, y) in enumerate(answer["points"]):\n    print(number, x, y)'
    columns = ("prediction", "x", "y")

    def explain(self, answer: Array, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, points=sample.image_framing.undo(answer).round(2).tolist())

    def rows(self, prediction: Prediction, label: str | None) -> list[Sequence[object]]:
        return [[index, *point] for index, point in enumerate(prediction.points or ())]

    def draw(self, canvas: Canvas, answer: Array, prediction: Prediction, framing: Framing) -> None:
        for x, y in prediction.points or ():
            canvas.point(x, y)


LANDMARKS = Task(
    recogniser=PointRecogniser(),
    decoders=dict.fromkeys(points.DECODERS, points.point_decoder),
    in_graph=points.IN_GRAPH,
    own_decoder=OwnPoints,
    scoring=PointScoring(),
    display=PointDisplay(),
    objective=PointObjective(),
    needs_image=True,
)
