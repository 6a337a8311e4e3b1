"""What `plan` writes for the other stages. A stage reads its config and earlier outputs, never params.yaml."""

import json
from typing import Any, Literal

from octavo.config.params import BenchmarkSettings, Data
from octavo.config.spec import Frozen, Spec
from octavo.config.stored import Stored


class Stamped(Stored):
    """`stamp` holds the hashes and versions that a result depends on. No stage reads it: it makes DVC see a change."""

    stamp: dict[str, Any] = {}

    def text(self) -> str:
        # A key that the user left unset must stay so, since a hub or the model's metadata may fill it.
        return json.dumps({"version": self.version} | self.model_dump(mode="json", exclude_unset=True), indent=1) + "\n"


class StageConfig(Stamped):
    """For one model and stage. An `idle` stage has nothing to do. `settings` holds the spec's keys that it uses."""

    idle: bool = False
    settings: dict[str, Any] = {}
    data: Data | None = None
    trains: bool = False
    samples: int | Literal["all"] = "all"
    limit: int | None = None
    benchmark: BenchmarkSettings = BenchmarkSettings()


class Fetched(Stamped):
    """What `fetch` learnt of a model: its complete spec, the hash of its source's file, and what was assumed."""

    version: int = 3
    spec: Spec
    sha256: str | None
    assumed: tuple[str, ...]


class PlannedModel(Frozen):
    """A model as params.yaml gives it, and what a reader of its result must know."""

    spec: Spec
    data: Data
    notes: tuple[str, ...] = ()


class PlannedModels(Stamped):
    """For `report` and `publish`: the models that ran, and why each other one was skipped."""

    version: int = 3
    models: dict[str, PlannedModel] = {}
    skipped: dict[str, str] = {}
    runtimes: tuple[str, ...] = ()
