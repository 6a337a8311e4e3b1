"""Scores of a model that gives a picture: PSNR, SSIM, and how much of its gain over bicubic a file loses."""

from array import array
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from octavo.config.spec import Preprocess
from octavo.core.arrays import Array, Outputs
from octavo.datasets import images
from octavo.datasets.sample import Sample
from octavo.metrics.accumulator import Accumulator
from octavo.metrics.closeness import Closeness
from octavo.metrics.metric import Limit, Metric
from octavo.metrics.statistics import MAX_DB, Average, Decibels, Estimate, Statistic, ratio_of_sums
from octavo.runtimes.base import is_channels_last

PSNR = Metric("psnr", "PSNR", unit="dB", decimals=2, limit=Limit("max_psnr_drop", 0.5, ""), floor=lambda classes: 10.0)
SSIM = Metric("ssim", "SSIM", unit="", decimals=4)
AGREEMENT_PSNR = Metric(
    "agreement_psnr",
    "PSNR against float",
    unit="dB",
    limit=Limit("min_psnr", 30.0, "Its pictures' PSNR against the float model's is {}"),
    tolerance=50,
)
# docs/tasks.md has the measurements behind the next two defaults.
GAIN_LOST = Metric(
    "gain_lost",
    "lost gain over bicubic",
    higher_is_better=False,
    limit=Limit("max_gain_lost", 4.5, "It loses {} of what the float model gains over bicubic resizing"),
    perfect=0,
    holds_on_stand_ins=False,  # those are not degraded in the way that the model mends
)
CHANGE_SQNR = Metric(
    "change_sqnr_db",
    "change over noise",
    unit="dB",
    limit=Limit(
        "min_change_sqnr",
        20.0,
        "What the model changes in the picture stands {} above the file's noise",
        may_be_negative=True,
    ),
    holds_on_stand_ins=False,
)

SSIM_WINDOW = 7
NO_CHANGE = 1e-10  # a mean square that is only the rounding of float32


@dataclass(frozen=True)
class Picture:
    """`values` has one or three channels last. They are RGB or grey from 0 to 1, unless they have a `free_scale`.

    `fed` says how the model's input was made, and `outputs` are those that the picture was read from.
    """

    values: Array
    fed: Preprocess
    free_scale: bool = False
    outputs: Outputs = field(default_factory=dict)

    def peak(self, truth: Array) -> float:
        return float(np.ptp(truth)) or 1.0 if self.free_scale else 1.0

    def as_saved(self) -> Array:
        return self.values if self.free_scale else self.values.clip(0, 1)


@dataclass(frozen=True)
class LostShare(Statistic):
    """In percent, all images' loss over all their gain."""

    losses: Array
    gains: Array

    @property
    def value(self) -> float:
        return float(100 * self.losses.sum() / self.gains.sum())

    def estimate(self) -> Estimate:
        return ratio_of_sums(self.losses, self.gains)


class Pictures(Accumulator[Picture]):
    """A model that restores pictures adds little to its input, so a PSNR that sounds high can hide the loss of it all.

    With targets, gain and loss are sums of squared errors, since one smooth image can swamp a mean in dB. Without,
    the file's noise is held against the energy of the float model's change to the bicubic picture.
    """

    def __init__(self) -> None:
        self._psnr, self._ssim, self._agreement = array("d"), array("d"), array("d")
        self._by_targets: list[tuple[float, float]] = []  # each image's loss and gain
        self._by_input: list[tuple[float, float]] = []  # and its change and noise
        self._closeness = Closeness(alike=True)
        self._input: Sample | None = None
        self._rivals: tuple[Picture, Picture] | None = None  # the reference's picture of it, and bicubic's

    def start(self, sample: Sample) -> None:
        self._input, self._rivals = sample, None

    def against_reference(self, answer: Picture, reference: Picture) -> float:
        self._closeness.add_pair(answer.values, reference.values)
        ours, theirs = answer.values, reference.values
        self._agreement.append(psnr(ours, theirs, reference.peak(theirs)))
        if self._input and (plain := _bicubic(self._input, reference)):
            self._rivals = reference, plain
            self._by_input.append((_squared_error(theirs, plain.values), _squared_error(ours, theirs)))
        return _squared_error(ours, theirs)

    def against_label(self, answer: Picture, sample: Sample) -> None:
        from skimage.metrics import structural_similarity

        window, truth = target_for(sample, answer)
        found, peak = answer.as_saved()[window], answer.peak(truth)
        self._psnr.append(psnr(found, truth, peak))
        if min(truth.shape[:2]) >= SSIM_WINDOW:
            self._ssim.append(structural_similarity(found, truth, data_range=peak, channel_axis=-1))
        if self._rivals:
            reference, plain = (_squared_error(rival.as_saved()[window], truth) for rival in self._rivals)
            self._by_targets.append((_squared_error(found, truth) - reference, plain - reference))

    def statistics(self) -> dict[str, Statistic]:
        means = {PSNR.name: self._psnr, SSIM.name: self._ssim, AGREEMENT_PSNR.name: self._agreement}
        found: dict[str, Statistic] = {name: Average(np.array(values)) for name, values in means.items() if values}
        by_targets, by_input = (np.array(pairs).reshape(-1, 2).T for pairs in (self._by_targets, self._by_input))
        # A model that is trained to look sharp may score no better than bicubic, and then has no such gain to lose.
        if self._by_targets and Average(by_targets[1]).estimate().low > 0:
            found[GAIN_LOST.name] = LostShare(*by_targets)
        elif by_input[0].sum() > NO_CHANGE * len(self._by_input):
            found[CHANGE_SQNR.name] = Decibels(*by_input)
        return found | self._closeness.statistics()


