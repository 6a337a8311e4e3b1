"""ONNX Runtime on any CPU, with the same answers on all of them."""

from octavo.targets.base import CPU_REWRITES, Target
from octavo.targets.cpus import AVX2

PORTABLE = Target("portable", CPU_REWRITES, AVX2, takes_machine_file=True)
