"""The two kinds of CPU that placement plans for. `python -m benchmarks.kernels` measures their constants."""

from dataclasses import dataclass

Amounts = dict[str, float]

# Nanoseconds on one core of a Zen 3 (AVX2), and of an Ice Lake (AVX-512 VNNI). Only the ratios within a column matter.
# Those of float pools, and the Zen 3's of integer pools and transposes, come from profiles of whole models.
_NANOSECONDS = {
    "node": (2310, 1670),
    "convert": (0.587, 0.668),
    "float.dense.macs": (0.0236, 0.00651),
    "float.dense.outputs": (0.127, 0.0818),
    "float.dense.weights": (0.129, 0.259),
    "float.loads": (0, 0.287),  # the Zen 3's multiply-adds include them
    "float.stem.macs": (0.0272, 0.00702),
    "float.stem.outputs": (0.198, 0.238),
    "float.depthwise.macs": (0.034, 0.0106),
    "float.depthwise.edges": (0.0653, 0.0152),
    "float.depthwise.outputs": (0.27, 0.314),
    "float.grouped.macs": (0.185, 0.187),
    "float.add": (0.119, 0.239),
    "float.mul": (0.598, 0.759),
    "float.sigmoid": (0.595, 0.413),
    "float.hard": (0.547, 0.736),
    "float.pool": (0.39, 0.39),
    "float.copy": (0.192, 0.369),
    "int.dense.macs": (0.0113, 0.0023),
    "int.dense.outputs": (0.142, 0.145),
    "int.dense.taps": (0.029, 0.0564),
    "int.dense.weights": (0.00283, 0.0248),
    "int.generic.macs": (0.0107, 0.00403),
    "int.generic.outputs": (0.77, 0.731),
    "int.generic.rows": (4.99, 4.11),
    "int.depthwise.macs": (0.0428, 0.0275),
    "int.depthwise.outputs": (0.122, 0.0966),
    "int.depthwise.rows": (0.808, 1.01),
    "int.matrix.macs": (0.0112, 0.00344),
    "int.matrix.outputs": (1.03, 0.837),
    "int.add": (0.196, 0.141),
    "int.mul": (0.241, 0.282),
    "int.broadcast.rows": (11.9, 11.6),
    "int.table": (0.42, 0.416),
    "int.pool": (0.18, 0.179),
    "int.average": (3.63, 3.87),
    "int.copy": (0.107, 0.0921),
    "int.transpose": (0.45, 0.731),
}


@dataclass(frozen=True)
class Cpu:
    block: int  # channels that its float kernels take at once
    constants: Amounts

    def nanoseconds(self, amounts: Amounts) -> float:
        return sum(self.constants[key] * count for key, count in amounts.items())


AVX2 = Cpu(8, {key: pair[0] for key, pair in _NANOSECONDS.items()})
VNNI = Cpu(16, {key: pair[1] for key, pair in _NANOSECONDS.items()})
