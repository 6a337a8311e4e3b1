"""Seeded, disjoint sets for training, calibration and evaluation. Sameness goes by pixels, not by name."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from octavo.core import files
from octavo.core.progress import track
from octavo.datasets import arrays, images
from octavo.datasets.dataset import Content, Dataset, Mask, Record

log = logging.getLogger(__name__)

FEWEST_JUDGED = 100  # a few corrupt images in a small draw say little about the share in the whole set


@dataclass(frozen=True)
class Picked:
    """Images that were read and hashed. `contents` hashes their pixels, and `shared` those passed over."""

    dataset: Dataset
    contents: tuple[bytes, ...]
    shared: frozenset[bytes]


def training_part(dataset: Dataset) -> Dataset | None:
    """The data set's own training split, where it has another to score on."""
    train = [sample for sample in dataset.samples if sample.split == "train"]
    return dataset.holding(train) if train and any(s.split in ("val", "test") for s in dataset.samples) else None


def scoring_part(dataset: Dataset) -> Dataset:
    """The data set's own validation or test split, whichever has labels; all of it where it has no splits."""
    if len({sample.split for sample in dataset.samples} - {None}) < 2:
        return dataset
    parts = ([sample for sample in dataset.samples if sample.split == split] for split in ("val", "test"))
    part = max(filter(None, parts), key=lambda samples: any(sample.labelled for sample in samples))
    log.info("Scoring on the %s split of %s: %s images.", part[0].split, dataset.source, f"{len(part):,}")
    return dataset.holding(part)


def pick(
    dataset: Dataset,
    count: int | None,
    purpose: str,
    besides: Iterable[bytes] = (),
    *,
    distinct: bool = False,
    part_of: int = 0,
) -> Picked:
    """The first `count` readable images, or all, whose pixels are not among `besides`.

    `distinct` keeps only the first copy of an image. `part_of` is the size of the set that these were taken from.
    """
    wanted = min(count or len(dataset), len(dataset))
    skipped = images.Skipped(max(wanted, min(part_of or len(dataset), FEWEST_JUDGED)))
    kept: list[Record] = []
    contents: list[bytes] = []
    unwanted, shared = set(besides), set()
    many = wanted > 2000
    for sample in track(dataset.samples, f"Checking {purpose} images", wanted) if many else dataset.samples:
        if len(kept) == wanted:
            break
        try:
            read = dataset.read(sample)
        except images.CorruptImage as error:
            skipped.add(error)
            continue
        content = _fingerprint(read)
        if content in unwanted:
            shared.add(content)
            continue
        contents.append(content)
        if distinct:
            unwanted.add(content)
        digest = content.hex() if sample.is_array else files.sha256(dataset.path(sample))
        mask, target = (_hashed(dataset, file) for file in (sample.mask, sample.target))
        kept.append(replace(sample, sha256=digest, mask=mask, target=target))
    skipped.report()
    return Picked(dataset.holding(kept), tuple(contents), frozenset(shared))


def _hashed(dataset: Dataset, file: Mask | None) -> Mask | None:
    return file and replace(file, sha256=files.sha256(dataset.path(file)))


def _fingerprint(content: Content) -> bytes:
    if isinstance(content, dict):
        parts = [(key, x) for key, x in sorted(content.items()) if key != arrays.LABELS]
        return hashlib.sha256(b"".join(repr((key, x.shape)).encode() + x.tobytes() for key, x in parts)).digest()
    deep = images.deep_pixels(content)
    return hashlib.sha256(repr(content.size).encode() + (deep.values if deep else content).tobytes()).digest()
