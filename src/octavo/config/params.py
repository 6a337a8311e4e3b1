"""params.yaml: the global recipe and gate, the data sets, and a spec for each model."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveInt, field_validator

from octavo.config.reading import InvalidKeys, validate
from octavo.config.spec import Gate, Quant, Settings, Spec
from octavo.core.errors import OctavoError
from octavo.core.formats import check_version

FILE = "params.yaml"


class Data(Settings):
    """Where a model's images come from. `calibration` names separate images to calibrate on."""

    source: str
    calibration: str | None = None
    sha256: str | None = None


class EvaluateSettings(Settings):
    """The judged runtime scores `samples` images, and each other runtime the first `cross_check` of those."""

    samples: PositiveInt | Literal["all"] = "all"
    cross_check: PositiveInt = 32


class BenchmarkSettings(Settings):
    threads: PositiveInt = 1
    batch: PositiveInt = 1
    runs: PositiveInt | None = None
    host: str | None = None


class Params(Settings):
    version: int = 3
    quant: Quant = Quant()
    gate: Gate = Gate()
    runtimes: tuple[str, ...] = ("onnxruntime", "tinygrad")
    evaluate: EvaluateSettings = EvaluateSettings()
    benchmark: BenchmarkSettings = BenchmarkSettings()
    data: dict[str, Data] = {}
    models: dict[str, Spec] = {}

    @field_validator("data", mode="before")
    @classmethod
    def _bare_sources(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        return {name: {"source": entry} if isinstance(entry, str) else entry for name, entry in entries.items()}

    def spec(self, name: str) -> Spec:
        """A model's spec, with its own `quant` and `gate` keys laid over the global ones."""
        own = self.models[name]
        quant = self.quant.model_copy(update=own.quant.model_dump(exclude_unset=True))
        gate = self.gate.model_copy(update=own.gate.model_dump(exclude_unset=True))
        return own.model_copy(update={"quant": quant, "gate": gate})

    def data_of(self, name: str) -> Data:
        """The entry that a model's `data` names, or else the path that it is."""
        named = self.models[name].data
        if named is None:
            raise OctavoError(
                f"{FILE}: models.{name}.data: missing. Give the images to calibrate and score on: "
                "a path, or the name of an entry under data."
            )
        return self.data.get(named) or Data(source=named)


def check_name(name: str) -> None:
    """A name becomes a folder, a DVC stage, a key for `-S`, which splits at dots, and a registered model."""
    if not re.fullmatch(r"\w[\w-]*", name):
        better = re.sub(r"[^\w-]+", "_", name).strip("-_") or "mine"
        raise OctavoError(
            f'a model\'s name holds only letters, digits, "_" and "-", and "{name}" has more. Try "{better}".'
        )


def parse_params(mapping: Mapping[str, Any], where: str = FILE, schema: type[Params] = Params) -> Params:
    """Only `models.schema` knows the names of tasks, targets and limits, so read a user's parameters through that."""
    try:
        params = validate(schema, mapping, where)
    except InvalidKeys as error:
        if where != FILE:
            raise
        # DVC writes whatever -S says into the file, where it stays and fails each later run too.
        if error.unknown:
            removals = " ".join(f"-S '~{key}'" for key in error.unknown)
            raise OctavoError(f"{error} Remove it from {where}, or run: dvc exp run {removals}") from None
        raise OctavoError(f"{error} Mend it in {where}, or set it with: dvc exp run -S KEY=VALUE") from None
    seen: dict[str, str] = {}
    for name, spec in params.models.items():
        check_name(name)
        check_version(f"{where}: models.{name}", spec.version, Spec.model_fields["version"].default)
        if (twin := seen.setdefault(name.casefold(), name)) != name:
            raise OctavoError(
                f'{where}: models "{twin}" and "{name}" would share a folder on some systems. Rename one.'
            )
    return params
