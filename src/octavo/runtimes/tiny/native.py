"""Kernels that are written in C, as programs of tinygrad's CPU device."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from tinygrad.device import Device
from tinygrad.dtype import AddrSpace, dtypes
from tinygrad.renderer import Estimates
from tinygrad.tensor import Tensor
from tinygrad.uop import Ops
from tinygrad.uop.ops import KernelInfo, ProgramInfo, UOp

from octavo.runtimes.tiny.integer import INSTRUCTIONS, Instructions, Kernel

SUPPORTED = sys.platform != "win32"  # where functions are called by another convention


def compile_c(source: str) -> bytes:
    return Device["CPU"].renderer.compiler.compile_cached(source)


@cache
def instructions() -> Instructions | None:
    """The best dot product of this CPU, if it has one. The compiler is asked, since it must emit it."""
    probe = "".join(f'#ifdef {cpu.macro}\nchar has_{cpu.name}[] = "<{cpu.name}>";\n#endif\n' for cpu in INSTRUCTIONS)
    found = compile_c(probe) if SUPPORTED else b""
    return next((cpu for cpu in INSTRUCTIONS if f"<{cpu.name}>".encode() in found), None)


def program(
    name: str, source: str, buffers: Sequence[Any], flops: int, parts: int = 1, binary: bytes | None = None
) -> Any:
    """A C function of `buffers`, and then of the number of its part. tinygrad calls it once for each part."""
    slots = tuple(range(len(buffers)))
    part = UOp.param(len(slots), dtypes.int, (), vmin_vmax=(0, parts - 1), name="core_id", addrspace=AddrSpace.ALU)
    target = Device["CPU"].renderer.target
    info = ProgramInfo(name, (parts, 1, 1), vars=(part,), globals=slots, outs=(0,), ins=slots[1:], target=target)
    sink = UOp.sink(*buffers, arg=KernelInfo(name=name, estimates=Estimates(ops=flops)))
    code = (UOp(Ops.SOURCE, arg=source), UOp(Ops.BINARY, arg=binary or compile_c(source)))
    return UOp(Ops.PROGRAM, src=(sink, UOp(Ops.LINEAR, src=(*buffers, sink)), *code), arg=info)


def convolve(x: Tensor, kernel: Kernel, constants: Tensor, flops: int) -> Tensor:
    """Takes channels-last bytes in a buffer of their own, and returns a channels-last result."""

    def body(*buffers: Any) -> Any:
        return program("integer_conv", kernel.source, [buffer.base for buffer in buffers], flops, kernel.parts)

    out, scratch = Tensor.empty(*kernel.shape, dtype=kernel.dtype), Tensor.empty(kernel.scratch_bytes, dtype="uint8")
    return out.custom_kernel(x, constants, scratch, fxn=body)[0]
