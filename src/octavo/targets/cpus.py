"""The kinds of CPU that placement plans for. `octavo machine` measures these constants on any other."""

import math
from dataclasses import dataclass
from statistics import fmean

Amounts = dict[str, float]

# Nanoseconds on one core of a Zen 3 (AVX2), an Ice Lake and a Zen 4 (both AVX-512 VNNI).
# The first two's float pools, and the Zen 3's integer pools and transposes, come from profiles of whole models.
_NANOSECONDS = {
    "node": (2310, 1670, 1170),
    "convert": (0.587, 0.668, 0.283),
    "float.dense.macs": (0.0236, 0.00651, 0.018),
    "float.dense.outputs": (0.127, 0.0818, 0.0383),
    "float.dense.weights": (0.129, 0.259, 0.0607),
    "float.loads": (0, 0.287, 0.0212),  # the Zen 3's multiply-adds include them
    "float.stem.macs": (0.0272, 0.00702, 0.017),
    "float.stem.outputs": (0.198, 0.238, 0.0952),
    "float.depthwise.macs": (0.034, 0.0106, 0.0162),
    "float.depthwise.edges": (0.0653, 0.0152, 0.00635),
    "float.depthwise.outputs": (0.27, 0.314, 0.214),
    "float.grouped.macs": (0.185, 0.187, 0.131),
    "float.add": (0.119, 0.239, 0.171),
    "float.mul": (0.598, 0.759, 0.41),
    "float.sigmoid": (0.595, 0.413, 0.359),
    "float.hard": (0.547, 0.736, 0.376),
    "float.pool": (0.39, 0.39, 0.109),
    "float.copy": (0.192, 0.369, 0.163),
    "int.dense.macs": (0.0113, 0.0023, 0.00427),
    "int.dense.outputs": (0.142, 0.145, 0.0911),
    "int.dense.taps": (0.029, 0.0564, 0.0269),
    "int.dense.weights": (0.00283, 0.0248, 0.0113),
    "int.generic.macs": (0.0107, 0.00403, 0.00451),
    "int.generic.outputs": (0.77, 0.731, 0.688),
    "int.generic.rows": (4.99, 4.11, 3.34),
    "int.depthwise.macs": (0.0428, 0.0275, 0.0264),
    "int.depthwise.outputs": (0.122, 0.0966, 0.125),
    "int.depthwise.rows": (0.808, 1.01, 0.704),
    "int.matrix.macs": (0.0112, 0.00344, 0.00426),
    "int.matrix.outputs": (1.03, 0.837, 0.683),
    "int.add": (0.196, 0.141, 0.105),
    "int.mul": (0.241, 0.282, 0.192),
    "int.broadcast.rows": (11.9, 11.6, 7.93),
    "int.table": (0.42, 0.416, 0.267),
    "int.pool": (0.18, 0.179, 0.129),
    "int.average": (3.63, 3.87, 2.58),
    "int.copy": (0.107, 0.0921, 0.0794),
    "int.transpose": (0.45, 0.731, 0.524),
}


@dataclass(frozen=True)
class Cpu:
    """The channel multiples are those of ONNX Runtime's `mlas/lib/convsym.cpp`, by default for x86.

    Its *direct* kernel is the fast one for dense convolutions. Other layers go to its generic matrix product.
    """

    block: int  # channels that its float kernels take at once
    constants: Amounts
    depthwise_multiple: int = 16
    output_multiple: int = 8  # of the direct kernel
    fewest_direct_inputs: int = 0
    fewest_direct_taps: int = 1
    reshapes: bool = True  # whether layers are padded and widened for these multiples
    tables_swish: bool = False  # whether a swish with one scale is a single look-up in a table
    # Accuracy may cost this many times the time of everything in integers, but no more than stock int8 takes.
    slack: float = 1.1
    error_weight: float = 1  # times the task's own price of error, in placement
    error_power: float = 0  # if set, error counts within the slack by its ratios alone: as `time * error ** power`
    most_error: float = math.inf  # where the slack leaves over twice this error, more time is spent to get down to it
    measured: bool = False  # whether the constants come from the very machine that will run the file

    def nanoseconds(self, amounts: Amounts) -> float:
        return sum(self.constants[key] * count for key, count in amounts.items())

    def may_be_direct(self, inputs: int, taps: int) -> bool:
        """Whether the direct kernel takes a layer of so many input channels, once they have its multiples."""
        return self.reshapes and inputs >= self.fewest_direct_inputs and taps >= self.fewest_direct_taps

    def direct_outputs(self, count: int) -> int:
        """The fewest outputs, from `count` up, that the direct kernel takes."""
        return max(round_up(count, self.output_multiple), 16)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


AVX2 = Cpu(8, {key: times[0] for key, times in _NANOSECONDS.items()})
# An Ice Lake multiplies floats twice as wide as a Zen 4, so a plan for one alone can lose to stock int8 on the other.
VNNI = Cpu(16, {key: fmean(times[1:]) for key, times in _NANOSECONDS.items()})
# No Arm processor was measured. A Zen 4 stands in, since it too multiplies int8 four times as fast as float. On Arm the
# generic product is as well tuned as the direct kernel, so it gets that one's costs.
_ZEN_4 = {key: times[2] for key, times in _NANOSECONDS.items()}
ARM = Cpu(
    4,
    _ZEN_4 | {f"int.generic.{paid_by}": _ZEN_4[f"int.dense.{paid_by}"] for paid_by in ("macs", "outputs")},
    depthwise_multiple=8,
    output_multiple=16,
    fewest_direct_inputs=64,
    fewest_direct_taps=2,
)


# OpenVINO's kernels take any shape at much the same speed, and convert, scale and activate as they write.
OPENVINO_CPU = Cpu(
    16,
    VNNI.constants
    | {f"int.generic.{paid_by}": VNNI.constants[f"int.dense.{paid_by}"] for paid_by in ("macs", "outputs")}
    | {"node": 500, "int.generic.rows": 0, "int.matrix.outputs": 0.2, "convert": 0.15, "float.add": 0.05},
    depthwise_multiple=1,
    reshapes=False,
)


def float_block(cpu_class: str) -> int:
    """The channels that the float kernels take at once. `x86-vnni` may have either width; most have AVX-512."""
    return {"x86-vnni": 16, "x86-avx512": 16}.get(cpu_class, 8 if cpu_class.startswith("x86") else 4)
