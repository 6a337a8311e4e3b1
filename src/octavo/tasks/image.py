"""A picture out: super-resolution, denoising, matting or depth."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from octavo.config.spec import Reading
from octavo.core.arrays import Array, Outputs, within_unit
from octavo.core.errors import OctavoError
from octavo.datasets.images.preprocess import Framing
from octavo.datasets.sample import Sample
from octavo.metrics.closeness import SQNR
from octavo.metrics.pictures import AGREEMENT_PSNR, CHANGE_SQNR, GAIN_LOST, PSNR, SSIM, Picture, Pictures, as_pixels
from octavo.metrics.statistics import Estimate
from octavo.tasks.base import Task
from octavo.tasks.decoder import Decoder, OwnDecoder
from octavo.tasks.display import Display, summaries
from octavo.tasks.drawing import Canvas
from octavo.tasks.objective import Objective
from octavo.tasks.prediction import Prediction
from octavo.tasks.recogniser import ModelInfo, Recogniser, planes_of
from octavo.tasks.scoring import Scoring

# The value of white under each decoder that has one of its own. `pixels` has the input's scale, and `depth` any.
WHITES = {"unit": 1.0, "levels": 255.0}
FAR_OVER_ONE = 16
LIKE_THE_INPUT = 0.25  # a correlation. Even a blur of 3×3 keeps a third of the trial's noise.


class PictureRecogniser(Recogniser):
    def recognises(self, model: ModelInfo) -> bool:
        """A picture that is larger than the input, or that resembles it. Mattes and depth maps must be named."""
        planes = _only_picture(model)
        return planes is not None and _restores(planes, model)

    def doubt(self, model: ModelInfo) -> str | None:
        if _only_picture(model) is None:
            return None
        return "Its output has the form of a picture. If it is one, or a matte or a depth map, add -S task=image."

    def default_decoder(self, model: ModelInfo) -> str:
        planes = next((found for x in model.values.values() if (found := _planes(x, model.size)) is not None), None)
        if planes is None:
            return "pixels"
        if planes.shape[2] == 1 and not _restores(planes, model):
            return "unit" if within_unit(planes) else "depth"
        if "Sigmoid" in model.last_operators.values():
            return "unit"
        return "levels" if np.abs(planes).mean() > FAR_OVER_ONE else "pixels"


class PictureDecoder(Decoder[Picture]):
    def settle(self, stated: Reading, model: ModelInfo) -> Reading:
        """Of several pictures it reads the first, as those after it are usually a network's side outputs."""
        names = [name for name in stated.outputs or model.values if _planes(model.values[name], self.size) is not None]
        if not names:
            raise self.misfit(model, "a picture of one or three channels, in the input's proportions")
        return Reading(outputs=(names[0],))

    def decode(self, outputs: Outputs) -> Picture:
        planes, fed = _planes(self.output(outputs), self.size), self.spec.preprocess
        assert planes is not None
        if self.spec.decode == "pixels":
            return Picture(as_pixels(planes, fed), fed, outputs=outputs)
        ordered = planes[..., ::-1] if fed.channels == "bgr" else planes
        values = ordered.astype(np.float32) / np.float32(WHITES.get(str(self.spec.decode), 1))
        return Picture(values, fed, free_scale=self.spec.decode == "depth", outputs=outputs)


class OwnPicture(OwnDecoder[Picture]):
    def decode(self, outputs: Outputs) -> Picture:
        returned = np.asarray(self.call(outputs))
        if returned.dtype.kind not in "fiu" or (planes := _planes(returned[None], self.size)) is None:
            raise OctavoError(
                f"decode: expected {self.spec.decode} to return a grey or RGB picture with values from 0 to 1, "
                f"received {returned.dtype} of the shape {list(returned.shape)}."
            )
        return Picture(planes.astype(np.float32), self.spec.preprocess, outputs=outputs)


class PictureScoring(Scoring[Picture]):
    accumulator = Pictures
    with_labels = (PSNR,)
    against_float = (AGREEMENT_PSNR, GAIN_LOST, CHANGE_SQNR, SQNR)
    reported = (SSIM,)
    always_against_float = True
    substitutes = {PSNR.name: AGREEMENT_PSNR.name}
    labels = ("target",)
    budget_is_floor = True

    def budget_error(self, scores: Mapping[str, Estimate]) -> float:
        return scores[SQNR.name].value


class PictureObjective(Objective):
    error_trade = 10.0  # all that such a model adds to its input is about a tenth of the picture


class PictureDisplay(Display[Picture]):
    def explain(self, answer: Picture, sample: Sample, classes: Sequence[str]) -> Prediction:
        return Prediction(image=sample.name, outputs=summaries(answer.outputs))

    def draw(self, canvas: Canvas, answer: Picture, prediction: Prediction, framing: Framing) -> None:
        values = answer.as_saved()
        if answer.free_scale:
            values = (values - values.min()) / answer.peak(values)
        levels = np.broadcast_to((255 * values).round().astype(np.uint8), (*values.shape[:2], 3))
        canvas.show(Image.fromarray(np.ascontiguousarray(levels)))


IMAGE = Task(
    recogniser=PictureRecogniser(),
    decoders=dict.fromkeys(["pixels", *WHITES, "depth"], PictureDecoder),
    own_decoder=OwnPicture,
    scoring=PictureScoring(),
    display=PictureDisplay(),
    objective=PictureObjective(),
    needs_image=True,
)


def _planes(output: Array, size: tuple[int, int] | None) -> Array | None:
    """The first image's one or three channels, last. None where the output is no picture."""
    planes = planes_of(output, size) if size else None
    return planes.transpose(1, 2, 0) if planes is not None and len(planes) in (1, 3) else None


def _only_picture(model: ModelInfo) -> Array | None:
    """The model's one output, where it has at least the input's size and holds no classes."""
    if len(model.values) != 1 or model.size is None or {"Softmax", "ArgMax"} & set(model.last_operators.values()):
        return None
    planes = _planes(next(iter(model.values.values())), model.size)
    return planes if planes is not None and len(planes) >= model.size[0] else None


def _restores(planes: Array, model: ModelInfo) -> bool:
    """One probability for each pixel may follow the input too, but is as likely a mask."""
    assert model.size
    is_mask = planes.shape[2] == 1 and "Sigmoid" in model.last_operators.values()
    return len(planes) > model.size[0] or (model.likeness > LIKE_THE_INPUT and not is_mask)
