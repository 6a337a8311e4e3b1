"""JSON that stays the same when a release adds a key, for whatever is hashed: a file's metadata, and a run's key."""

from typing import Any

from pydantic import BaseModel

# The keys of format version 1, by class. They are always written. Never add to these.
_FIRST_KEYS = {
    "Metadata": "version task decode preprocess classes anchors recipe hashes",
    "Preprocess": "size resize crop_fraction pad align interpolation channels divide mean std",
    "Quant": "engine mode per_channel activations weights calibration samples input layout target max_error exclude",
    "Machine": "cpu cpu_class cores system",
}


def stable_json(model: BaseModel) -> str:
    """The model's JSON without the later keys that are at their defaults, which is what the first release wrote."""
    return model.model_dump_json(exclude=_later_defaults(model))


def _later_defaults(model: BaseModel) -> dict[str, Any]:
    left_out: dict[str, Any] = {}
    for key, value in model:
        if key not in _first_keys(model) and _is_default(model, key):
            left_out[key] = True
        elif isinstance(value, BaseModel):
            left_out[key] = _later_defaults(value)
    return left_out


def _first_keys(model: BaseModel) -> list[str]:
    return _FIRST_KEYS.get(type(model).__name__, "").split()


def _is_default(model: BaseModel, key: str) -> bool:
    field = type(model).model_fields.get(key)
    return field is not None and bool(getattr(model, key) == field.get_default(call_default_factory=True))
