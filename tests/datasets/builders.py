"""Small data sets whose images are plainly red, green or blue."""

import numpy as np
from PIL import Image

from octavo.datasets.layouts import open_dataset
from octavo.jobs.data import split

COLOURS = ("red", "green", "blue")


def tinted(colour, seed, size=(24, 20)):
    pixels = np.random.default_rng([colour, seed]).integers(0, 110, (size[1], size[0], 3), np.uint8)
    pixels[..., colour] += 140
    return Image.fromarray(pixels)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def class_folders(folder, each=4, names=COLOURS, seed=0):
    for colour, name in enumerate(names):
        for index in range(each):
            save(tinted(colour % 3, seed + index + 1000 * (colour // 3)), folder / name / f"{colour}-{index}.png")
    return folder


def flat(folder, count=6):
    """Image `i` has the colour `i % 3`."""
    for index in range(count):
        save(tinted(index % 3, index), folder / f"{index}.png")
    return folder


def labels_of(dataset):
    """Each image's file name, and its class name or else number."""
    return {
        sample.name.rpartition("/")[2]: dataset.classes[sample.label]
        if dataset.classes and sample.label is not None
        else sample.label
        for sample in dataset.samples
    }


def data(source, base, *, calibration=None, samples=256, sha256=None, **options):
    """The sources opened and split, as the data stage does it."""
    separate = open_dataset(calibration, base) if calibration else None
    return split(open_dataset(source, base, sha256), separate, samples, **options)
