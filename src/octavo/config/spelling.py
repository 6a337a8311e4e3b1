"""The other ways in which people write a setting, each brought to the one form that the spec holds."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from octavo.core import limits


def settings(typed: dict[Any, Any], fields: Mapping[str, FieldInfo]) -> dict[Any, Any]:
    """Drops blanks and puts choices in lower case. True and false are not numbers, though Python takes them so."""
    meant = {}
    for key, value in typed.items():
        if field := fields.get(key):
            kinds = [field.annotation, *get_args(field.annotation)]
            word = value.strip().lower() if isinstance(value, str) else None
            if type(None) in kinds and word in ("", "none"):
                value = None
            elif value is None and type(None) not in kinds:
                continue
            elif word and any(word in get_args(kind) for kind in kinds if get_origin(kind) is Literal):
                value = word
            elif isinstance(value, bool) and bool not in kinds:
                value = str(value).lower()
        meant[key] = value
    return meant


def _numbers(value: Any) -> Any:
    """Splits "224x224", "(0.5, 0.5, 0.5)" and "1 3 640 640"."""
    return re.split(r"\s*[,;x×]\s*|\s+", value.strip("()[] ")) if isinstance(value, str) else value


def _size(value: Any) -> Any:
    value = [value] if isinstance(value, int | float) else _numbers(value)
    if not isinstance(value, list | tuple):
        return value
    if len(value) not in (1, 2):
        raise ValueError(f"expected [height, width], received {list(value)}.")
    height, width = value[0], value[-1]
    if str(height).isdecimal() and str(width).isdecimal() and int(height) * int(width) > limits.MAX_PIXELS:
        raise ValueError(f"{height}×{width} is past the limit of {limits.MAX_PIXELS:,} pixels. Give a smaller size.")
    return height, width


def _channels(value: Any) -> Any:
    value = _numbers(value)
    if isinstance(value, list | tuple) and len(value) not in (1, 3):
        raise ValueError(f"expected one number or three, with a point for decimals, received {list(value)}.")
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _words(value: Any) -> Any:
    """A list of choices, in any letter case."""
    value = _names(value)
    return [str(word).strip().lower() for word in value] if isinstance(value, list | tuple) else value


def _names(value: Any) -> Any:
    if isinstance(value, str | int):
        return [name.strip() for name in str(value).split(",") if name.strip()]
    return value


def lists_names(text: str) -> bool:
    """Whether it is "cat,dog", and no path."""
    return "," in text and not re.search(r"[/\\]|\.[A-Za-z]{2,5}$", text)


def _classes(value: Any) -> Any:
    """Takes "cat,dog" and the {0: person, 1: bicycle} of YOLO's files too. Any other string names a file."""
    if isinstance(value, str) and lists_names(value):
        return _names(value)
    if isinstance(value, dict):
        numbered = {str(number): name for number, name in value.items()}
        if set(numbered) != {str(number) for number in range(len(numbered))}:
            raise ValueError(f"expected classes numbered 0 to {len(numbered) - 1}, received {list(value)[:5]}.")
        value = [numbered[str(number)] for number in range(len(numbered))]
    if isinstance(value, list):
        return [str(name).lower() if isinstance(name, bool) else name for name in value]
    return value


def _anchors(value: Any) -> Any:
    """One row of widths and heights a head; a row may be written as pairs."""
    if not isinstance(value, list | tuple) or not all(isinstance(row, list | tuple) for row in value):
        return value
    rows = [[n for item in row for n in (item if isinstance(item, list | tuple) else [item])] for row in value]
    if any(not row or len(row) % 2 for row in rows):
        raise ValueError(f"expected a row of widths and heights for each head, received {rows}.")
    return rows


SIZE = BeforeValidator(_size)
SHAPE = BeforeValidator(_numbers)
CHANNELS = BeforeValidator(_channels)
NAMES = BeforeValidator(_names)
CLASSES = BeforeValidator(_classes)
WORDS = BeforeValidator(_words)
ANCHORS = BeforeValidator(_anchors)
