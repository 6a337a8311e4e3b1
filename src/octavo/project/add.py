"""One more model in a project's params.yaml."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from octavo.config import overrides
from octavo.config.params import FILE, Params, check_name
from octavo.config.reading import parse_yaml, read_text, read_yaml
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import open_dataset
from octavo.models.example import arrays_in
from octavo.models.resolve import resolve_spec
from octavo.models.schema import parse_params, parse_spec
from octavo.project.editing import with_entry
from octavo.sources.kinds import kind
from octavo.sources.secrets import refuse_secrets
from octavo.sources.urls import redact

_PATH_KEYS = ("source", "weights", "classes", "decode", "metric", "data")


def add(
    root: Path, name: str, model: str, data: str | None, eval_data: str | None = None, settings: Sequence[str] = ()
) -> None:
    """Checks a local model and local images, then writes the entry. Paths start at the current folder."""
    check_name(name)
    path = root / FILE
    text, before = read_text(path), read_yaml(path)
    params = parse_params(before)
    if name in params.models:
        raise OctavoError(f'{FILE} has a model "{name}" already. Choose another name, or edit that entry.')

    entry = _entry(root, model, settings)
    if data is not None:
        entry["data"] = data if data in params.data else _images(data, root, params)
    if "data" not in entry:
        raise OctavoError(f"{name} needs images to calibrate and score on. Add --data PATH.")
    additions = {"models": entry}
    if eval_data is not None:
        if name in params.data or entry["data"] in params.data:
            raise OctavoError(
                f"--eval-data makes a new entry `data.{name}` from two paths, which clashes with an entry that {FILE} "
                "has. Choose another name and give both paths, or leave --eval-data out."
            )
        additions["data"] = {"source": _images(eval_data, root, params), "calibration": entry["data"]}
        entry["data"] = name

    for section, content in additions.items():
        refuse_secrets(content, f"{section}.{name}")

    wanted = overrides.merge(before, {section: {name: content} for section, content in additions.items()})
    _check(root, name, parse_params(wanted))
    for section, content in additions.items():
        text = with_entry(text, section, name, content)
    if parse_yaml(text, FILE) != wanted:
        raise OctavoError(f"could not add to {path} without changing what else it says. Add the entry by hand.")
    files.write(path, text.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else text)


def _entry(root: Path, model: str, settings: Sequence[str]) -> dict[str, Any]:
    """The keys that the user gave and no others, so that a hub's defaults and the global recipe still apply."""
    here = Path.cwd()
    typed = overrides.apply({}, settings)
    if Path(model).suffix.lower() in (".yaml", ".yml") and kind(model, here) == "file":
        file = Path(model).expanduser().absolute()
        given = _rebased(read_yaml(file), file.parent, root)
    else:
        given = _rebased({"source": model}, here, root)
    spec = parse_spec(overrides.merge(given, _rebased(typed, here, root)), redact(model))
    return spec.model_dump(mode="json", exclude_unset=True, exclude={"version"})


def _rebased(mapping: dict[str, Any], base: Path, root: Path) -> dict[str, Any]:
    paths = {key: value for key, value in mapping.items() if key in _PATH_KEYS and isinstance(value, str)}
    return mapping | {key: _moved(value, base, root) for key, value in paths.items()}


def _moved(value: str, base: Path, root: Path) -> str:
    """A path inside the project is kept relative and one outside absolute, so that both outlast a move."""
    place, function = value, ""
    if kind(value, base) == "factory":
        place, _, function = value.rpartition(":")
        if not place.endswith(".py") and base != root:
            place = f"{place.replace('.', '/')}.py"  # a module that is found only because it lies beside the spec
    found = Path(os.path.normpath(base / Path(place).expanduser()))
    if kind(value, base) not in ("file", "factory") or not (found.exists() or "/" in value):
        return value
    shown = found.relative_to(root) if found.is_relative_to(root) else found
    return shown.as_posix() + (f":{function}" if function else "")


def _images(typed: str, root: Path, params: Params) -> str:
    source = _moved(typed, Path.cwd(), root)
    return f"./{source}" if source in params.data else source


def _check(root: Path, name: str, params: Params) -> None:
    """What needs a download or PyTorch is left to `dvc repro`."""
    spec, data = params.spec(name), params.data_of(name)
    is_local = kind(spec.source, root) == "file"
    if is_local and resolve_spec(spec, root, name, arrays=arrays_in(data.source, root)).quantized:
        raise OctavoError(f"{spec.source} is quantized already. Add the float model that it was made from.")
    for source in filter(None, (data.source, data.calibration)):
        if kind(source, root) == "file":
            open_dataset(source, root)
