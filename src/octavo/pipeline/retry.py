"""An experiment with one model's keys changed, as a line to paste."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from octavo.gate.retry import Retry, shell_line
from octavo.pipeline.workspace import Workspace


@dataclass
class NextExperiment(Retry):
    model: str
    host: str | None

    def line(self, overrides: Sequence[str], host: str | None = None) -> str:
        # With two pluses, DVC sets a key whether params.yaml has it or not.
        settings = [f"++models.{self.model}.{text}" for text in overrides] + [f"++benchmark.host={host}"] * bool(host)
        return shell_line(["dvc", "exp", "run", *(word for text in settings for word in ("-S", text))])

    def inspection(self) -> str:
        return shell_line(["octavo", "inspect", Workspace(Path(), Path()).model(self.model, "export").as_posix()])
