"""Has the makers' own tools check a file, one module a tool. A target names its tools in `checked_by`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from octavo.measure.makers import htp, litert, micro, vela
from octavo.measure.makers.base import Subject, Tool, ToolCheck
from octavo.runtimes.base import Feed
from octavo.targets import Target

IMAGES = 4  # that a tool runs the file on; some take a second for each
TOOLS: dict[str, Tool] = {"xnnpack": litert.TOOL, "tflite-micro": micro.TOOL, "vela": vela.TOOL, "htp": htp.TOOL}


def check_file(path: Path, target: Target, reference: Path, feeds: Sequence[Feed]) -> tuple[ToolCheck, ...]:
    subject = Subject(path, target, reference, feeds)
    return tuple(_checked(name, TOOLS[name], subject) for name in target.checked_by)


def _checked(name: str, tool: Tool, subject: Subject) -> ToolCheck:
    if find_spec(tool.module) is None:
        line = f"pip install {tool.package}"
        sentence = f"The file is unchecked by {tool.title}, which is not installed. Install it with: {line}"
        return ToolCheck(tool=name, title=tool.title, status="undecided", sentence=sentence)
    return tool.check(subject).model_copy(update={"tool": name, "title": tool.title})
