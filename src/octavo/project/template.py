"""A new project's files. They are made from Octavo's own, which the wheel carries, so the two can't drift apart."""

import re

from octavo.core.shipped import shipped

# In a repository with a history, only our files' line ends are ours to settle.
_ATTRIBUTES = "# Line ends change hashes.\n" + "".join(
    f"/{name} text eol=lf\n" for name in ("dvc.yaml", "dvc.lock", "params.yaml", "metrics.json")
)


def params() -> str:
    """Without the examples, with one runtime, and with the default recipe in place of the examples' baseline."""
    text = re.sub(r"(?m)^(data|models):\n(?: .*\n)+", r"\1: {}\n", shipped("params.yaml"))
    text = re.sub(r"(?m)^runtimes: .*$", "runtimes: [onnxruntime]", text)
    return text.replace("per_channel=true", "per_channel=false").replace("per_channel: false", "per_channel: true")


def rules(new_repository: bool) -> dict[str, str]:
    """The files of one rule a line, which a folder may have already."""
    found = {name: shipped(name) for name in (".gitignore", ".dvcignore", ".gitattributes")}
    if not new_repository:
        # The rules for what the pipeline writes start at the first comment. Those before it are for Python projects.
        found[".gitignore"] = found[".gitignore"][found[".gitignore"].index("#") :]
        found[".gitattributes"] = _ATTRIBUTES
    return found
