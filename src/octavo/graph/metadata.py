"""What a file written by Octavo says of itself, so that it can be used with nothing else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import onnx

from octavo.config.reading import validate
from octavo.config.spec import Frozen, Preprocess, Quant, Reading, Spec
from octavo.core.errors import OctavoError

KEY = "octavo"
ORIGINS_KEY = "octavo.origins"  # only quantizing needs it; see `select`


class Metadata(Frozen):
    """Holds no path, time or host. `recipe` is None in a float file; `hashes` are SHA-256 of what it was made from."""

    version: int = 3
    task: str | None = None
    decode: str | None = None
    preprocess: Preprocess = Preprocess()
    classes: tuple[str, ...] | None = None
    anchors: tuple[tuple[float, ...], ...] | None = None
    recipe: Quant | None = None
    hashes: dict[str, str] = {}
    reading: Reading = Reading()

    @classmethod
    def of(cls, spec: Spec, recipe: Quant | None = None, hashes: Mapping[str, str] | None = None) -> Self:
        """The metadata of a file that was made from this resolved spec."""
        if isinstance(spec.classes, str):
            raise TypeError("the spec is not resolved: its classes still name a file")
        return cls(
            task=spec.task,
            decode=spec.decode and spec.decode.replace("\\", "/").rpartition("/")[2],
            reading=spec.reading,
            preprocess=spec.preprocess,
            classes=spec.classes,
            anchors=spec.anchors,
            recipe=recipe,
            hashes=dict(sorted((hashes or {}).items())),
        )


def properties(proto: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def read(model: Path | onnx.ModelProto, name: str = "the model") -> Metadata | None:
    """None where Octavo did not write the file."""
    proto = onnx.load(model, format="protobuf", load_external_data=False) if isinstance(model, Path) else model
    text = properties(proto).get(KEY)
    return None if text is None else parse(text, str(model) if isinstance(model, Path) else name)


def parse(text: str | bytes, name: str) -> Metadata:
    where = f"the metadata of {name}"
    try:
        fields = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise OctavoError(f'{where} is damaged: "{KEY}" is no JSON object. Write the file again.') from error
    return validate(Metadata, fields, where)


def stamp(proto: onnx.ModelProto, metadata: Metadata) -> None:
    """Adds `metadata` to what the source's own metadata says."""
    entries = properties(proto) | {KEY: metadata.model_dump_json()}
    if metadata.recipe:
        entries.pop(ORIGINS_KEY, None)
    onnx.helper.set_model_props(proto, dict(sorted(entries.items())))
