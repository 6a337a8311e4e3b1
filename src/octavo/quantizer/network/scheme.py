"""A recipe as it is carried out for its target."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx_ir as ir

from octavo.config.spec import Quant
from octavo.quantizer.network.steps import Step
from octavo.targets import Target, target_of
from octavo.targets.cpus import Cpu
from octavo.targets.formats import UINT8, Format
from octavo.targets.machine_file import measured_cpu


@dataclass(frozen=True)
class Scheme:
    target: Target
    cpu: Cpu | None  # the target's, or the one that `quant.machine` measured
    activations: Format
    weights: Format
    per_channel: bool
    calibration: str  # the method that chooses each tensor's range
    static: bool  # activations have scales fixed by calibration
    dynamic: bool  # matrix products take their input's scale anew at each run
    pair_constraint: bool  # no two neighbouring weights can overflow x86's sums; see `fitting/rounding.py`
    wide: Format | None = None  # what some activations may have instead, with `quant.int16`
    prefers_narrow: bool = False  # `quant.weights` names the target's `narrow_weights`
    narrow_layers: frozenset[ir.Node] = frozenset()  # those that have them in place of `weights`, once that is planned
    trims_logits: bool = False  # a classifier's logits are rounded, and their range may leave out the lowest

    @classmethod
    def of(cls, quant: Quant) -> Self:
        target = target_of(quant)
        quant, static = target.recipe(quant), quant.mode == "static"
        allowed = {each.name: each for each in target.activations}
        activations = allowed[quant.activations] if static and not target.plans_unsigned else UINT8
        narrow = bool(target.narrow_weights and target.narrow_weights.name == quant.weights)
        weights = target.weights[0] if narrow else {each.name: each for each in target.weights}[quant.weights]
        wide = sorted(target.wide_activations, key=lambda each: each.signed != activations.signed)
        allows_wide = static and (target.wide_by_default if quant.int16 is None else quant.int16)
        return cls(
            target=target.with_activations(activations),
            cpu=measured_cpu(Path(quant.machine), target) if quant.machine else target.cpu,
            activations=activations,
            weights=weights,
            per_channel=quant.per_channel,
            calibration=quant.calibration,
            static=static,
            dynamic=quant.mode == "dynamic",
            pair_constraint=not target.exact_sums and weights.signed,
            wide=wide[0] if wide and allows_wide else None,
            prefers_narrow=narrow,
        )

    @property
    def ratio_levels(self) -> int:
        """The ratio between two channels' scales is a whole number of so many parts, so that a constant can hold it."""
        return self.activations.largest if self.activations.symmetric else self.activations.top

    def weights_of(self, step: Step) -> Format:
        narrow = self.target.narrow_weights
        return narrow if narrow and step.node in self.narrow_layers else self.weights
