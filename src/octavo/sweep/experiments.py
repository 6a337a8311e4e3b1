"""A sweep as queued DVC experiments. DVC's run cache gives each one the stages that an earlier one has run."""

import logging
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dvc.api import DVCFileSystem

from octavo.core import files, git
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.jobs.publish import publish
from octavo.measure.result import Result
from octavo.pipeline.planned import PlannedModels
from octavo.pipeline.workspace import RESULT, Workspace
from octavo.quantizer.model_file import ModelFile
from octavo.sources.urls import scrub
from octavo.sweep.grid import Combination, overrides
from octavo.sweep.pareto import Trial
from octavo.targets import target_of

log = logging.getLogger(__name__)

STDERR = 2


def run(root: Path, combinations: Sequence[Combination], jobs: int = 1) -> list[Trial]:
    """The trials of the experiments that ended well. One that fails is named, and the rest go on."""
    if not git.has_commit(root):
        raise OctavoError('DVC\'s experiments need a first commit. Run "octavo init" here, or commit the project.')
    taken = re.findall(r"sweep(\d+)-\d+", " ".join(_experiments(root)) + _dvc(root, "queue", "status"))
    number = max(map(int, taken), default=0) + 1
    named = {f"sweep{number}-{index}": combination for index, combination in enumerate(combinations, 1)}
    with _cache_in_reach(root) as settings:
        _run_queued(root, named, jobs, settings)

    commits, trials = _experiments(root), []
    for name, combination in named.items():
        if name in commits:
            trials += _trials(root, name, commits[name], combination)
        else:
            log.warning("%s (%s) failed, for the cause given above.", name, " ".join(combination.shown))
    return trials


def _run_queued(root: Path, named: Mapping[str, Combination], jobs: int, settings: Mapping[str, str]) -> None:
    try:
        for name, combination in named.items():
            changes = (part for setting in overrides(combination.settings) for part in ("-S", setting))
            _dvc(root, "exp", "run", "--name", name, *changes, "--queue")
            log.info("Queued %s: %s", name, " ".join(combination.shown))
        _dvc(root, "exp", "run", "--run-all", "--jobs", str(jobs), follow=True, settings=settings)
    except KeyboardInterrupt:
        # The queue's workers are in the background, where Ctrl-C doesn't reach them.
        _dvc(root, "queue", "stop", "--kill")
        log.info('What is still queued runs with the next sweep; "dvc queue remove --queued" drops it.')
        raise


@contextmanager
def _cache_in_reach(root: Path) -> Iterator[dict[str, str]]:
    """DVC writes its cache's path into a queued experiment as ASCII, and hangs on an accent. So it is given a link."""
    if str(root).isascii():
        yield {}
        return
    with scratch_folder() as folder:
        (cache := (git.dvc_root(root) or root) / ".dvc" / "cache").mkdir(parents=True, exist_ok=True)
        (folder / "cache").symlink_to(cache, target_is_directory=True)
        files.write(folder / "config", "[cache]\ndir = cache\n")
        settings = {"DVC_SYSTEM_CONFIG_DIR": str(folder)}  # which any `cache.dir` of the user's overrides
        if not (used := _dvc(root, "cache", "dir", settings=settings).strip()).isascii():
            raise OctavoError(
                f"DVC's queue can't use the cache {used}. Choose a path without accents: dvc cache dir PATH"
            )
        yield settings
        _dvc(root, "queue", "stop")  # an idle worker would outlive the link


def _experiments(root: Path) -> dict[str, str]:
    """Each finished experiment's commit. DVC keeps them as git references."""
    listed = git.ask(root, "for-each-ref", "--format=%(refname:lstrip=-1) %(objectname)", "refs/exps/*/*/*") or ""
    return dict(line.split() for line in listed.splitlines())


def _trials(root: Path, experiment: str, commit: str, combination: Combination) -> list[Trial]:
    stored, inside, trials = DVCFileSystem(str(root), rev=commit), Workspace(Path(), root), []
    prefix = "/" + root.relative_to(git.dvc_root(root) or root).as_posix().removeprefix(".")
    with TemporaryDirectory() as scratch:

        def bring(path: Path) -> Path:
            stored.get_file(f"{prefix}/{path.as_posix()}".replace("//", "/"), str(Path(scratch) / path.name))
            return Path(scratch) / path.name

        for name in PlannedModels.load(bring(inside.model_list)).models:
            result = Result.load(bring(inside.result(name) / RESULT))
            file = bring(inside.model(name, "quantize").with_suffix(target_of(result.spec.quant).suffix))
            # The experiment has published this already, so the repeat only gives the version's number.
            version = publish(result, ModelFile(file), name, root=root).version
            trials.append(Trial(combination.shown, result, version, experiment))
    return trials


def _dvc(root: Path, *arguments: str, follow: bool = False, settings: Mapping[str, str] | None = None) -> str:
    # The stages call `octavo`, which must be found even where the virtual environment isn't activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    done = subprocess.run(
        [sys.executable, "-m", "dvc", *arguments],
        cwd=root,
        env={**os.environ, **(settings or {}), "PATH": path},
        stdout=STDERR if follow else subprocess.PIPE,
        stderr=None if follow else subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = scrub(done.stdout or "see above.").strip()
        raise OctavoError(f'"dvc {" ".join(arguments[:3])}" failed: {said}\n"octavo doctor" may name the remedy.')
    return done.stdout or ""
