"""LiteRT itself, which says what its XNNPACK delegate doesn't take."""

from collections import Counter

from octavo.measure.makers.base import Subject, Tool, ToolCheck, listed
from octavo.runtimes.litert.runner import Program


def check(subject: Subject) -> ToolCheck:
    left = dict(Counter(Program(subject.path.read_bytes(), subject.path.name, threads=1).off_xnnpack()))
    sentence = f"These operators are not on XNNPACK: {listed(left)}." if left else "Every operator is on XNNPACK."
    return ToolCheck(status="pass", sentence=sentence, off_device=left)


TOOL = Tool("LiteRT", "ai-edge-litert", "ai_edge_litert", check)
