"""Lists the samples of an array file, or of a folder of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.datasets import arrays
from octavo.datasets.arrays.feeds import is_batch
from octavo.datasets.dataset import Dataset, Listing, Record
from octavo.datasets.files import files_under
from octavo.datasets.labels.names import names_near
from octavo.datasets.layouts import folders
from octavo.runtimes.base import Port


def read(path: Path) -> Listing:
    """One file, whose first axis counts the samples."""
    found = arrays.mapped(path)
    count = arrays.count_rows(path, found)
    if not count:
        raise OctavoError(f"data: {path} holds no samples: the first axis of its arrays has the length 0.")
    records = [Record(f"{path.name}#{row}") for row in range(count)]
    labels = found.get(arrays.LABELS)
    if labels is not None and labels.dtype.kind in "US" and labels.shape == (count,):
        texts = labels.astype(str).tolist()
        return folders.with_labels([replace(r, text=t) for r, t in zip(records, texts, strict=True)], texts, ())
    numbers = arrays.class_numbers(labels) if labels is not None and labels.ndim else None
    return _numbered(records, numbers or [-1] * count, path.parent)


def find(folder: Path) -> Listing | None:
    """Each file is one whole feed. Without a `labels` array in them, class folders and splits count as for images."""
    return listed(folder, names) if (names := list(files_under(folder, arrays.is_array_file))) else None


def listed(folder: Path, names: list[str]) -> Listing:
    by_folder = folders.read(folder, names)
    numbers = [arrays.class_numbers(arrays.read_labels(folder / name)) for name in names]
    if not any(numbers):
        return by_folder
    # A feed with several labels is a batch. Its rows get theirs once the model shows that it can be parted.
    labels = [found[0] if found and len(found) == 1 else -1 for found in numbers]
    return _numbered(list(by_folder.samples), labels, folder)


def part_batches(dataset: Dataset, ports: Sequence[Port]) -> Dataset:
    """Makes a sample of each row of the feeds that are batches, for a task that reads one sample at a time."""

    def rows(record: Record) -> list[Record]:
        whole = arrays.read(dataset.path(record)) if arrays.file_and_row(record.name)[1] is None else {}
        if not whole or not is_batch(whole, ports):
            return [record]
        count = arrays.count_rows(dataset.path(record), whole)
        labels = arrays.class_numbers(whole.get(arrays.LABELS))
        return [
            replace(record, name=f"{record.name}#{row}", label=labels[row] if labels else record.label)
            for row in range(count)
        ]

    return dataset.holding(row for record in dataset.samples for row in rows(record))


def _numbered(records: list[Record], labels: list[int], folder: Path) -> Listing:
    """A negative label stands for none."""
    samples = (Record(r.name, n if n >= 0 else None, split=r.split) for r, n in zip(records, labels, strict=True))
    return Listing(samples=tuple(samples), classes=names_near([folder]), numbered=True)
