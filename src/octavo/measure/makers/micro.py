"""LiteRT Micro, which runs the file on a microcontroller's reference kernels and reports its arena."""

import re
from pathlib import Path

import numpy as np

from octavo.core.scratch import scratch_folder
from octavo.measure.makers.base import Subject, Tool, ToolCheck, refusal, run_python
from octavo.runtimes.litert.runner import Program

TITLE = "LiteRT Micro"


def check(subject: Subject) -> ToolCheck:
    program = Program(subject.path.read_bytes(), subject.path.name, threads=1)
    encoded = [program.encoded(feed) for feed in subject.feeds]
    # Room for every tensor at once, and for the kernels' tables. The tool says how much of that it uses.
    arena = sum(4 * int(np.prod(each.shape)) for each in program.tensors) + (1 << 20)
    with scratch_folder() as folder:
        np.savez(folder / "in.npz", *(np.stack([each[port.name] for each in encoded]) for port in program.inputs))
        words = subject.path, folder / "in.npz", folder / "out.npz", str(len(program.given)), str(arena)
        done = run_python(Path(__file__).with_name("micro_worker.py"), *words)
        used = re.search(r"Arena allocation total (\d+) bytes", done.stderr)
        if done.returncode or not used:
            return refusal(TITLE, done)
        with np.load(folder / "out.npz") as outputs:
            results = list(zip(*outputs.values(), strict=True))
    found = [program.decoded(feed, list(each)) for feed, each in zip(subject.feeds, results, strict=True)]
    ram, flash = int(used[1]) / 1000, len(program.content) / 1000
    accepted = f"{TITLE} runs it in {ram:,.1f} kB of RAM, from {flash:,.1f} kB of flash."
    return subject.compared(TITLE, found, accepted).model_copy(update={"ram_kb": ram, "flash_kb": flash})


TOOL = Tool(TITLE, "tflite-micro", "tflite_micro", check)
