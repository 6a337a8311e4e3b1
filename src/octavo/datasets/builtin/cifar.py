"""CIFAR-10 (Krizhevsky, 2009) in its two published forms: binary batches, and the pickled ones of torchvision."""

import hashlib
import pickle
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.config.reading import read_text
from octavo.core.errors import OctavoError
from octavo.core.progress import track
from octavo.datasets.generated import cached_folder, save_png

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RECORD = 1 + 3 * 32 * 32
# A pickle can run code, so only the published files are opened. These are their published MD5 sums.
PUBLISHED = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
}


def as_images(path: Path) -> Path | None:
    """A folder of train|test/<class>/*.png, where `path` holds CIFAR's batches or their usual folder."""
    for folder in (path, path / "cifar-10-batches-bin", path / "cifar-10-batches-py"):
        for suffix in (".bin", ""):
            if batches := [folder / (name + suffix) for name in PUBLISHED if (folder / (name + suffix)).is_file()]:
                digest = hashlib.sha256(" ".join(_classes(folder)).encode())
                for batch in batches:
                    digest.update(batch.name.encode() + batch.read_bytes())
                return cached_folder(f"cifar-{digest.hexdigest()[:16]}", partial(_write, batches))
    return None


def _classes(folder: Path) -> tuple[str, ...]:
    names = folder / "batches.meta.txt"
    return (tuple(read_text(names).split()) if names.is_file() else ()) or CLASSES


def _write(batches: list[Path], folder: Path) -> None:
    classes = _classes(batches[0].parent)
    for batch in track(batches, "Converting CIFAR's batches, once"):
        records = _records(batch)
        if (highest := records[:, 0].max()) >= len(classes):
            raise OctavoError(f"{batch}: expected labels below {len(classes)}, received {highest}. Download it again.")
        split = "test" if batch.name.startswith("test") else "train"
        for index, record in enumerate(records):
            pixels = record[1:].reshape(3, 32, 32).transpose(1, 2, 0)
            save_png(pixels, folder / split / str(record[0]) / f"{batch.stem}_{index:05}.png")
    (folder / "classes.txt").write_text("\n".join(classes), encoding="utf-8")


def _records(batch: Path) -> NDArray[np.uint8]:
    """One row an image: its label, then its red, green and blue planes."""
    content = batch.read_bytes()
    if batch.suffix == ".bin":
        if not content or len(content) % RECORD:
            raise OctavoError(
                f"{batch}: expected whole records of {RECORD:,} bytes, received {len(content):,} bytes. "
                "The file is cut off: download it again."
            )
        return np.frombuffer(content, np.uint8).reshape(-1, RECORD)
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != PUBLISHED[batch.name]:
        raise OctavoError(
            f"{batch}: its hash isn't that of the published CIFAR-10 file, and unpickling another could run code. "
            "Download it again, or use the binary version, cifar-10-binary.tar.gz."
        )
    loaded = pickle.loads(content, encoding="latin1")
    return np.column_stack([np.array(loaded["labels"], np.uint8), loaded["data"]])
