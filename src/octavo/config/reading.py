"""YAML as DVC reads it (1.2), and validation whose faults read as one message."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from octavo.core import limits
from octavo.core.errors import OctavoError, did_you_mean, similar
from octavo.core.formats import check_version

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[int | str, ...]


class _Constructor(SafeConstructor):
    """No setting is a date, so a folder named 2024-01-31 stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_text(path: Path) -> str:
    """A user's text file, in UTF-8 with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OctavoError(f"{path}: expected UTF-8 text, received other bytes. Save it as UTF-8.") from None
    except OSError as error:
        raise OctavoError(f"could not read {path}: {error.strerror}. Check the path.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping that a file holds; an empty file is an empty mapping."""
    if path.is_file() and path.stat().st_size > limits.MAX_YAML_BYTES:
        raise OctavoError(f"{path}: larger than the limit of {limits.MAX_YAML_BYTES:,} bytes for YAML. Is it settings?")
    content = parse_yaml(read_text(path), str(path))
    if not isinstance(content, dict | None):
        raise OctavoError(f'{path}: expected lines of "key: value", received {_show(content)}.')
    return content or {}


def read_json(model: type[Model], path: Path) -> Model:
    """A file that Octavo stored, as the model that it was written from."""
    return validate(model, parse_json(path), str(path))


def parse_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise OctavoError(f"{path}: not valid JSON: {error}. Mend the file, or make it again.") from None


def parse_yaml(text: str, where: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        _check_extent(YAML(typ="safe", pure=True).parse(text), where)
        return yaml.load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "Indent with spaces, not tabs" if "\\t" in str(error.problem) else "Mend it, or quote the value"
        raise OctavoError(f"{where}, line {mark.line + 1}: not valid YAML: {error.problem}. {hint}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise OctavoError(f"{where}: not valid YAML: {str(error).splitlines()[0]}. Mend the file.") from None


def _check_extent(stream: Iterator[events.Event], where: str) -> None:
    """Measures depth and size from the parser's events, before anything is built or an alias is expanded."""
    anchored: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    values, deepest = 0, [0]
    for event in stream:
        size, depth = 1, 0
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(0)
            anchored[event.anchor] = (0, limits.MAX_YAML_DEPTH + 1)  # an alias to it from inside nests for ever
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), deepest.pop() + 1
            anchored[anchor] = (values - start, depth)
        elif isinstance(event, events.AliasEvent):
            size, depth = anchored.get(event.anchor, (1, 0))
        values, deepest[-1] = values + size, max(deepest[-1], depth)
        if len(opened) + depth > limits.MAX_YAML_DEPTH:
            raise OctavoError(f"{where}: nested deeper than the limit of {limits.MAX_YAML_DEPTH} levels. Flatten it.")
        if values > limits.MAX_YAML_VALUES:
            raise OctavoError(f"{where}: expands past the limit of {limits.MAX_YAML_VALUES:,} values. Shorten it.")


class InvalidKeys(OctavoError):
    """Some keys have wrong values, or are `unknown`."""

    def __init__(self, message: str, unknown: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.unknown = unknown


def validate(model: type[Model], mapping: Any, where: str) -> Model:
    """Builds `model`, or raises one error that names each faulty key in full."""
    if "version" in model.model_fields and isinstance(mapping, Mapping):
        check_version(where, mapping.get("version"), model.model_fields["version"].default)
    try:
        return model.model_validate(mapping)
    except ValidationError as error:
        faults: dict[Location, list[ErrorDetails]] = {}
        for detail in error.errors(include_url=False):
            faults.setdefault(_walk(model, detail["loc"])[0], []).append(detail)
    lines = [
        f"{'.'.join(map(str, key)) or 'the whole'}: {_explain(model, details)}"
        for key, details in list(faults.items())[:5]
    ]
    unknown = [".".join(map(str, key)) for key, details in faults.items() if details[0]["type"] == "extra_forbidden"]
    raise InvalidKeys(f"{where}: " + "\n".join(lines), tuple(unknown))


def _walk(model: type[BaseModel], location: Location) -> tuple[Location, type[BaseModel]]:
    """The keys of a location, without pydantic's names for a union's members, and the model that owns the last."""
    keys: list[int | str] = []
    annotation: Any = model
    for part in location:
        kinds = [annotation, *get_args(annotation)]
        if mapping := next((kind for kind in kinds if getattr(kind, "__origin__", None) is dict), None):
            annotation = get_args(mapping)[1]
        elif owner := next(filter(_is_model, kinds), None):
            model = owner
            annotation = model.model_fields[part].annotation if part in model.model_fields else None
        else:
            break
        keys.append(part)
    return tuple(keys), model


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _explain(root: type[BaseModel], details: list[ErrorDetails]) -> str:
    first = details[0]
    if first["type"] == "extra_forbidden":
        fields, name = _walk(root, first["loc"])[1].model_fields, str(first["loc"][-1])
        nested = [
            f"{key}.{name}"
            for key, field in fields.items()
            if _is_model(field.annotation) and name in getattr(field.annotation, "model_fields", ())
        ]
        if similar(name, known := nested or list(fields)):
            return f"unknown key{did_you_mean(name, known)}"
        return f"unknown key. The keys here are {', '.join(fields)}."
    if first["type"] == "missing" and isinstance(first["loc"][-1], str):
        return "missing. Add this key."
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    wishes = dict.fromkeys(_wish(detail) for detail in details)
    return f"expected {' or '.join(wishes)}, received {_show(first['input'])}."


def _wish(detail: ErrorDetails) -> str:
    plain = {
        "model_type": 'lines of "key: value"',
        "dict_type": 'lines of "key: value"',
        "tuple_type": "a list",
        "bool_parsing": "true or false",
        "bool_type": "true or false",
        "missing": "a longer list",
        "too_long": "a shorter list",
    }
    wish = detail["msg"].removeprefix("Input should be ").replace("a valid ", "a ").replace("a integer", "an integer")
    return plain.get(detail["type"], wish.partition(", unable")[0].partition(", got")[0])


def _show(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
