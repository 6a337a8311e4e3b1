"""Class names: from the files that people keep them in, and those of ImageNet and COCO."""

import csv
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from octavo.config.reading import parse_json, read_text, read_yaml
from octavo.core.errors import OctavoError
from octavo.datasets.files import IMAGE_SUFFIXES, entries

SYNSET = re.compile(r"n\d{8}(?!\d)", re.IGNORECASE)
NAME_FILES = re.compile(r".*\.names|(.*[_.-])?(classes|class_?names|names|labels|synsets?(_words)?)\.txt|.*\.ya?ml")
HEADERS = re.compile(r"(class|label|category)[ _]?(name)?s?|names?|classes|categories", re.IGNORECASE)
IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
NUMBERED = re.compile(r"""\{?\s*"?(\d+)"?\s*[:,;|\t ]\s*(\S.*?)[,}]?""")


def read_names(path: Path) -> tuple[str, ...]:
    """One name a line, numbered or not; or a list or a table of them in JSON or YAML."""
    suffix = path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        names = _from_structure(parse_json(path) if suffix == ".json" else read_yaml(path), path)
    else:
        names = _from_lines([line.strip() for line in read_text(path).splitlines()], path)
    if not names:
        raise OctavoError(f"{path}: expected class names, one a line, received none.")
    return names


def read_alphabet(path: Path) -> tuple[str, ...]:
    """One character a line, a space too; or all of them on one line; or any form of `read_names`."""
    text = read_text(path).strip("\r\n")
    lines = [line.strip(" \t") or line for line in re.split("[\r\n]+", text) if line == " " or line.strip(" \t")]
    is_list = len(lines) > 1 and sum(map(len, lines)) > 2 * len(lines)
    if not lines or is_list or path.suffix.lower() in (".json", ".yaml", ".yml"):
        return read_names(path)
    return tuple(text if len(lines) == 1 else lines)


def names_near(folders: Iterable[Path]) -> tuple[str, ...]:
    """The class names that a data set keeps in the first of these folders that has any."""
    for path in (path for folder in folders for path in entries(folder) if NAME_FILES.fullmatch(path.name.lower())):
        try:
            if path.suffix.lower() in (".yaml", ".yml") and "names" not in read_yaml(path):
                continue
            names = read_names(path)
        except OctavoError:
            continue  # only its name suggested it, and the labels stand without it
        if not any(IMAGE_NAME.search(name) for name in names[:20]):
            return names
    return ()


def _from_lines(lines: list[str], path: Path) -> tuple[str, ...]:
    lines = [line for line in lines if line.strip(",; ") and not line.startswith("#")]
    rows = [NUMBERED.fullmatch(line) for line in lines]
    first = next((index for index, row in enumerate(rows) if row), len(rows))
    if len(rows) - first > 1 and first <= 3 and all(rows[first:]):  # what lies above is a title or a header
        table = {row[1]: _unquoted(row[2]) for row in rows[first:] if row}
        return _from_structure(table, path)
    if len(lines) == 1 and re.search("[,;]", lines[0]):
        lines = next(csv.reader(lines, delimiter=";" if ";" in lines[0] else ",", skipinitialspace=True))
    names = [_unquoted(line) for line in lines]
    header = max((index for index, name in enumerate(names[:3]) if HEADERS.fullmatch(name)), default=-1)
    titled = all(" " in name or HEADERS.fullmatch(name) for name in names[: header + 1])  # else "label" is a class
    return tuple(names[header + 1 :] if titled else names)


def _unquoted(text: str) -> str:
    text = text.strip(",; \t")
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _from_structure(content: Any, path: Path) -> tuple[str, ...]:
    if isinstance(content, dict):
        for key in ("names", "id2label", "classes", "labels"):
            if isinstance(content.get(key), dict | list):
                return _from_structure(content[key], path)
        if all(isinstance(number, int) for number in content.values()):
            content = {number: name for name, number in content.items()}
        numbered = {int(number): name for number, name in content.items() if str(number).isdecimal()}
        start = min(numbered, default=0)
        if len(numbered) < len(content) or start > 1 or sorted(numbered) != list(range(start, start + len(numbered))):
            raise OctavoError(f"{path}: expected classes numbered from 0 with no gap, received {list(content)[:12]}.")
        content = [numbered[number] for number in sorted(numbered)]
    if not isinstance(content, list):
        raise OctavoError(f"{path}: expected a list of class names, received {type(content).__name__}.")
    return tuple(" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in content)


@cache
def imagenet() -> tuple[str, ...]:
    """The 1,000 classes of ILSVRC 2012 in their usual order, each as its WordNet synset and its first name."""
    return read_names(Path(__file__).with_name("imagenet.txt"))


@cache
def coco() -> dict[int, str]:
    """The 80 classes of COCO in their usual order, by category id."""
    rows = (line.split(" ", 1) for line in read_text(Path(__file__).with_name("coco.txt")).splitlines()[1:])
    return {int(number): name for number, name in rows}
