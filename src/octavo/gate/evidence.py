"""What the gate is told of one file."""

from dataclasses import dataclass

from octavo.gate.speed import Speed
from octavo.measure.layers import Layer
from octavo.measure.result import Evaluation

KB = 1000  # bytes, as reports show sizes


@dataclass(frozen=True)
class Evidence:
    """The file's scores, speed and size beside the float model's, and the images that they came from."""

    evaluation: Evaluation
    speed: Speed
    size_ratio: float
    layers: tuple[Layer, ...] = ()
    float_layers: tuple[str, ...] = ()  # by name, where the target allows none
    calibration_samples: int | None = None
    stand_in: bool = False
    scored_on_calibration: bool = False
    file_kb: float = 0
