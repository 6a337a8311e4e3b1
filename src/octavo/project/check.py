"""`octavo check`: the project's last results, if they are those of its present parameters, data and code."""

from dataclasses import dataclass
from pathlib import Path

from octavo.core.errors import OctavoError
from octavo.core.root import find_root
from octavo.measure.result import Result
from octavo.pipeline import dag
from octavo.pipeline.stages import plan
from octavo.pipeline.workspace import RESULT, Workspace

AGAIN = 'Run "dvc repro" or "dvc exp run", and check again.'
ALWAYS_CHANGED = ("plan", "publish")


@dataclass(frozen=True)
class Checked:
    """`skipped` gives, for each default model whose source was out of reach, the cause and the remedy."""

    root: Path
    results: list[Result]
    skipped: dict[str, str]

    def blocks(self, strict: bool) -> bool:
        """A model that was skipped or not verified always blocks, so that a host that is down turns nothing green."""
        allowed = ("pass",) if strict else ("pass", "undecided")
        return bool(self.skipped) or any(result.verdict.status not in allowed for result in self.results)


def check() -> Checked:
    root = find_root()
    workspace = Workspace(root, root)
    planned, configs = plan.make(workspace)
    paths = {name: workspace.result(name) / RESULT for name in planned.models}
    if not paths:
        raise OctavoError(
            " ".join(["there are no results to check, since no model could run.", *planned.skipped.values()])
        )
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        raise OctavoError(f"there is no result for {', '.join(missing)}. {AGAIN}")
    for path, config in configs.items():
        if not path.is_file() or path.read_text(encoding="utf-8") != config.text():
            stage = path.stem if path == workspace.model_list else f"{path.stem}@{path.parent.name}"
            raise OctavoError(
                f"the results are stale: the parameters, data, code or machine of {stage} have changed. {AGAIN}"
            )
    if stale := _stale_stages(root):
        raise OctavoError(f"the results are stale: DVC would run {', '.join(stale)} again. {AGAIN}")
    return Checked(root, [Result.load(path) for path in paths.values()], planned.skipped)


def _stale_stages(root: Path) -> list[str]:
    """The stages that DVC would run again, other than for a file that is only missing from its cache."""
    from dvc.repo import Repo

    with Repo(str(root)) as repository:
        changes = repository.status()
    ours = {name: found for name, found in changes.items() if name.partition("@")[0] in dag.stages()}
    return [name for name, found in ours.items() if name not in ALWAYS_CHANGED and any(map(_matters, found))]


def _matters(change: str | dict[str, dict[str, str]]) -> bool:
    return isinstance(change, str) or any(set(files.values()) != {"not in cache"} for files in change.values())
