"""Training a classifier from its factory."""

from pathlib import Path

import numpy as np

from octavo.config.spec import Preprocess, Spec, Train
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.core.parallel import cores
from octavo.core.progress import track
from octavo.datasets.dataset import Dataset
from octavo.datasets.images import read
from octavo.datasets.images.preprocess import normalize, resize
from octavo.pytorch.optional import needing_pytorch
from octavo.pytorch.shape import image_shape
from octavo.sources.kinds import kind
from octavo.sources.urls import redact
from octavo.tasks import task_named


def train(spec: Spec, base: Path, images: Dataset, out: Path) -> None:
    """Writes the weights and class names as npz, which `weights:` then takes. One machine gives the same bytes."""
    if kind(spec.source, base) != "factory" or (spec.task and not task_named(spec.task).trainable):
        raise OctavoError(
            f"train: only a classifier from a PyTorch factory can be trained, not {redact(spec.source)}. "
            'Remove "train:", or use "source: file.py:function".'
        )
    labels = [sample.label for sample in images.samples]
    if None in labels or len(set(labels)) < 2:
        raise OctavoError(
            "train: expected labelled images of two classes or more. Give the data a folder for each class."
        )
    preprocess = spec.preprocess.model_copy(update={"size": image_shape(spec)[1:]})
    with needing_pytorch(spec.source):
        from octavo.pytorch import checkpoint, factory, training

        module = factory.build(spec, base, len(images.classes))
    rgb, settings = pixels(images, preprocess), spec.train or Train()
    training.fit(module, lambda rows: normalize(rgb[rows], preprocess), np.array(labels, np.int64), settings, cores())
    checkpoint.write(module, images.classes, out)


def pixels(dataset: Dataset, settings: Preprocess) -> Array:
    """Every image, resized, as RGB [count, height, width, 3]. It is all in memory, so it suits small images."""
    if dataset.holds_arrays:
        raise OctavoError("train: Octavo trains on images, and this data holds arrays. Give `weights` instead.")
    samples = track(dataset.samples, "Reading images")
    return np.stack([resize(read(dataset.path(sample)), settings)[0] for sample in samples])
