"""Has the makers' own tools check a file, one module a tool. A target names its tools in `checked_by`."""

from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from octavo.measure.makers import htp, litert, micro, vela
from octavo.measure.makers.base import DOUBTFUL_DB, Subject, Tool, ToolCheck
from octavo.runtimes.base import Feed
from octavo.targets import Target

FEW_IMAGES = 4  # that a tool runs the file on; some take a second for each
MOST_IMAGES = 32  # where those few leave a doubt
TOOLS: dict[str, Tool] = {"xnnpack": litert.TOOL, "tflite-micro": micro.TOOL, "vela": vela.TOOL, "htp": htp.TOOL}


def check_file(
    path: Path, target: Target, reference: Path, feeds: Iterable[tuple[Feed, Feed]]
) -> tuple[ToolCheck, ...]:
    """A few probabilities can differ much by chance, so a tool whose answers look worse runs more images.

    `feeds` has each image as the float model takes it, and as the file does.
    """
    waiting, taken, checks = iter(feeds), list[tuple[Feed, Feed]](), []
    for name in target.checked_by:
        for count in FEW_IMAGES, MOST_IMAGES:
            taken += islice(waiting, max(count - len(taken), 0))
            in_float, own = zip(*taken[:count], strict=True)
            found = _checked(name, TOOLS[name], Subject(path, target, reference, in_float, own))
            if not found.loses(DOUBTFUL_DB):
                break
        checks.append(found)
    return tuple(checks)


def _checked(name: str, tool: Tool, subject: Subject) -> ToolCheck:
    if find_spec(tool.module) is None:
        sentence = f"The file is unchecked by {tool.title}, which is missing: run `pip install {tool.package}`."
        return ToolCheck(tool=name, title=tool.title, status="undecided", sentence=sentence)
    return tool.check(subject).model_copy(update={"tool": name, "title": tool.title})
