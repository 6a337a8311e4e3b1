"""Finding images among whatever else a folder holds."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".avif",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}  # and every name that starts with a dot
Split = Literal["train", "val", "test"]
SPLITS: dict[Split, str] = {
    "train": "train|training|calib|calibration",
    "val": "val|valid|validation|eval|evaluation",
    "test": "test|testing",
}


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def entries(folder: Path) -> list[Path]:
    """What a folder holds but for system litter, sorted."""
    try:
        return [folder / entry.name for entry in _scan(folder)]
    except OSError:  # a neighbouring folder that isn't there, or isn't ours to read
        return []


def images_under(folder: Path) -> Iterator[str]:
    return files_under(folder, is_image)


def files_under(folder: Path, wanted: Callable[[str], bool], above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The names of the wanted files below a folder, sorted. Follows links, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    for entry in _scan(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in files_under(folder / entry.name, wanted, (*above, real)))
        elif wanted(entry.name):
            yield entry.name


def _scan(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        return sorted((e for e in found if e.name[0] != "." and e.name.lower() not in LITTER), key=lambda e: e.name)


def split_named(name: str, within: bool = False) -> Split | None:
    """The split that a folder such as "val2017" is, or with `within`, that "instances_val2017" mentions."""
    for split, words in SPLITS.items():
        pattern = rf"(^|[^a-z])({words})($|[^a-z])" if within else rf"^({words})[_-]?(\d*|set|images|data)$"
        if re.search(pattern, name.lower()):
            return split
    return None


def printable(name: str) -> str:
    """A name from an old archive may not be UTF-8. Its odd bytes are spelled out, so that JSON can hold it."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def on_disk(name: str) -> str:
    """Undoes `printable`."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda odd: chr(0xDC00 + int(odd[1], 16)), name)


def relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def find_listed(names: Sequence[str], index: Path) -> list[Path | None]:
    """Where the images that a list or an annotation file names lie: beside it, or in one folder near it."""

    @cache
    def spellings(folder: Path) -> dict[str, str]:
        return {_fold(path.name): path.name for path in entries(folder)}

    def find(folder: Path, name: str) -> Path | None:
        if os.path.lexists(folder / name):
            return folder / name
        # Windows and macOS ignore letter case, and the way that an accent is encoded.
        for part in PurePosixPath(name).parts:
            if not (spelled := part if part == ".." else spellings(folder).get(_fold(part))):
                return None
            folder /= spelled
        return folder

    names = [name.replace("\\", "/") for name in names]
    probes = names[:: len(names) // 40 + 1]
    if all(find(index.parent, name) for name in probes):
        return [find(index.parent, name) for name in names]
    # Paths written on another machine still end in the right file names.
    bare = [PurePosixPath(name).name for name in names]
    choices = [names, bare] if len(set(bare)) == len(set(names)) else [names]

    def fit(choice: tuple[Path, list[str]]) -> tuple[int, bool]:
        folder, typed = choice
        return sum(bool(find(folder, name)) for name in typed[:: len(typed) // 400 + 1]), folder.name in index.stem

    folder, typed = max(((folder, typed) for folder in _near(index) for typed in choices), key=fit)
    return [find(folder, name) for name in typed]


def _near(index: Path) -> list[Path]:
    """The folders that may hold a list's images: its own, those below, and those beside a folder of annotations."""
    home = index.parent
    apart = re.fullmatch("(annotation|label|list|split|meta|metadata)s?", home.name.lower())
    tops = [home, home.parent] if apart else [home]
    return [folder for top in tops for folder in (top, *entries(top), *entries(top / "images")) if folder.is_dir()]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
