"""The types that a tensor can be stored in."""

from dataclasses import dataclass

BYTE = 8


@dataclass(frozen=True)
class Format:
    """Float, or integers. The quantizer counts a tensor's integers from 0 to `top`, whatever their sign.

    A file stores each as that count less `offset`. A `symmetric` format has its zero point at `middle`.
    """

    bits: int
    signed: bool = False
    symmetric: bool = False
    floating: bool = False

    @property
    def name(self) -> str:
        """As NumPy and the keys of `quant` spell it."""
        return f"{'float' if self.floating else 'int' if self.signed else 'uint'}{self.bits}"

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def largest(self) -> int:
        """How far from the middle a symmetric value may lie, on either side."""
        return self.middle - 1

    @property
    def offset(self) -> int:
        return self.middle if self.signed else 0

    @property
    def narrow(self) -> bool:
        """Whether its values are smaller than a byte, which is the least that a CPU's kernels multiply."""
        return self.bits < BYTE

    def bytes(self, count: int) -> float:
        """What so many values take in a file."""
        return count * self.bits / BYTE


FLOAT32 = Format(32, floating=True)
UINT8, INT8 = Format(8), Format(8, signed=True)
SYMMETRIC_UINT8, SYMMETRIC_INT8 = Format(8, symmetric=True), Format(8, signed=True, symmetric=True)
UINT16, SYMMETRIC_INT16 = Format(16), Format(16, signed=True, symmetric=True)
SYMMETRIC_INT4 = Format(4, signed=True, symmetric=True)

# x86 without VNNI adds two neighbouring uint8 × int8 products in 16 bits. Two weights of one sign may add up to this.
PAIR_LIMIT = Format(16, signed=True).largest // UINT8.top
