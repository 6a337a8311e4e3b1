"""What a target says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from octavo.config.spec import Quant
from octavo.targets.cpus import Cpu

# The exact rewrites, by their names in `graph/exact/`. These leave the layers as they are, so they suit any compiler.
NEUTRAL_REWRITES = (
    "spell_out_axes",
    "sink_transposes",
    "fuse_hard_gates",
    "fold_affine",
    "fold_pads",
    "name_global_pools",
    "drop_unit_dilations",
    "name_flattens",
)
# These reshape layers for ONNX Runtime's CPU kernels.
FOR_SPEED = (
    "fix_resize_scales",
    "fold_focus",
    "cascade_max_pools",
    "split_groups",
    "expand_multipliers",
    "split_pixel_shuffles",
)
CPU_REWRITES = (*NEUTRAL_REWRITES, *FOR_SPEED)


@dataclass(frozen=True)
class Target:
    """Where a file will run. `name` is the value of `quant.target`."""

    name: str
    rewrites: tuple[str, ...]
    # The costs and channel multiples of its kernels. Without them, every layer that can run in integers does.
    cpu: Cpu | None
    # Whether the file is always written as QuantizeLinear and DequantizeLinear around float operators.
    qdq: bool = False
    # Whether a vendor's compiler takes the file. It expects one scale for each tensor that leaves the integers, and
    # zero points of 0 with int8 activations.
    compiled: bool = False
    # Whether its convolution goes on with a sum and any activation in float, and only then rounds its output.
    fuses_activations: bool = False
    # Whether it fuses a hard sigmoid only where that is spelled as a Clip.
    clips_hard_gates: bool = False
    # Whether it takes int8 only from a DequantizeLinear of weights, so that biases stay float.
    dequantizes_weights: bool = False
    # Whether it computes in integers alone, so that a file with a layer in float fails the gate.
    integer_only: bool = False
    # The keys of `quant` that it allows only one value for.
    fixed: Mapping[str, object] = field(default_factory=dict)
    # Whether its integer sums never saturate. Its files are then fitted and scored with exact sums on any machine.
    # Otherwise they keep the pair constraint, under which sums can't saturate anywhere.
    exact_sums: bool = False
    # The runtime whose scores and timings the gate judges.
    runtime: str = "onnxruntime"
    # The runtime's device that it is timed on, where that is no CPU.
    device: str | None = None
    # The classes of CPU that it stands for (`Machine.cpu_class`). None is every CPU, and an empty tuple is no CPU.
    cpu_classes: tuple[str, ...] | None = None
    # Whether a timing on another class of CPU says nothing at all of it, since other kernels run there.
    foreign_elsewhere: bool = False
    # Whether `quant.machine` can take the place of `cpu`.
    takes_machine_file: bool = False

    def recipe(self, quant: Quant) -> Quant:
        """The recipe as it is carried out for this target."""
        keys = {"static": set(self.fixed), "fp16": set()}.get(quant.mode, {"weights"})  # those that the mode uses
        return quant.model_copy(update={key: value for key, value in self.fixed.items() if key in keys})

    @property
    def runs_on_cpu(self) -> bool:
        return self.cpu_classes != ()

    def stands_for(self, cpu_class: str) -> bool:
        """Whether its files are meant to run on that class of CPU."""
        return self.cpu_classes is None or cpu_class in self.cpu_classes
