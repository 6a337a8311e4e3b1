"""Where a file will run: one target a module, as plain data."""

from pathlib import Path

from octavo.config.spec import Quant
from octavo.core.errors import OctavoError, did_you_mean
from octavo.targets.accelerator import ACCELERATOR
from octavo.targets.arm64 import ARM64
from octavo.targets.base import Target
from octavo.targets.litert import LITERT
from octavo.targets.micro import MICRO
from octavo.targets.openvino import OPENVINO
from octavo.targets.portable import PORTABLE
from octavo.targets.qnn import QNN
from octavo.targets.tensorrt import TENSORRT
from octavo.targets.x86_vnni import X86_VNNI

__all__ = ["DEFAULT", "TARGETS", "Target", "for_file", "native_target", "target_named", "target_of"]

DEFAULT = PORTABLE
TARGETS = {
    target.name: target for target in (PORTABLE, X86_VNNI, ARM64, OPENVINO, TENSORRT, ACCELERATOR, LITERT, MICRO, QNN)
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise OctavoError(
            f'quant.target: expected {", ".join(TARGETS)}, received "{name}"{did_you_mean(name, TARGETS)}'
        )
    return TARGETS[name]


def target_of(quant: Quant) -> Target:
    """The target that a recipe's file is made for. The stock engine writes one file whatever `quant.target` says."""
    named = target_named(quant.target)
    return named if quant.engine == "octavo" else DEFAULT


def for_file(path: Path) -> Target:
    """The first target whose files have that suffix. A file with any other is taken for ONNX."""
    return next((each for each in TARGETS.values() if each.suffix == path.suffix.lower()), DEFAULT)


def native_target(cpu_class: str) -> Target:
    """The target that is made for this class of CPU, or else the one for any."""
    return next((each for each in TARGETS.values() if cpu_class in (each.cpu_classes or ())), DEFAULT)
