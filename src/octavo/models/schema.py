"""Checks the names that `config/` can't know, since their owners lie above it: tasks, targets and the gate's keys.

The settings are validated again by models that list those names, so a wrong one reads like any other fault.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeFloat, create_model

from octavo.config import params
from octavo.config.params import FILE, Params
from octavo.config.reading import read_yaml, validate
from octavo.config.spec import Gate, Quant, Spec
from octavo.targets import DEFAULT, TARGETS
from octavo.tasks import TASKS, metrics


class _ClosedGate(Gate):
    model_config = ConfigDict(extra="forbid")


def spec_schema() -> type[Spec]:
    """Every key of a spec, with its choices and its default."""
    limits: dict[str, Any] = {
        limit.key: (float if limit.may_be_negative else NonNegativeFloat, limit.default)
        for metric in metrics().values()
        if (limit := metric.limit)
    }
    gate = create_model("Gate", __base__=_ClosedGate, **limits)
    target: Any = Literal[*TARGETS]
    quant = create_model("Quant", __base__=Quant, target=(target, DEFAULT.name))
    task: Any = Literal[*TASKS]
    return create_model("Spec", __base__=Spec, task=(task | None, None), quant=(quant, quant()), gate=(gate, gate()))


def parse_spec(mapping: Mapping[str, Any], where: str) -> Spec:
    validate(spec_schema(), mapping, where)
    return validate(Spec, mapping, where)


def parse_params(mapping: Mapping[str, Any], where: str = FILE) -> Params:
    spec: Any = spec_schema()
    shared: dict[str, Any] = {key: (spec.model_fields[key].annotation, None) for key in ("quant", "gate")}
    schema = create_model("Params", __base__=Params, models=(dict[str, spec], {}), **shared)
    params.parse_params(mapping, where, schema)
    return params.parse_params(mapping, where)


def read_params(path: Path) -> Params:
    return parse_params(read_yaml(path), path.name)
