"""What can stop a pipeline from outside it, each with its remedy. A check mends nothing."""

import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from octavo.config.params import FILE
from octavo.core import git
from octavo.core.errors import OctavoError
from octavo.core.root import nearest_root
from octavo.models.schema import read_params
from octavo.pipeline.stages import plan
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.tiny.process import WorkerError, compiler
from octavo.targets import TARGETS

_ROOM = 2e9


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    topic: str
    text: str
    remedy: str = ""


def examine() -> Iterator[Finding]:
    root = nearest_root()
    checks: dict[str, Callable[[], Iterator[Finding]]] = {"cpu": _cpu, "compiler": _compiler, "programs": _programs}
    if root:
        checks |= {"git": partial(_git, root), "dvc": partial(_dvc, root), "params": partial(_params, root)}
    else:
        checks["project"] = lambda: iter([Finding("note", "project", "there is none here", "octavo init")])
    checks |= {"disk": partial(_disk, root or Path.cwd()), "store": partial(_store, root)}
    for topic, check in checks.items():
        try:
            yield from check()
        except OctavoError as error:  # whose message has its remedy
            yield Finding("problem", topic, str(error))


def _cpu() -> Iterator[Finding]:
    machine = fingerprint()
    yield Finding("ok", "cpu", str(machine))
    for target in TARGETS.values():
        if machine.cpu_class in (target.cpu_classes or ()):
            yield Finding("note", "cpu", f"for files that run only on such CPUs, set quant.target={target.name}")
    if machine.cpu_class in ("x86", "arm"):
        remedy = "time the files on the CPU that will run them, or set gate.min_speedup=0"
        yield Finding("note", "cpu", "it lacks fast int8 instructions, so files may fail the speed gate", remedy)


def _compiler() -> Iterator[Finding]:
    """Compiles as tinygrad will."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            program = str(compiler(Path(folder)))
            command = [program, "-c", "-x", "c", "-", "-o", str(Path(folder, "probe.o"))]
            subprocess.run(command, input=b"int one(void) { return 1; }", capture_output=True, check=True, timeout=120)
        except (WorkerError, OSError, subprocess.SubprocessError) as error:
            cause = "it fails on a one-line program" if isinstance(error, subprocess.SubprocessError) else error
            remedy = "pip install --force-reinstall ziglang"
            yield Finding("problem", "compiler", f"tinygrad's C compiler doesn't work: {cause}", remedy)
        else:
            yield Finding("ok", "compiler", "tinygrad's C compiler works")


def _programs() -> Iterator[Finding]:
    if missing := [name for name in ("octavo", "dvc") if not shutil.which(name)]:
        text = f"{' and '.join(missing)} can't be found on the PATH, where DVC's stages look"
        yield Finding("problem", "programs", text, "activate the environment that Octavo is installed in")
    if find_spec("torch") is None:
        text = "PyTorch is not installed, which only PyTorch sources need"
        yield Finding("note", "programs", text, 'to use those, install Octavo\'s "torch" extra')


def _git(root: Path) -> Iterator[Finding]:
    found = list(_git_faults(root))
    yield from found or [Finding("ok", "git", f"on the branch {git.ask(root, 'branch', '--show-current')}")]


def _git_faults(root: Path) -> Iterator[Finding]:
    problem = partial(Finding, "problem", "git")
    if git.ask(root, "rev-parse", "--show-toplevel") is None:
        yield problem("the project is in no git repository, which DVC needs", "octavo init")
        return
    if not (git.ask(root, "config", "user.name") and git.ask(root, "config", "user.email")):
        remedy = 'git config user.name "NAME" && git config user.email ADDRESS'
        yield problem("git has no identity, and each DVC experiment is a commit", remedy)
    if not git.has_commit(root):
        yield problem("there is no commit for experiments to start from", "octavo init")
    elif not git.ask(root, "branch", "--show-current"):
        branches = git.ask(root, "for-each-ref", "--points-at", "HEAD", "--format=%(refname:short)", "refs/heads")
        switch = f"git switch {shlex.quote(branches.splitlines()[0]) if branches else '-c NEW_BRANCH'}"
        if git.ask(root, "rev-parse", "--verify", "--quiet", "refs/exps/exec/EXEC_BASELINE"):
            yield problem("HEAD is detached, as `dvc exp run` leaves it when it is killed (or while it runs)", switch)
        else:
            yield Finding("note", "git", "HEAD is detached, so commits made here are on no branch", switch)
    if rule := git.ask(root, "check-ignore", "dvc.lock") and git.ask(root, "check-ignore", "--verbose", "dvc.lock"):
        yield problem("git ignores dvc.lock, so DVC refuses to run", f"remove the rule at {rule.split()[0]}")


def _dvc(root: Path) -> Iterator[Finding]:
    top = git.dvc_root(root)
    if top is None:
        yield Finding("problem", "dvc", "the project has no .dvc folder", "octavo init")
        return
    broken = [lock for lock in (top / ".dvc/tmp/rwlock", top / ".dvc/tmp/exps/rwlock") if _is_broken(lock)]
    for lock in broken:
        text = "a killed run left DVC's rwlock empty or cut off, which blocks every run"
        yield Finding("problem", "dvc", text, f"rm {shlex.quote(str(lock))}")
    if not broken:
        yield Finding("ok", "dvc", f"the project is at {root}")
    if not str(top).isascii():
        text = "DVC 3.67 can't run --queue or --temp experiments under a path that isn't ASCII"
        yield Finding("note", "dvc", text, "use plain `dvc exp run`, or move the project")


def _is_broken(lock: Path) -> bool:
    try:
        json.loads(lock.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        return isinstance(error, ValueError)
    return False


def _params(root: Path) -> Iterator[Finding]:
    plan.check(params := read_params(root / FILE))
    if params.models:
        yield Finding("ok", "params", f"{FILE} is valid, with {', '.join(params.models)}")
    else:
        yield Finding("note", "params", f"{FILE} has no models", "octavo add NAME MODEL --data IMAGES")


def _disk(folder: Path) -> Iterator[Finding]:
    free = shutil.disk_usage(folder).free
    if free < _ROOM:
        remedy = "free some space; `dvc gc --workspace` drops the files of other experiments"
        yield Finding("note", "disk", f"only {free / 1e6:.0f} MB is free", remedy)


def _store(root: Path | None) -> Iterator[Finding]:
    from octavo.tracking.registry import lookup
    from octavo.tracking.store import local
    from octavo.tracking.store.client import open_store
    from octavo.tracking.store.location import locate

    location = locate(root=root)
    if location.file and not local.exists(location.file):
        yield Finding("ok", "store", f"the first `dvc repro` will make {location}")
        return
    with open_store(location) as store:
        champions = lookup.champions(store)
        lost = [f"{v.name}/{v.version}" for v in champions if not lookup.file_name(store, v)]
    yield Finding("ok", "store", f"{location} answers; champions: {len(champions)}")
    if lost:
        remedy = "dvc repro, which publishes it again"
        yield Finding("problem", "store", f"the file of {', '.join(lost)} is gone", remedy)
