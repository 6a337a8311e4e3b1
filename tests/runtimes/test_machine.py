import os
import subprocess
import sys

import pytest

from octavo.runtimes import machine
from tests.runtimes.builders import dense


@pytest.mark.parametrize(
    ("architecture", "features", "expected"),
    [
        ("x86_64", {"avx2"}, "x86-avx2"),
        ("x86_64", {"avx2", "avx512bw"}, "x86-avx512"),
        ("x86_64", {"avx2", "avx512bw", "avx512vnni"}, "x86-vnni"),
        ("amd64", {"avx2", "avxvnni"}, "x86-vnni"),
        ("aarch64", {"asimd", "asimddp"}, "arm-dotprod"),
        ("riscv64", set(), "riscv64"),
    ],
)
def test_a_cpu_is_classed_by_its_integer_instructions(architecture, features, expected):
    assert machine.classify(architecture, features) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_the_cores_that_the_process_may_use(tmp_path):
    script = (
        "import os, sys; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
        "from octavo import runtimes; from octavo.runtimes import machine\n"
        "print(runtimes.load(sys.argv[1]).threads, machine.fingerprint().cores)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, dense(tmp_path / "m.onnx")], text=True)
    assert printed.split() == ["1", "1"]
