"""Samples that are arrays already: one `.npz` or `.npy` whose first axis counts them, or a folder of whole feeds.

The sample at row 12 of a file is named "FILE.npz#12". Arrays are never unpickled, and only the row asked for is read.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.sources.archives import unpack

Arrays = dict[str, Array]

SUFFIXES = (".npy", ".npz")
LABELS = "labels"
UNNAMED = ""  # the key of a `.npy` file's one array
_ROW = re.compile(r"(.*\.np[yz])#(\d+)", re.IGNORECASE | re.DOTALL)


def is_array_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def file_and_row(name: str) -> tuple[str, int | None]:
    """The file that holds a sample, and its row there unless it is the whole file."""
    found = _ROW.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


def read(path: Path, row: int | None = None) -> Arrays:
    """The file's arrays, or one row of each. An array without axes, such as a sampling rate, serves every row."""
    if row is None and path.suffix.lower() == ".npz":
        return dict(_members(path))
    # Mapped anew for each row, since the pages of a lasting map would count as memory in use.
    return {key: np.array(x if row is None or not x.ndim else x[row]) for key, x in mapped(path).items()}


def mapped(path: Path) -> Arrays:
    """The file's arrays, still on disk."""
    status = path.stat()
    parts = {UNNAMED: path} if path.suffix.lower() == ".npy" else _unpacked(path, status.st_mtime_ns, status.st_size)
    found: Arrays = {}
    for key, part in parts.items():
        try:
            found[key] = np.lib.format.open_memmap(part, "r")
        except (ValueError, EOFError) as error:
            raise _unreadable(path, key, error) from None
    return found


def count_rows(path: Path, arrays: Arrays) -> int:
    lengths = {key: len(x) for key, x in arrays.items() if x.ndim}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f'"{key}" of shape {list(x.shape)}' for key, x in arrays.items()) or "no array"
        raise OctavoError(
            f"{path}: expected arrays whose first axis counts the samples, and so is equally long in all; received "
            f"{found}. Stack each input's samples along a new first axis, or save one whole feed a file in a folder."
        )
    return next(iter(lengths.values()))


def class_numbers(labels: Array | None) -> list[int] | None:
    """One for each row, where the labels are whole numbers or one-hot rows. Others only serve a user's own metric."""
    if labels is None or labels.dtype.kind not in "fiub" or not labels.size or labels.squeeze().ndim > 2:
        return None
    rows = labels.reshape(len(labels) if labels.ndim else 1, -1)
    if rows.shape[1] > 1:
        one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
        return list(map(int, rows.argmax(axis=1))) if one_hot else None
    return list(map(int, rows[:, 0])) if (np.isfinite(rows) & (rows == np.floor(rows * 1.0))).all() else None


def read_labels(path: Path) -> Array | None:
    """Reads the labels of a file that holds one whole feed, and none of its inputs."""
    return dict(_members(path, LABELS)).get(LABELS) if path.suffix.lower() == ".npz" else None


@lru_cache(maxsize=8)
def _unpacked(path: Path, *stamp: int) -> dict[str, Path]:
    """An `.npz` is a zip of `.npy` files, which can be mapped once they are out of it."""
    if not zipfile.is_zipfile(path):
        raise _unreadable(path, UNNAMED, ValueError("it is no zip file"))
    folder = unpack(path)
    return {part.relative_to(folder).as_posix().removesuffix(".npy"): part for part in sorted(folder.rglob("*.npy"))}


def _members(path: Path, only: str | None = None) -> Iterator[tuple[str, Array]]:
    key = UNNAMED
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            for key in file:
                if only in (None, key):
                    yield key, np.asarray(file[key])
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise _unreadable(path, key, error) from None


def _unreadable(path: Path, key: str, error: Exception) -> OctavoError:
    what = f'{path}: the array "{key}"' if key else f"{path}: the file"
    if re.search("Python objects|Object arrays", str(error)):
        return OctavoError(
            f"{what} holds pickled Python objects, which Octavo never opens; expected an array of numbers. Save it "
            "as one, with np.savez(FILE, INPUT_NAME=np.stack(samples)), or save one whole feed a file in a folder."
        )
    return OctavoError(
        f"{what} can't be read ({error}); expected an array of numbers from np.save or np.savez, and no pickle. "
        "Save it again."
    )
