"""Arm's Vela, which compiles the file for an Ethos-U NPU. It runs nothing."""

import csv
from collections import Counter

from octavo.core.scratch import scratch_folder
from octavo.measure.makers.base import Subject, Tool, ToolCheck, listed, refusal, run_python
from octavo.runtimes.litert import file

TITLE = "Vela"
NPU = "ethos-u55-128"  # the first of the family, which takes the fewest operators
KIB = 1.024  # kB


def check(subject: Subject) -> ToolCheck:
    with scratch_folder() as folder:
        done = run_python(
            "-m", "ethosu.vela", subject.path.absolute(), "--accelerator-config", NPU, "--output-dir", folder
        )
        compiled, table = (next(folder.glob(pattern), None) for pattern in ("*.tflite", "*summary*.csv"))
        if done.returncode or not compiled or not table:
            return refusal(TITLE, done)
        # All that the NPU takes becomes custom operators, which hold its commands.
        names = file.operator_names(file.schema().ModelT.InitFromPackedBuf(compiled.read_bytes()))
        summary = next(csv.DictReader(table.read_text("utf-8").splitlines()))
    left = dict(Counter(name for name in names if name != "CUSTOM"))
    ram = KIB * float(summary["sram_memory_used"])
    flash = KIB * sum(float(summary[f"{place}_flash_memory_used"]) for place in ("on_chip", "off_chip"))
    rest = f"These operators fall to the CPU: {listed(left)}." if left else "Every operator is on the NPU."
    sentence = f"{TITLE} compiles it for an Ethos-U55, to {ram:,.1f} kB of RAM and {flash:,.1f} kB of flash. {rest}"
    return ToolCheck(status="pass", sentence=sentence, ram_kb=ram, flash_kb=flash, off_device=left)


TOOL = Tool(TITLE, "ethos-u-vela", "ethosu", check)
