"""The schedule of the kernels that tinygrad writes itself, between Octavo's convolutions."""

import math
from contextlib import suppress
from typing import Any

from tinygrad.codegen.opt import KernelOptError, Opt, OptOps, heuristic
from tinygrad.helpers import NUM_CPU_THREADS
from tinygrad.uop.ops import AxisType

STOCK = heuristic.hand_coded_optimizations
FEWEST_ELEMENTS = 1 << 14  # in a kernel that is worth sharing between threads


def keep_plain(plain: bool) -> None:
    """Plain loops, which clang vectorizes, beat tinygrad's unrolled ones and compile sooner, except in products."""
    # Its own NOOPT would also keep each kernel on one thread.
    heuristic.hand_coded_optimizations = _share_between_threads if plain else STOCK


def _share_between_threads(k: Any) -> Any:
    """Parts the outermost loop that divides evenly."""
    threads = NUM_CPU_THREADS.value
    if threads > 1 and math.prod(k.full_shape) >= FEWEST_ELEMENTS:
        for axis in k.axes_of(AxisType.WEAK):
            if parts := next((n for n in range(threads, 1, -1) if k.full_shape[axis] % n == 0), None):
                with suppress(KernelOptError):
                    k.apply_opt(Opt(OptOps.THREAD, axis, parts))
                break
    return k
