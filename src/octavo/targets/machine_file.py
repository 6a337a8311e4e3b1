"""The file that `octavo machine` writes and `quant.machine` names: one CPU's measured costs."""

from dataclasses import replace
from pathlib import Path

from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt

from octavo.config.stored import Stored
from octavo.core.errors import OctavoError
from octavo.targets.base import Target
from octavo.targets.cpus import AVX2, Cpu


class MachineFile(Stored):
    """`nanoseconds` has the keys of `cpus.py`, and `block` is how many channels the float kernels take at once.

    The rest is for the reader: `int8_gain` is how many times faster the CPU multiplies in int8 than in float, and
    `typical_error` is the median share by which the fitted costs miss the timings that they were fitted to.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    version: int = 1
    cpu: str
    cpu_class: str
    runtime: str
    int8_gain: PositiveFloat
    typical_error: NonNegativeFloat
    block: PositiveInt
    nanoseconds: dict[str, NonNegativeFloat]


def measured_cpu(path: Path, target: Target) -> Cpu:
    """The target's kernels at the costs of the machine in that file."""
    if not target.takes_machine_file or target.cpu is None:
        raise OctavoError(
            f"quant.machine holds the costs of ONNX Runtime's CPU kernels, which a file for {target.name} doesn't run "
            "on. Leave one of the two out."
        )
    if not path.is_file():
        raise OctavoError(f'quant.machine: no file "{path}". Make it with: octavo machine -o {path.name}')
    found = MachineFile.load(path)
    if wrong := sorted(found.nanoseconds.keys() ^ AVX2.constants.keys()):
        raise OctavoError(f'quant.machine: {path} lacks or misspells "{wrong[0]}". Make it again with: octavo machine')
    if not target.stands_for(found.cpu_class):
        raise OctavoError(
            f"quant.machine: {path} was measured on a CPU of the class {found.cpu_class}, which quant.target="
            f"{target.name} is not made for. Change the target, or measure the machine that will run the file."
        )
    return replace(target.cpu, block=found.block, constants=found.nanoseconds, measured=True)