def psnr(found: Array, truth: Array, peak: float) -> float:
    error = _squared_error(found, truth)
    return min(float(10 * np.log10(peak**2 / error)), MAX_DB) if error else MAX_DB


def as_pixels(values: Array, fed: Preprocess) -> Array:
    """Undoes the scaling and the order of channels that `fed` describes. Channels are last, and white becomes 1."""
    if values.dtype == np.uint8:
        pixels = values / np.float32(255)
    else:
        white = fed.divide if fed.divide > 256 else 255  # a larger divisor is that of deeper images
        pixels = (values * np.asarray(fed.std, np.float32) + np.asarray(fed.mean, np.float32)) * np.float32(
            fed.divide / white
        )
    return np.asarray(pixels[..., ::-1] if fed.channels == "bgr" else pixels, np.float32)


def _squared_error(first: Array, second: Array) -> float:
    return float(np.square(first - second).mean(dtype=np.float64))


def _bicubic(sample: Sample, like: Picture) -> Picture | None:
    """The model's input at the size of its picture. None where the two are of different kinds, as for a matte."""
    image, *others = sample.feed.values()
    if like.free_scale or others or image.ndim != 4:
        return None
    planes = image[0] if is_channels_last(image.shape) else image[0].transpose(1, 2, 0)
    if planes.shape[2] != like.values.shape[2]:
        return None
    return Picture(resized(as_pixels(planes, like.fed), like.values.shape[:2]), like.fed)


def target_for(sample: Sample, like: Picture) -> tuple[tuple[slice, slice], Array]:
    """The part of the model's picture that shows the image, without padding, and the target for that part."""
    assert sample.target and like.fed.size
    picture, framing = images.read(sample.target), sample.image_framing
    if deep := images.deep_pixels(picture):
        values, white = deep.values, deep.white
    else:
        values, white = np.atleast_3d(np.asarray(picture.convert("L") if like.values.shape[2] == 1 else picture)), 255
    values = values.astype(np.float32) / np.float32(1 if like.free_scale else white)
    if values.shape[2] > like.values.shape[2]:
        values = values @ np.array([[0.299], [0.587], [0.114]], np.float32)
    sides = np.array(like.values.shape[1::-1])
    zoom = sides / like.fed.size[::-1]
    corners = (framing.apply(np.array([(0, 0), framing.size])) * zoom).round().clip(0, sides).astype(int)
    box = (framing.undo(corners / zoom) / framing.size).clip(0, 1) * values.shape[1::-1]
    (left, top), (right, bottom) = corners.tolist()
    truth = resized(values, (bottom - top, right - left), tuple(box.ravel().round(3).tolist()))
    return (slice(top, bottom), slice(left, right)), np.broadcast_to(truth, (*truth.shape[:2], like.values.shape[2]))


def resized(planes: Array, size: tuple[int, ...], box: tuple[float, float, float, float] | None = None) -> Array:
    """Pillow resizes floats one channel at a time. `size` is height first."""
    each = (Image.fromarray(planes[..., at]) for at in range(planes.shape[2]))
    resized = (plane.resize((size[1], size[0]), Image.Resampling.BICUBIC, box) for plane in each)
    return np.stack([np.asarray(plane) for plane in resized], axis=-1)
