"""The integer kernel for each kind of CPU, as a program of its own, against sums in NumPy. Arm's runs under qemu."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from octavo.runtimes import machine
from octavo.runtimes.tiny import integer
from octavo.runtimes.tiny.integer import INSTRUCTIONS, Layer, Requantize, Window

# The architecture, the flag that shows the instructions, and what lets clang use them.
TARGETS = {
    "AVX512_VNNI": ("x86_64", "avx512vnni", "-march=native"),
    "AVX_VNNI": ("x86_64", "avxvnni", "-march=alderlake"),
    "AVX2": ("x86_64", "avx2", "-march=haswell"),
    "ARM_DOTPROD": ("aarch64", "asimddp", "-mcpu=cortex-a76"),
}
# Runs each part, last first, and writes the result with the bytes after it, which must stay zero.
MAIN = """
static const unsigned char x[] = {
#embed "x"
}, constants[] __attribute__((aligned(64))) = {
#embed "constants"
};
static char out[OUT_BYTES + 64], scratch[SCRATCH_BYTES];
void run(void) {
  void (*volatile kernel)(void *, const void *, const void *, void *, int) = (void *)integer_conv;
  for (int i = 0; i < SCRATCH_BYTES; i++) scratch[i] = 77;
  for (int part = PARTS; part--;) kernel(out, x, constants, scratch, part);
}
const struct { char *start; long size; } result = {out, sizeof out};
#ifdef __x86_64__
__asm__(".text; .globl _start; _start: call run; mov result(%rip), %rsi; mov result+8(%rip), %rdx;"
        "mov $1, %edi; mov $1, %eax; syscall; xor %edi, %edi; mov $60, %eax; syscall");
#else
__asm__(".text; .globl _start; _start: bl run; ldr x3, =result; ldp x1, x2, [x3];"
        "mov x0, 1; mov x8, 64; svc 0; mov x0, 0; mov x8, 93; svc 0");
#endif
"""
# The input (channels-last), the weights, the window, and the types of the input and the result.
CASES = {
    "odd sizes": ((2, 9, 7, 3), (70, 3, 3, 2), Window((2, 1), (1, 1), (1, 0, 2, 1)), "uint8", "int32"),
    "dilated": ((1, 8, 9, 6), (5, 6, 2, 3), Window((1, 2), (2, 3), (3, 2, 0, 2)), "int8", "uint8"),
    "depthwise": ((2, 7, 6, 21), (21, 1, 3, 3), Window((2, 1), (1, 2), (1, 2, 1, 2), True), "int8", "int32"),
    "several bands": ((1, 30, 40, 330), (3, 330, 3, 1), Window(pads=(1, 0, 1, 0)), "uint8", "int8"),
    "one table": ((2, 5, 7, 8), (19, 8, 1, 1), Window(), "uint8", "uint8"),
    "a table for each channel": ((1, 5, 7, 8), (19, 8, 1, 1), Window(), "uint8", "int8"),
    "the largest products": ((1, 2, 1, 2000), (4, 2000, 1, 1), Window(), "uint8", "int32"),
}


def exact(layer, x, window):
    top, left, bottom, right = window.pads
    steps = np.pad(x.astype(np.int64) - int(layer.zero), [(0, 0), (top, bottom), (left, right), (0, 0)])
    (sy, sx), (dy, dx), (height, width) = window.strides, window.dilations, layer.weights.shape[2:]
    patches = sliding_window_view(steps, ((height - 1) * dy + 1, (width - 1) * dx + 1), (1, 2))
    rule = "nyxcij,coij->nyxc" if window.depthwise else "nyxcij,ocij->nyxo"
    sums = np.einsum(rule, patches[:, ::sy, ::sx, :, ::dy, ::dx], layer.weights.astype(np.int64)) + layer.bias
    if not (step := layer.requantize):
        return sums
    levels = np.clip(np.rint(sums.astype(np.float32) * step.multiplier) + int(step.zero), step.low, step.high)
    return levels if layer.table is None else layer.table[np.arange(len(layer.table)), levels.astype(int) % 256]


def launcher(cpu):
    architecture, flag, _ = TARGETS[cpu.name]
    if sys.platform == "linux" and platform.machine() == architecture and flag in machine.features():
        return []
    if architecture == "aarch64" and shutil.which("qemu-aarch64"):
        return ["qemu-aarch64", "-cpu", "cortex-a76"]
    return pytest.skip(f"{cpu.name} needs Linux on {architecture} with {flag}")


def run(kernel, x, cpu, folder):
    prefix, (architecture, _, option) = launcher(cpu), TARGETS[cpu.name]
    x.tofile(folder / "x")
    kernel.constants.tofile(folder / "constants")
    size = np.empty(kernel.shape, kernel.dtype).nbytes
    (folder / "k.c").write_text(kernel.source + MAIN, encoding="utf-8")
    zig = Path(find_spec("ziglang").origin).with_name("zig")
    options = [f"--target={architecture}-none-unknown-elf", option, "-O2", "-ffreestanding", "-w"]
    sizes = [f"-DOUT_BYTES={size}", f"-DSCRATCH_BYTES={kernel.scratch_bytes}"]
    subprocess.run([zig, "clang", *options, *sizes, "-c", "k.c"], cwd=folder, check=True)
    subprocess.run([zig, "ld.lld", "k.o", "-o", "k"], cwd=folder, check=True)
    written = subprocess.check_output([*prefix, folder / "k"])
    assert written[size:] == bytes(64)
    return np.frombuffer(written[:size], kernel.dtype).reshape(kernel.shape)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("cpu", INSTRUCTIONS, ids=lambda cpu: cpu.name)
def test_a_kernel_gives_the_exact_answer(tmp_path, cpu, case):
    shape, weights_shape, window, source, result = CASES[case]
    random = np.random.default_rng(0)
    x = random.integers(0, 256, shape, np.uint8).view(source)
    weights = random.integers(-128, 128, weights_shape, np.int8)
    if case == "the largest products":  # which saturate 16 bits in pairs, and add up to more than float32 holds
        x[0, 0], weights[0], weights[1] = 255, -128, 127
    multiplier = (random.uniform(0.3, 1, len(weights)) / 80 / weights[0].size ** 0.5).astype(np.float32)
    step = None if result == "int32" else Requantize(multiplier, np.array(60, result), 9, 120)
    layer = Layer(weights, random.integers(-9000, 9000, len(weights), np.int32), np.array(37, source), step)
    if "table" in case:
        whole = replace(step, low=np.iinfo(result).min, high=np.iinfo(result).max)
        table = random.integers(0, 256, (1 if case == "one table" else len(weights), 256), np.uint8)
        layer = replace(layer, requantize=whole, table=table)
    expected = exact(layer, x, window)
    assert len(np.unique(expected)) > 7
    np.testing.assert_array_equal(run(integer.build(layer, shape, window, cpu, 3), x, cpu, tmp_path), expected)
