"""Joins the kernels of a captured JIT into one program, since a call from Python costs more than a small layer does.

The kernels' machine code is laid end to end behind linked.c, so none is compiled again. Every buffer but the inputs
and outputs moves into one pool, which starts with the list of calls. The result is still a plain TinyJit.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from tinygrad.device import Device
from tinygrad.dtype import dtypes
from tinygrad.engine.realize import estimate_uop, resolve_params, runtime_cache
from tinygrad.runtime.ops_cpu import MAX_ARGS
from tinygrad.runtime.support.elf import jit_loader
from tinygrad.tensor import Tensor
from tinygrad.uop import Ops
from tinygrad.uop.ops import UOp

from octavo.runtimes.tiny import native
from octavo.runtimes.tiny.integer import c_source

NAME = "linked"
PAGE = 4096  # Arm's code finds its constants by page
ALIGNMENT = 256
HEAD, STEP_HEAD = 4, 6  # the numbers in a Pool before its steps, and in a Step before its arguments


def link(jit: Any, inputs: dict[str, Tensor]) -> None:
    """Leaves the JIT as it is if a kernel calls a library, or if the model has too many inputs and outputs."""
    linear = jit.captured.linear
    given = tuple(inputs[name].uop.base for name in sorted(inputs))
    results = [output.uop.base for output in jit.captured.ret.values()]
    images = _images(linear.src)
    ports = [*results, *given]
    fits = len(ports) + 2 <= MAX_ARGS and all(port.op is Ops.BUFFER and port.realized is not None for port in ports)
    if not (native.SUPPORTED and images and fits):
        return

    calls = [(call.src[0], _buffers(call, given)) for call in linear.src]
    most = max(len(buffers) for _, buffers in calls)
    source = _driver(1 + len(ports), most)
    code, starts = bytearray(jit_loader(native.compile_c(source))), {}
    for kernel, image in images.items():
        code += bytes(-len(code) % PAGE)
        starts[kernel] = len(code)
        code += image

    pool = _pool(calls, starts, [port.buffer for port in ports], most)
    parameters = [UOp.param(slot, value.dtype, value.shape, value.device) for slot, value in enumerate(given)]
    arguments = [pool, *results, *parameters]
    slots = [UOp.placeholder(value.shape, value.dtype, slot) for slot, value in enumerate(arguments)]
    flops = sum(int(estimate_uop(call).ops) for call in linear.src)
    listing = "".join(f"// {kernel.arg.function_name} is at {start}\n" for kernel, start in starts.items())
    program = native.program(NAME, listing + source, slots, flops, binary=bytes(code))
    jit.captured = replace(jit.captured, _linear=linear.replace(src=(program.call(*arguments),)))


def spread(jit: Any, threads: int) -> int | None:
    """Makes a linked JIT run on `threads` threads in this process. Returns its number of kernels, if it is linked."""
    call = jit.captured.linear.src[0]
    program = call.src[0]
    if program.op is not Ops.PROGRAM or program.arg.name != NAME:
        return None
    if threads > 1:
        runtime: Any = Device["CPU"].runtime(program.to_elf())
        helpers = ThreadPoolExecutor(threads - 1)
        give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0

        def run(*buffers: Any, **_: Any) -> None:
            head = (ctypes.c_int64 * HEAD).from_address(buffers[0].va_addr)
            head[0], head[3] = threads, give_way
            addresses = [ctypes.c_uint64(buffer.va_addr) for buffer in buffers]
            others = [helpers.submit(runtime.fxn, *addresses) for _ in range(threads - 1)]
            runtime.fxn(*addresses)
            for other in others:
                other.result()
            head[0], head[3] = 1, 0  # as any other caller, and a pickle, must find it

        runtime_cache[program.key, "CPU"] = run
    _, _, count, _ = np.frombuffer(call.src[1].buffer.as_memoryview(force_zero_copy=True), np.int64, HEAD)
    return int(count)


def _images(calls: Any) -> dict[Any, bytes] | None:
    """Each kernel's machine code, which runs at any address."""
    kernels = dict.fromkeys(call.src[0] for call in calls if call.src[0].op is not Ops.COPY)
    if any(kernel.op is not Ops.PROGRAM or len(kernel.arg.vars) > len(kernel.arg.runtimevars) for kernel in kernels):
        return None
    try:
        return {kernel: jit_loader(kernel.src[3].arg) for kernel in kernels}
    except RuntimeError:  # an undefined symbol
        return None


def _buffers(call: Any, inputs: tuple[Any, ...]) -> list[Any]:
    arguments = resolve_params(call, inputs)
    return [arguments[slot].buffer for slot in (call.src[0].arg.globals if call.src[0].op is Ops.PROGRAM else (0, 1))]


def _driver(buffers: int, most: int) -> str:
    macros = {
        "MOST": most,
        "PARAMETERS": ", ".join(f"char *b{index}" for index in range(buffers)),
        "BUFFERS": ", ".join(f"b{index}" for index in range(buffers)),
        "TYPES": ", ".join(["char *"] * (most + 1)),
        "ARGUMENTS": ", ".join(f"a[{index}]" for index in range(most + 1)),
    }
    return c_source("linked.c", macros)


def _pool(calls: list[tuple[Any, list[Any]]], starts: dict[Any, int], ports: list[Any], most: int) -> Any:
    """The Pool of linked.c, and behind it a copy of each buffer that is not one of `ports`."""
    steps = np.zeros((len(calls), STEP_HEAD + 2 * most), np.int64)
    places = {port: (1 + index, 0) for index, port in enumerate(ports)}
    size = 8 * HEAD + steps.nbytes
    for step, (kernel, buffers) in zip(steps, calls, strict=True):
        copies = kernel.op is Ops.COPY
        numbers = [0, 0, *((0, 1, buffers[0].nbytes) if copies else (starts[kernel], kernel.arg.global_size[0], 0))]
        numbers.append(len(buffers))
        for buffer in buffers:
            if buffer.base not in places:
                size += -size % ALIGNMENT
                places[buffer.base] = (0, size)
                size += buffer.base.nbytes
            index, offset = places[buffer.base]
            numbers += [index, offset + buffer.offset]
        step[: len(numbers)] = numbers

    pool: Any = UOp.new_buffer("CPU", size, dtypes.uint8)
    memory = pool.buffer.ensure_allocated().as_memoryview(force_zero_copy=True)
    table = np.array([1, 0, len(calls), 0], np.int64).tobytes() + steps.tobytes()
    memory[: len(table)] = table
    for buffer, (index, offset) in places.items():
        if index == 0:
            memory[offset : offset + buffer.nbytes] = buffer.ensure_allocated().as_memoryview()
    return pool
