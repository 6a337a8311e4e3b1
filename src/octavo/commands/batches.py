"""Data that is a Python object, written to files, so that it streams like any other data."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from octavo.core.errors import OctavoError
from octavo.datasets import arrays
from octavo.datasets.arrays import LABELS, Arrays
from octavo.datasets.arrays.feeds import is_batch
from octavo.datasets.dataset import Dataset
from octavo.datasets.files import relative
from octavo.datasets.layouts import as_dataset, feeds, folders
from octavo.runtimes.base import Port

log = logging.getLogger(__name__)

LABEL_KEYS = (LABELS, "label", "target", "targets")
EXPECTED = "a path, a list of paths, an array, or an iterable of batches such as a DataLoader"


class Batches(NamedTuple):
    name: str
    first: Any
    all: Iterable[Any]


def peek(data: Any) -> Batches:
    """The first batch, and all of them. An array, a dict of arrays, or a pair of one and its labels is one batch."""
    if _is_array(data) or isinstance(data, Mapping) or (isinstance(data, tuple) and _are_one_batch(data)):
        return Batches(type(data).__name__, data, [data])
    if not isinstance(data, Iterable):
        raise OctavoError(f"data: expected {EXPECTED}, received {type(data).__name__}.")
    batches = iter(data)
    if (first := next(batches, None)) is None:
        raise OctavoError(f"data: expected {EXPECTED}, received an empty {type(data).__name__}.")
    return Batches(type(data).__name__, first, chain([first], batches))


def are_files(first: Any) -> bool:
    return isinstance(first, str | os.PathLike | Image.Image)


def of_files(name: str, items: Iterable[Any], folder: Path) -> Dataset:
    """A data set of paths, whose folders may be their classes, or of Pillow's images."""
    paths = []
    for index, item in enumerate(items):
        if isinstance(item, Image.Image):
            item.save(item := folder / f"{index}.tif")
        if not are_files(item) or not Path(item).expanduser().is_file():
            raise OctavoError(f'data: no file "{item}". A list must hold the paths of images, or of array files.')
        paths.append(Path(item).expanduser().absolute())
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = [relative(path, root) for path in paths]
    list_samples = feeds.listed if all(map(arrays.is_array_file, names)) else folders.read
    return as_dataset(name, root, list_samples(root, names))


def of_batches(name: str, batches: Iterable[Any], ports: Sequence[Port], folder: Path, most: int | None) -> Dataset:
    """One file for each sample, up to `most` of them."""
    samples = (sample for batch in batches for sample in _samples(by_name(batch, [p.name for p in ports]), ports))
    names: list[str] = []
    for sample in islice(samples, most):
        names.append(f"{len(names)}.npz")
        np.savez(folder / names[-1], allow_pickle=False, **sample)
    if next(samples, None):
        log.info("Took the first %d samples of the %s. If it is sorted, shuffle it.", len(names), name)
    return as_dataset(name, folder, feeds.listed(folder, names))


def by_name(batch: Any, inputs: Sequence[str]) -> Arrays:
    """A batch's arrays under the names of the model's `inputs`, and its labels. A tuple holds them in that order."""
    parts = list(batch) if isinstance(batch, tuple | list) else [batch]
    if len(parts) == 2 and isinstance(parts[0], tuple | list):
        parts = [*parts[0], parts[1]]
    if parts and isinstance(parts[0], Mapping):
        named = {LABELS if key in LABEL_KEYS and key not in inputs else key: x for key, x in parts[0].items()}
        named |= dict(zip([LABELS], parts[1:], strict=False))
    elif len(parts) in (len(inputs), len(inputs) + 1):
        named = dict(zip([*inputs, LABELS], parts, strict=False))
    else:
        raise OctavoError(
            f"data: expected each batch to hold an array for each of the inputs {list(inputs)}, in that order or in a "
            f"dict, and perhaps labels; received {len(parts)} arrays."
        )
    converted = {str(key): _as_array(x) for key, x in named.items()}
    if strange := [key for key, x in converted.items() if x.dtype.hasobject and key != LABELS]:
        raise OctavoError(f'data: expected an array or tensor for the input "{strange[0]}", received other objects.')
    if LABELS in converted and converted[LABELS].dtype.hasobject:  # such as a detector's dicts
        del converted[LABELS]
    return converted


def _samples(batch: Arrays, ports: Sequence[Port]) -> Iterator[Arrays]:
    """A batch's rows, each as a batch of one. A feed that is no batch stays whole."""
    shapes = {port.name: port.shape for port in ports}
    # As in an .npz file, an array with an axis more than its input is a stack of whole feeds.
    stacked = all(x.ndim == len(shapes[key]) + 1 for key, x in batch.items() if key in shapes and x.ndim)
    if not (stacked and any(key in shapes and x.ndim for key, x in batch.items())) and not is_batch(batch, ports):
        yield batch
        return
    # Without its batch axis, a row fits a fixed batch too.
    for row in range(arrays.count_rows(Path("data"), batch)):
        yield {
            key: x[row : row + 1] if key == LABELS and x.ndim else x[row] if x.ndim else x for key, x in batch.items()
        }


def _is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and not isinstance(item, Image.Image)


def _are_one_batch(items: tuple[Any, ...]) -> bool:
    """Whether it is inputs and their labels, such as (x, y), and not several batches, which would be alike."""
    if len(items) != 2 or not _is_array(items[1]):
        return False
    return isinstance(items[0], Mapping) or (_is_array(items[0]) and np.ndim(items[0]) > np.ndim(items[1]))


def _as_array(item: Any) -> Any:
    if hasattr(item, "detach"):  # a tensor, which may be on a GPU, need a gradient, or be of a width that NumPy lacks
        item = item.detach().cpu()
        item = item.float() if item.is_floating_point() and item.element_size() < 4 else item
    try:
        return np.asarray(item)
    except ValueError:  # a ragged list
        return np.asarray(None)
