"""The calibrate stage: a float file and images to the statistics that quantizing needs."""

from pathlib import Path
from typing import TYPE_CHECKING

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.core.files import atomic
from octavo.datasets.dataset import Dataset
from octavo.datasets.inputs import Inputs, feeder_for
from octavo.quantizer import engines

if TYPE_CHECKING:
    from octavo.quantizer.calibration.collect import Shared


def model_inputs(model: Path, spec: Spec, images: Dataset) -> Inputs:
    """The images as the float file takes them, each decoded when it is asked for."""
    with runtimes.load(model, threads=1) as runner:
        return Inputs(images, feeder_for(runner.inputs, spec.preprocess, arrays=images.holds_arrays))


def calibrate(model: Path, spec: Spec, images: Dataset, out: Path, shared: "Shared | None" = None) -> None:
    """Writes the statistics of the prepared float file `model` to `out`, an npz file."""
    statistics = engines.calibrate(model, model_inputs(model, spec, images), spec, shared)
    with atomic(out) as draft:
        statistics.save(draft)
