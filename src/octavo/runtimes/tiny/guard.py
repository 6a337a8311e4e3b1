"""Pickles a JIT so that it refuses to load on a CPU that lacks its instructions, even where Octavo is not installed."""

import inspect
import operator
import pickle
import platform
from collections.abc import Callable
from typing import Any

from octavo.runtimes.machine import features
from octavo.runtimes.remote.worker import describe_cpu

# How the flags begin that name instructions which a compiler may use. Others tell of power, security and the like.
X86 = ("sse", "ssse", "avx", "fma", "f16c", "xop", "bmi", "abm", "popcnt", "movbe", "gfni", "apx")
ARM = ("asimd", "fphp", "sve", "i8mm", "bf16", "atomics", "lrcpc", "ilrcpc", "fcma", "frint", "sha3", "cssc", "mops")

CHECK = """
lacking = set(needed) - {flag.lower().replace("_", "") for flag in [platform.machine(), *describe_cpu()[1]]}
if lacking:
    raise RuntimeError(f"This JIT needs a CPU with {', '.join(sorted(lacking))}. Save it again on this machine.")
"""


class Call:
    """Unpickles as the function's result."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def needed_here() -> list[str]:
    return [platform.machine().lower().replace("_", ""), *(flag for flag in features() if flag.startswith(X86 + ARM))]


def dumps(jit: object, needed: list[str]) -> bytes:
    source = f"import importlib, platform\nfrom pathlib import Path\n{inspect.getsource(describe_cpu)}{CHECK}"
    return pickle.dumps(Call(operator.getitem, (Call(exec, source, {"needed": needed}), jit), 1))
