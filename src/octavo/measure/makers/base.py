"""What a maker's tool is given, and what it reports."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo import runtimes
from octavo.config.spec import Frozen
from octavo.measure.status import CheckStatus
from octavo.runtimes.base import Feed
from octavo.targets import Target

Results = Sequence[Sequence[NDArray[Any]]]  # for each feed, the model's outputs

TIME_LIMIT_S = 900
# A kernel that rounds ties another way gives other noise of the same size. On a few images, that size varies too.
DOUBTFUL_DB, MOST_LOST_DB = 3, 6
EXACT_ENOUGH_DB = 40


class ToolCheck(Frozen):
    """The check is undecided where the tool is missing. `off_device` counts the operators that fall to slower kernels.

    `decibels` says how close the tool's answers are to float's, and `simulated_decibels` those that Octavo scored.
    """

    tool: str = ""
    title: str = ""
    status: CheckStatus
    sentence: str
    ram_kb: float | None = None
    flash_kb: float | None = None
    off_device: dict[str, int] | None = None
    decibels: float | None = None
    simulated_decibels: float | None = None

    def loses(self, decibels: float) -> bool:
        """Whether the tool's answers are more than so much further from float than the scored ones."""
        own, simulated = self.decibels, self.simulated_decibels
        return own is not None and simulated is not None and own < min(simulated - decibels, EXACT_ENOUGH_DB)


@dataclass(frozen=True)
class Subject:
    """A quantized file, its float model, and a few real inputs."""

    path: Path
    target: Target
    reference: Path
    reference_feeds: Sequence[Feed]
    feeds: Sequence[Feed]  # the same images for the file, which may take pixels instead

    def compared(self, title: str, found: Results, accepted: str) -> ToolCheck:
        """Holds a tool's answers to those that the file was scored with. `accepted` opens the sentence if they hold."""
        with runtimes.load(self.reference, threads=1) as runner:
            expected = [runner.run(feed) for feed in self.reference_feeds]
        with runtimes.load(self.path, self.target.runtime, threads=1, target=self.target) as runner:
            simulated = _decibels(expected, [runner.run(feed) for feed in self.feeds])
        own = _decibels(expected, found)
        figures = f"On {len(self.feeds)} images it is {own:.1f} dB from float there, and {simulated:.1f} dB as scored."
        check = ToolCheck(status="pass", sentence=f"{accepted} {figures}", decibels=own, simulated_decibels=simulated)
        failure = {"status": "fail", "sentence": f"{title} gives other answers than those that were scored. {figures}"}
        return check.model_copy(update=failure) if check.loses(MOST_LOST_DB) else check


@dataclass(frozen=True)
class Tool:
    title: str
    package: str  # as pip names it
    module: str
    check: Callable[[Subject], ToolCheck]


def run_python(*words: str | Path) -> subprocess.CompletedProcess[str]:
    """In a process of its own, since these tools print much, and may abort on a file that they don't like."""
    command = [sys.executable, "-P", *map(str, words)]
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT_S)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"it took over {TIME_LIMIT_S} seconds")


def refusal(title: str, done: subprocess.CompletedProcess[str]) -> ToolCheck:
    """With the last things that the tool said, less ONNX Runtime's colours, times and places in its source."""
    text = re.sub(r"\x1b\[[\d;]*m|[\d:. -]+\[E:onnxruntime[^]]*]", "", done.stderr.strip() or done.stdout)
    lines = list(dict.fromkeys(line.strip() for line in text.splitlines()))[-3:]
    said = " ".join(lines)[:500].rstrip(". ") or f"status {done.returncode}"
    return ToolCheck(status="fail", sentence=f"{title} refuses the file: {said}.")


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _decibels(expected: Results, found: Results) -> float:
    """The mean of each float output's noise over its signal, so that a large output can't hide a small one."""
    errors = []
    for wanted, got in zip(zip(*expected, strict=True), zip(*found, strict=True), strict=True):
        if all(
            isinstance(a, np.ndarray) and a.dtype.kind == "f" and a.shape == b.shape
            for a, b in zip(wanted, got, strict=True)
        ):
            a, b = (
                np.nan_to_num(np.concatenate([x.ravel() for x in side]), posinf=0, neginf=0).astype(float)
                for side in (wanted, got)
            )
            errors += [np.sum((a - b) ** 2) / np.sum(a**2)] if a.any() else []
    return float(-10 * np.log10(max(np.mean(errors or [0]), 1e-15)))
