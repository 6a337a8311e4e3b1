"""`-S key=value`, as DVC spells it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from octavo.config.reading import parse_yaml
from octavo.core.errors import OctavoError

_TEXT_KEYS = ("data", "source", "weights", "sha256")  # a folder may be called 007 or 2024_01_31


def apply(mapping: Mapping[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """A copy of `mapping` with each `key=value` set. A leading `+` means nothing; validation finds unknown keys."""
    result = dict(mapping)
    for override in overrides:
        key, equals, text = override.partition("=")
        # An input's name may hold dots, so everything after "shapes." is one key.
        path, shapes, name = re.sub(r"(^|\.)shapes\.", r"\1shapes\n", key.strip().lstrip("+"), count=1).partition("\n")
        parts = path.split(".") + ([name] if shapes else [])
        if not equals or not all(parts):
            raise OctavoError(f'-S {override}: expected key=value, such as "-S quant.per_channel=false".')
        value = parse_value(text.strip(), f"-S {key}")
        if parts[-1] in _TEXT_KEYS and isinstance(value, int | float):
            value = text.strip()
        for part in reversed(parts):
            value = {part: value}
        result = merge(result, value)
    return result


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`: mappings merge key by key, and anything else replaces."""
    merged = dict(base)
    for key, value in over.items():
        below = merged.get(key)
        merged[key] = merge(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged


def parse_value(text: str, where: str) -> Any:
    """A YAML value, but that globs and paths need no quotes, and `{a:1}` no space."""
    if text.startswith("[") and re.search(r"[\[,]\s*[*?]", text) and not re.search("['\"]", text):
        return [item.strip() for item in text.removeprefix("[").removesuffix("]").split(",")]
    if text.startswith("{"):
        return parse_yaml(re.sub(r"([{,]\s*[\w./-]+):(?=[^\s:])", r"\1: ", text), where)
    if text.startswith(("[", "'", '"')) or re.fullmatch(r"[\w.+~-]*", text):
        return parse_yaml(text, where) if text.strip("-.") or not text else text
    return text
