"""What a target says of itself."""

from dataclasses import dataclass, replace
from typing import Self

from octavo.config.spec import Quant
from octavo.targets.cpus import Cpu
from octavo.targets.formats import INT8, SYMMETRIC_INT8, SYMMETRIC_UINT8, UINT8, Format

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
# These spare a target that has only integers some roundings, and the shapes that it would have to compute.
INTEGER_REWRITES = (*NEUTRAL_REWRITES, "fold_hard_sigmoids", "fold_splits", "fix_resize_scales")
CPU_REWRITES = (*NEUTRAL_REWRITES, *FOR_SPEED)


@dataclass(frozen=True)
class ScaleRules:
    """Which tensors and channels must share a scale or a zero point. The defaults suit the strictest hardware."""

    one_zero: bool = True  # a tensor's channels share their zero point
    one_zero_in_sum: bool = True  # at least those of a sum and its addends do
    alike_in_concat: bool = True  # the inputs of a Concat show the same scale
    one_in_swish: bool = True  # the channels of a swish share their scale
    one_beside_float: bool = True  # so do those of a tensor that is converted to or from float
    one_in_factor: bool = True  # so do those of one factor of a product, such as a gate
    converts_by_channel: bool = False  # whether a conversion itself takes a scale for each channel, at no cost
    multiplies_from_float: bool = False  # whether a Mul may even a float tensor's channels out before it is rounded
    joins_as_one: bool = False  # whether layers that only a Concat reads are planned as one, so that they can be parted


IN_INTEGERS = ScaleRules(
    one_zero=False, one_zero_in_sum=False, one_in_swish=False, one_in_factor=False, joins_as_one=True
)
QDQ_ON_A_CPU = ScaleRules(one_beside_float=False)
ORT_KERNELS = replace(QDQ_ON_A_CPU, one_zero=False, alike_in_concat=False, one_in_swish=False, converts_by_channel=True)


@dataclass(frozen=True)
class Target:
    """Where a file will run. `name` is the value of `quant.target`."""

    name: str
    rewrites: tuple[str, ...]
    # The costs and channel multiples of its kernels. Without them, a layer leaves 8 bits only for its error.
    cpu: Cpu | None
    # What writes its files: a key of `BACKENDS` in `quantizer/backends/`.
    backend: str = "qdq"
    # How the names of its files end, which tells the kinds of file apart.
    suffix: str = ".onnx"
    # The formats that it allows for each. Where it has just one, that overrules the recipe.
    activations: tuple[Format, ...] = (UINT8, INT8)
    weights: tuple[Format, ...] = (SYMMETRIC_INT8, SYMMETRIC_UINT8)
    # The formats that `quant.int16` allows for some activations. The first that is signed as the others are is taken.
    wide_activations: tuple[Format, ...] = ()
    # What `quant.int16: null` means.
    wide_by_default: bool = False
    # The format that single layers' weights may have instead, for a smaller file.
    narrow_weights: Format | None = None
    # Whether activations are planned and fitted as uint8, which its back end then stores as int8, less 128.
    plans_unsigned: bool = False
    # Whether its weights must have a scale for each output.
    always_per_channel: bool = False
    # The float model's operators that it can run in integers. None is all that the quantizer has an integer form for.
    integer_operators: frozenset[str] | None = None
    scales: ScaleRules = ScaleRules()
    # Whether its first convolution can take uint8 pixels as its integers.
    reads_pixels: bool = False
    # Whether a last 1×1 convolution of many pixels writes integers, since the kernel that writes float is slow there.
    rounds_heads: bool = False
    # Whether channels that nothing reads become twins of sensitive ones, as they do wherever layers are parted.
    twins_channels: bool = False
    # Whether a vendor's compiler takes the file. It reads each QuantizeLinear together with a DequantizeLinear.
    compiled: bool = False
    # Whether its convolution goes on with any activation in float, and only then rounds its output.
    fuses_activations: bool = False
    # Whether it goes on with a residual sum in that way too.
    fuses_sums: bool = False
    # Whether it keeps a Concat, a Split or the like in integers with no QuantizeLinear behind it.
    follows_moves: bool = False
    # Whether it fuses a hard sigmoid only where that is spelled as a Clip.
    clips_hard_gates: bool = False
    # Whether a ReLU or Clip that narrows a range is written as a rounding to that range, in place of an operator.
    clips_by_rounding: bool = False
    # How many bits its kernels keep of the factor that scales a layer's sums, where that is fewer than a float32 has.
    multiplier_bits: int | None = None
    # Whether it takes int8 only from a DequantizeLinear of weights, so that biases stay float.
    dequantizes_weights: bool = False
    # Whether it computes in integers alone, so that a file with a layer in float fails the gate.
    integer_only: bool = False
    # Whether its integer sums never saturate. Its files are then fitted and scored with exact sums on any machine.
    # Otherwise they keep the pair constraint, under which sums can't saturate anywhere.
    exact_sums: bool = False
    # The runtime whose scores and timings the gate judges.
    runtime: str = "onnxruntime"
    # The makers' tools that check its files: keys of `TOOLS` in `measure/makers/`.
    checked_by: tuple[str, ...] = ()
    # The runtime's device that it is timed on, where that is no CPU.
    device: str | None = None
    # The classes of CPU that it stands for (`Machine.cpu_class`). None is every CPU, and an empty tuple is no CPU.
    cpu_classes: tuple[str, ...] | None = None
    # Whether a timing on another class of CPU says nothing at all of it, since other kernels run there.
    foreign_elsewhere: bool = False
    # Whether `quant.machine` can take the place of `cpu`.
    takes_machine_file: bool = False

    @property
    def fixed(self) -> dict[str, object]:
        """The keys of `quant` that it allows only one value for."""
        allowed = {"activations": self.activations, "weights": self.weights}
        fixed: dict[str, object] = {key: formats[0].name for key, formats in allowed.items() if len(formats) == 1}
        return fixed | ({"per_channel": True} if self.always_per_channel else {})

    def with_activations(self, activations: Format) -> Self:
        """ONNX Runtime's x86 kernels want uint8, to which it converts int8 only in a QDQ file."""
        if self.backend != "ort" or not activations.signed:
            return self
        return replace(self, backend="qdq", scales=replace(QDQ_ON_A_CPU, converts_by_channel=True), reads_pixels=False)

    def recipe(self, quant: Quant) -> Quant:
        """The recipe as it is carried out for this target."""
        used = {"static": list(self.fixed), "fp16": []}.get(quant.mode, ["weights"])
        if self.narrow_weights and quant.weights == self.narrow_weights.name:
            used = [key for key in used if key != "weights"]
        return quant.model_copy(update={key: value for key, value in self.fixed.items() if key in used})

    @property
    def is_onnx(self) -> bool:
        return self.suffix == ".onnx"

    @property
    def runs_on_cpu(self) -> bool:
        return self.cpu_classes != ()

    def stands_for(self, cpu_class: str) -> bool:
        """Whether its files are meant to run on that class of CPU."""
        return self.cpu_classes is None or cpu_class in self.cpu_classes
