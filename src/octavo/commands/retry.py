"""`octavo quantize` again, as a line to paste."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from octavo.commands.opening import is_path
from octavo.gate.retry import Retry, shell_line, without_secrets


@dataclass
class QuantizeAgain(Retry):
    """Where a model, data or a metric was a Python object, the line is Python too."""

    model: Any
    data: Any
    out: Path
    eval_data: Any
    overrides: Sequence[str]
    report: Path | None
    name: str | None  # to register it under
    host: str | None
    has_metric: bool

    def line(self, overrides: Sequence[str], host: str | None = None) -> str:
        keys = {_key(text) for text in overrides}
        settings = [*(text for text in self.overrides if _key(text) not in keys), *overrides]
        host = host or self.host
        options = {"eval_data": self.eval_data, "report": self.report, "register": self.name, "host": host}
        options = {key: value for key, value in options.items() if value is not None}
        if not self.has_metric and all(x is None or is_path(x) for x in (self.model, self.data, self.eval_data)):
            words = ["octavo", "quantize", self.model, *(["--data", self.data] if self.data else []), "-o", self.out]
            words += [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
            return shell_line([*words, *_set(settings)])
        given = [_python(self.model, "model"), _python(self.data, "data"), _python(self.out, "out")]
        given += [f"{key}={_python(value, key)}" for key, value in options.items()]
        given += ["metric=metric"] * self.has_metric
        return f"octavo.quantize({', '.join(given)}, overrides={[without_secrets(text) for text in settings]})"

    def inspection(self) -> str:
        own = [text for text in self.overrides if not _key(text).startswith(("quant.", "gate."))]
        return shell_line(["octavo", "inspect", self.model if is_path(self.model) else self.out, *_set(own)])


def _set(overrides: Sequence[str]) -> list[str]:
    return [word for text in overrides for word in ("-S", text)]


def _key(override: str) -> str:
    return override.partition("=")[0].strip().lstrip("+~")


def _python(value: Any, name: str) -> str:
    return "None" if value is None else repr(without_secrets(value)) if is_path(value) else name
