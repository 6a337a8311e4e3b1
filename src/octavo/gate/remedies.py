"""What to change in a recipe, after a failure of each kind."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from octavo.config.spec import Quant
from octavo.measure.layers import Layer
from octavo.targets import target_of

WORST_LAYERS = 3
Failure = Literal["accuracy", "not_finite", "speed", "size"]


@dataclass(frozen=True)
class Remedy:
    """`overrides` are for `-S`. With `measures_machine`, `octavo machine` comes first, and its file joins them."""

    why: str
    overrides: tuple[str, ...] = ()
    measures_machine: bool = False


IN_FLOAT = ("quant.mode=weights", "quant.activations=uint8", "quant.search=false")


def remedy_for(failure: Failure, quant: Quant, layers: Sequence[Layer]) -> Remedy | None:
    """None where no recipe would do better."""
    if quant.engine != "octavo":
        overrides = ("quant.engine=octavo", *(["quant.mode=static"] if quant.mode != "static" else []))
        return Remedy(
            "The stock engine rounds every layer alike, whatever that costs. Octavo's weighs each.", overrides
        )
    if failure == "speed":
        return for_speed(quant)
    if failure == "size":
        return for_size(quant)
    return for_accuracy(quant, layers, not_finite=failure == "not_finite")


def for_accuracy(quant: Quant, layers: Sequence[Layer], *, not_finite: bool = False) -> Remedy | None:
    if quant.mode == "fp16":
        return Remedy(
            "Some values don't fit float16. Computing in float32 from 8-bit weights avoids that.", IN_FLOAT[:1]
        )
    if not_finite and quant.mode != "weights":
        return Remedy("With only its weights in 8 bits, no activation is rounded.", _needed(quant, IN_FLOAT))
    if not target_of(quant).recipe(quant).per_channel:
        return Remedy(
            "One scale for all of a layer's weights is often too coarse, so try one for each channel first.",
            ("quant.per_channel=true",),
        )
    if quant.mode == "static" and not quant.search:
        overrides = _needed(quant, ("quant.search=true", "quant.max_error=null"))
        return Remedy("Some layers lose too much in integers. A search returns the fewest to float.", overrides)
    if quant.mode == "dynamic":
        return Remedy(
            "Its activations need more than 8 bits. This keeps the size, and runs in float.", _needed(quant, IN_FLOAT)
        )
    worst = [layer.name for layer in sorted(layers, key=lambda layer: -layer.loss)[:WORST_LAYERS] if layer.loss]
    names = json.dumps(list(dict.fromkeys([*quant.exclude, *worst])), separators=(",", ":"))
    return Remedy("The weights of a few layers need more than 8 bits.", (f"quant.exclude={names}",)) if worst else None


def for_speed(quant: Quant) -> Remedy:
    target = target_of(quant)
    if quant.mode == "dynamic":
        return Remedy(
            "Dynamic mode leaves convolutions in float, and finds its scales anew each time.", ("quant.mode=static",)
        )
    if types := _needed(quant, ("quant.activations=uint8", "quant.weights=int8") if not target.fixed else ()):
        return Remedy("The fastest kernels take uint8 activations and int8 weights.", types)
    if kept := _kept_in_float(quant):
        return Remedy("Layers that are held in float cost their own time, and conversions on both sides.", kept)
    if target.takes_machine_file and not quant.machine:
        return Remedy("It was planned with the costs of another CPU. Measure this one, and plan for it.", (), True)
    return Remedy(
        "Integers gain too little on this model and machine. This runs as float does, and is as small.",
        _needed(quant, IN_FLOAT),
    )


def for_size(quant: Quant) -> Remedy | None:
    if kept := _kept_in_float(quant):
        return Remedy("Layers that are held in float keep their 32-bit weights.", kept)
    if quant.mode == "fp16":
        return Remedy("Float16 only halves the weights, and 8 bits make them a quarter.", IN_FLOAT[:1])
    if quant.per_channel and "per_channel" not in target_of(quant).fixed:
        return Remedy(
            "The model is so small that its scales count. One for each layer takes less room, and may cost accuracy.",
            ("quant.per_channel=false",),
        )
    return None


def _kept_in_float(quant: Quant) -> tuple[str, ...]:
    return _needed(quant, ("quant.exclude=[]", "quant.max_error=null", "quant.search=false"))


def _needed(quant: Quant, overrides: Sequence[str]) -> tuple[str, ...]:
    """Those that would change something."""
    now = {f"quant.{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in quant}
    return tuple(override for override in overrides if override not in now)
