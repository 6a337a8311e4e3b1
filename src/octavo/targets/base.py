"""What a target says of itself."""

from dataclasses import dataclass

from octavo.targets.cpus import Cpu

# The exact rewrites, by their names in `graph/exact/`. These leave the layers as they are, so they suit any compiler.
NEUTRAL_REWRITES = (
    "sink_transposes",
    "fuse_hard_gates",
    "fold_affine",
    "fold_pads",
    "name_global_pools",
    "drop_unit_dilations",
    "name_flattens",
)
# These reshape layers for ONNX Runtime's CPU kernels.
CPU_REWRITES = (
    *NEUTRAL_REWRITES,
    "fix_resize_scales",
    "fold_focus",
    "cascade_max_pools",
    "split_groups",
    "expand_multipliers",
    "split_pixel_shuffles",
)


@dataclass(frozen=True)
class Target:
    """Where a file will run. `name` is the value of `quant.target`."""

    name: str
    rewrites: tuple[str, ...]
    # The costs and channel multiples of its kernels. Without them, every layer that can run in integers does.
    cpu: Cpu | None
    # Whether a vendor's compiler takes the file. It expects QuantizeLinear and DequantizeLinear around each float
    # operator, one scale for each tensor that leaves the integers, and zero points of 0 with int8 activations.
    compiled: bool = False
    # Whether its integer sums never saturate. Its files are then fitted and scored with exact sums on any machine.
    # Otherwise they keep the pair constraint, under which sums can't saturate anywhere.
    exact_sums: bool = False
    # The runtime whose scores and timings the gate judges.
    runtime: str = "onnxruntime"
    # The classes of CPU that it stands for (`Machine.cpu_class`). None is every CPU, and an empty tuple is no CPU.
    cpu_classes: tuple[str, ...] | None = None

    @property
    def runs_on_cpu(self) -> bool:
        """Where it doesn't, no timing of Octavo's says anything of the file."""
        return self.cpu_classes != ()

    def stands_for(self, cpu_class: str) -> bool:
        """Whether its files are meant to run on that class of CPU."""
        return self.cpu_classes is None or cpu_class in self.cpu_classes
