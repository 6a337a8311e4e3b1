"""What to change in a recipe, after a failure of each kind."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from octavo.config.spec import Quant, Spec
from octavo.gate.device import MAX_RAM
from octavo.gate.evidence import Evidence
from octavo.gate.float_layers import FLOAT_LAYERS
from octavo.gate.speed import MIN_SPEEDUP
from octavo.measure.layers import Layer
from octavo.targets import target_named, target_of

WORST_LAYERS = 3
WIDENING = 1.6  # about how many times a file grows from 4-bit weights to 8
WIDE_WEIGHTS = "quant.weights=int8"
WEIGHTS_ONLY = ("quant.mode=weights", "quant.activations=uint8", "quant.search=false")
OWN_ENGINE = ("quant.engine=octavo", "quant.mode=static")
NONE_HELD = ("quant.exclude=[]", "quant.max_error=null")
NONE_IN_FLOAT = (*NONE_HELD, "quant.search=false")


@dataclass(frozen=True)
class Remedy:
    """`overrides` are for `-S`. With `measures_machine`, `octavo machine` comes first, and its file joins them."""

    why: str
    overrides: tuple[str, ...] = ()
    measures_machine: bool = False


def remedy_for(key: str, spec: Spec, evidence: Evidence) -> Remedy | None:
    """For a failure of the check with that key. None where no recipe would do better."""
    quant = spec.quant
    by_key: dict[str, Callable[[Quant], Remedy | None]] = {
        MIN_SPEEDUP: partial(_for_speed, needs_search=spec.gate.max_file_kb is not None),
        "max_size": _for_size,
        "max_file_kb": _for_file_size,
        MAX_RAM: lambda _: None,  # the activations decide it, and those have their fewest bits
        FLOAT_LAYERS: _for_float_layers,
    }
    if key in by_key:
        found = by_key[key](quant)
    else:
        usual, wider = _for_accuracy(quant, evidence.layers, not_finite=key == "not_finite"), _wider(spec, evidence)
        mostly_narrow = sum(layer.loss for layer in evidence.layers if layer.narrow) > 0.5
        found = (wider or usual) if mostly_narrow and quant.per_channel and key != "not_finite" else (usual or wider)
    if found and not target_of(quant).is_onnx and any(each.startswith("quant.mode=") for each in found.overrides):
        return None  # such a target has only static mode
    if found and quant.engine != "octavo":
        return replace(found, overrides=tuple(dict.fromkeys([*_changes(quant, OWN_ENGINE), *found.overrides])))
    return found


def _wider(spec: Spec, evidence: Evidence) -> Remedy | None:
    """Back from narrow weights, as far as the limits on size leave room."""
    quant, most_kb = spec.quant, spec.gate.max_file_kb
    if not _has_narrow_weights(quant) or WIDENING * evidence.size_ratio > spec.gate.max_size:
        return None
    if most_kb is None or WIDENING * evidence.file_kb <= most_kb:
        return Remedy("Four bits are too few for these weights.", (WIDE_WEIGHTS,))
    if quant.mode == "static" and evidence.file_kb < most_kb:
        why = "A search gives 4 bits only to as many layers as gate.max_file_kb requires."
        return Remedy(why, _changes(quant, (WIDE_WEIGHTS, "quant.search=true")))
    return None


def _has_narrow_weights(quant: Quant) -> bool:
    narrow = target_of(quant).narrow_weights
    return narrow is not None and quant.weights == narrow.name


def _for_accuracy(quant: Quant, layers: Sequence[Layer], *, not_finite: bool) -> Remedy | None:
    target = target_of(quant)
    if quant.engine != "octavo":
        return Remedy("The stock engine rounds every layer alike, whatever that costs. Octavo's weighs each.")
    if not target.recipe(quant).per_channel and quant.mode != "fp16" and not (not_finite and quant.mode != "weights"):
        return Remedy(
            "One scale for all of a layer's weights is often too coarse, so try one for each channel first.",
            ("quant.per_channel=true",),
        )
    if target.integer_only:
        return _in_integers(quant)  # every remedy below takes layers to float
    if quant.mode == "fp16":
        why = "Some values don't fit float16. Computing in float32 from 8-bit weights avoids that."
        return Remedy(why, ("quant.mode=weights",))
    if not_finite and quant.mode != "weights":
        return Remedy("With only its weights in 8 bits, no activation is rounded.", _changes(quant, WEIGHTS_ONLY))
    if quant.mode == "static" and not quant.search:
        why = "Some layers lose too much in integers. A search returns the fewest to float."
        return Remedy(why, ("quant.search=true",))
    if quant.mode == "dynamic":
        why = "Its activations need more than 8 bits. This keeps the size, and runs in float."
        return Remedy(why, _changes(quant, WEIGHTS_ONLY))
    rounded = [layer for layer in layers if layer.loss > 0 and layer.name not in quant.exclude]
    if worst := [layer.name for layer in sorted(rounded, key=lambda layer: -layer.loss)[:WORST_LAYERS]]:
        names = json.dumps([*quant.exclude, *worst], separators=(",", ":"), ensure_ascii=False)
        return Remedy("The weights of a few layers need more than 8 bits.", (f"quant.exclude={names}",))
    if not_finite:
        why = "Its weights need more than 8 bits. Float16 still halves the file."
        return Remedy(why, _changes(quant, ("quant.mode=fp16", "quant.max_error=null", WIDE_WEIGHTS)))
    return None


def _in_integers(quant: Quant) -> Remedy | None:
    if quant.mode != "static" or not target_of(quant).wide_activations:
        return None
    if not _has_wide_activations(quant):
        why = "A few tensors need more than 8 bits. If your hardware has 16-bit activations, give them those."
        return Remedy(why, ("quant.int16=true",))
    return None if quant.search else Remedy("A search gives 16 bits to more tensors.", ("quant.search=true",))


def _has_wide_activations(quant: Quant) -> bool:
    return target_of(quant).wide_by_default if quant.int16 is None else quant.int16


def _for_speed(quant: Quant, *, needs_search: bool) -> Remedy | None:
    target = target_of(quant)
    if quant.mode == "dynamic":
        why = "Dynamic mode finds its scales anew for each image, and has no fast kernel for convolutions."
        return Remedy(why, ("quant.mode=static",))
    fastest = ("quant.activations=uint8", *(() if _has_narrow_weights(quant) else (WIDE_WEIGHTS,)))
    if not target.fixed and (types := _changes(quant, fastest)):
        return Remedy("The fastest kernels take uint8 activations and int8 weights.", types)
    if kept := _changes(quant, NONE_HELD if needs_search else NONE_IN_FLOAT):
        return Remedy("Layers that are held in float cost their own time, and conversions on both sides.", kept)
    if quant.engine != "octavo":
        return Remedy("The stock engine puts layers in integers even where that is slower. Octavo's counts the cost.")
    if target.takes_machine_file and not quant.machine:
        return Remedy(
            "It was planned with the costs of another CPU. Measure this one, and plan for it.", measures_machine=True
        )
    if target.integer_only:
        wide = _has_wide_activations(quant)
        return (
            Remedy("Layers that read 16 bits are slower than those that read 8.", ("quant.int16=false",))
            if wide
            else None
        )
    why = "Integers gain too little on this model and machine. This runs as float does, and is as small."
    return Remedy(why, _changes(quant, WEIGHTS_ONLY))


def _for_file_size(quant: Quant) -> Remedy | None:
    if quant.search:
        return _for_held_layers(quant, NONE_HELD) or _for_scales(quant)  # it has given up all other bits
    searches = quant.engine == "octavo" and quant.mode == "static" and target_of(quant).narrow_weights
    if searches and not _changes(quant, NONE_HELD):
        why = "A search gives 4-bit weights to the layers that lose least by it, until the file fits."
        return Remedy(why, ("quant.search=true",))
    return _for_size(quant)


def _for_held_layers(quant: Quant, overrides: Sequence[str]) -> Remedy | None:
    kept = _changes(quant, overrides)
    return Remedy("Layers that are held in float keep their 32-bit weights.", kept) if kept else None


def _for_size(quant: Quant) -> Remedy | None:
    if held := _for_held_layers(quant, NONE_IN_FLOAT):
        return held
    if quant.engine != "octavo":
        return Remedy("The stock engine keeps 32-bit weights in the layers that it leaves in float. Octavo's doesn't.")
    if quant.mode == "fp16":
        mode = "static" if target_of(quant).integer_only else "weights"
        return Remedy("Float16 only halves the weights, and 8 bits make them a quarter.", (f"quant.mode={mode}",))
    if (narrow := target_of(quant).narrow_weights) and not _has_narrow_weights(quant):
        why = "Four-bit weights make a smaller file, and cost some accuracy."
        return Remedy(why, (f"quant.weights={narrow.name}",))
    return _for_scales(quant)


def _for_scales(quant: Quant) -> Remedy | None:
    if quant.per_channel and "per_channel" not in target_of(quant).fixed:
        return Remedy(
            "The model is so small that its scales count. One for each layer takes less room, and may cost accuracy.",
            ("quant.per_channel=false",),
        )
    return None


def _for_float_layers(quant: Quant) -> Remedy | None:
    if changes := _changes(quant, (*OWN_ENGINE, *NONE_IN_FLOAT)):
        return Remedy(f"This recipe keeps layers in float, which {target_named(quant.target).name} can't run.", changes)
    return None


def _changes(quant: Quant, overrides: Sequence[str]) -> tuple[str, ...]:
    """The overrides that differ from the recipe."""
    now = {f"quant.{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in quant}
    return tuple(override for override in overrides if override not in now)
