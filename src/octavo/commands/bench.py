"""`octavo bench`: any models, on random inputs, timed together."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from octavo import runtimes, targets
from octavo.commands.destination import JIT, check_destination
from octavo.core.caller import callers_state_kept
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.graph import load
from octavo.graph.flops import flops as count_flops
from octavo.measure.timing import Timing, Untimed, interleave
from octavo.models.resolve import resolve
from octavo.runtimes.base import CannotRun, Feed, RefusedInput, Runner, Runtime
from octavo.runtimes.feeds import Shapes, describe, image_shapes, random_feed
from octavo.runtimes.remote.host import Host
from octavo.sources.urls import redact

log = logging.getLogger(__name__)


@callers_state_kept()
def bench(
    models: str | Path | Sequence[str | Path],
    *,
    runtime: str | Sequence[str] | None = None,
    device: str | None = None,
    threads: int = 1,
    batch: int | None = None,
    shapes: Shapes | None = None,
    runs: int | None = None,
    target_ms: float | None = None,
    beam: int = 0,
    save_jit: str | Path | None = None,
    overrides: Sequence[str] = (),
    host: str | None = None,
) -> list[Timing | Untimed]:
    """Times models on random inputs, interleaved. A runtime that can't run one gives an `Untimed` with the reason."""
    models = [models] if isinstance(models, str | Path) else models
    chosen = _choose_runtimes(runtime, needs_jit=bool(beam or save_jit), on_host=host is not None)
    _check(models, save_jit, threads=threads, batch=batch, runs=runs, target_ms=target_ms)
    found = [(redact(str(model)), resolve(model, overrides, images=False, own_data=True)) for model in models]
    if save_jit:
        check_destination(Path(save_jit), JIT, [*models, *found[0][1].files])
    rows: dict[int, Timing | Untimed] = {}
    ready: dict[int, tuple[Runner, Feed]] = {}
    # Unless the user chose, a file that isn't ONNX takes the ONNX models along to its runtime, so that they compare.
    usual = [targets.for_file(resolved.path).runtime for _, resolved in found]
    chosen = chosen or [runtimes.installed(next((name for name in usual if name != runtimes.DEFAULT), usual[0]))]
    cases = [(label, resolved, each) for label, resolved in found for each in chosen]
    with ExitStack() as stack:
        hosts = {each.name: stack.enter_context(Host(host, each.name)) for each in chosen if host is not None}
        runners: dict[int, Runner] = {}
        for index, (label, resolved, each) in enumerate(cases):
            here = partial(runtimes.load, runtime=each.name, beam=beam if each.has_jit else 0, for_timing=True)
            load_on = hosts[each.name].load if hosts else here
            try:
                runners[index] = stack.enter_context(load_on(resolved.path, device=device, threads=threads))
            except CannotRun as error:
                rows[index] = Untimed(model=label, runtime=each.name, error=str(error))
        inputs = {port.name for runner in runners.values() for port in runner.inputs}
        feeds = []
        for index, runner in runners.items():
            label, resolved, each = cases[index]
            # A shape for another model's input is skipped here; one that fits no model is refused.
            own = {port.name for port in runner.inputs}
            given = {name: shape for name, shape in (shapes or {}).items() if name in own or name not in inputs}
            sized = image_shapes(runner.inputs, batch or 1, resolved.spec.preprocess.size)
            own_example = None if given or batch else resolved.example  # some models take no random values
            feeds.append(own_example or random_feed(runner.inputs, batch, {**sized, **given}))
            if each is chosen[0]:
                log.info("%s: %s", label, ", ".join(f"{k} {v.dtype} {describe(v.shape)}" for k, v in feeds[-1].items()))
        for (index, runner), feed in zip(runners.items(), feeds, strict=True):
            try:
                _prepare(runner, feed, save_jit)
                ready[index] = runner, feed
            except CannotRun as error:
                rows[index] = Untimed(model=cases[index][0], runtime=runner.runtime, error=_explain(error, runner))
        if not ready:
            raise CannotRun(" ".join(dict.fromkeys(row.error for row in rows.values() if isinstance(row, Untimed))))
        timings = interleave([runner for runner, _ in ready.values()], [feed for _, feed in ready.values()], runs)
    for (index, (runner, feed)), timing in zip(ready.items(), timings, strict=True):
        rows[index] = _complete(timing, cases[index][0], runner.path, feed, target_ms)
    return [rows[index] for index in sorted(rows)]


def _choose_runtimes(runtime: str | Sequence[str] | None, needs_jit: bool, on_host: bool) -> list[Runtime]:
    typed = [runtime] if isinstance(runtime, str) else runtime or []
    names = [name.strip().lower() for entry in typed for name in entry.split(",")]
    chosen = [runtimes.installed(name) for name in dict.fromkeys(names) if name != "all"]
    if "all" in names:
        every = map(runtimes.runtime_named, runtimes.RUNTIMES)
        chosen = [each for each in every if each.is_installed() and (each.runs_on_hosts or not on_host)]
    if needs_jit and not any(each.has_jit for each in chosen):
        jit = next(each for each in map(runtimes.runtime_named, runtimes.RUNTIMES) if each.has_jit)
        if chosen:
            raise OctavoError(
                f"--beam and --save-jit belong to {jit.title}. Add --runtime {jit.name}, or leave them out."
            )
        return [jit]
    return chosen


def _check(models: Sequence[str | Path], save_jit: str | Path | None, **numbers: float | None) -> None:
    if not models:
        raise OctavoError("expected at least one model, received none.")
    if save_jit and len(models) > 1:
        raise OctavoError(f"--save-jit writes one file: expected one model, received {len(models)}.")
    if save_jit and Path(save_jit).suffix.lower() in (".onnx", ".yaml", ".yml"):
        raise OctavoError(f'--save-jit: expected a file to write, such as model.pkl, received "{save_jit}".')
    for name, number in numbers.items():
        if number is not None and not 0 < number < float("inf"):
            raise OctavoError(f"--{name.replace('_', '-')}: expected a number above 0, received {number}.")


def _prepare(runner: Runner, feed: Feed, save_jit: str | Path | None) -> None:
    program = runner.compile(feed)
    if program is None:
        runner.time(feed, 1)
    elif save_jit:
        with atomic(Path(save_jit)) as draft:
            shutil.copyfile(program.file, draft)
        log.info("Wrote the compiled JIT to %s. It is a pickle for this CPU and this release of tinygrad.", save_jit)


def _explain(error: CannotRun, runner: Runner) -> str:
    free = [port for port in runner.inputs if not all(isinstance(size, int) for size in port.shape[1:])]
    if not free or not isinstance(error, RefusedInput):
        return str(error)
    example = ",".join(str(size) if isinstance(size, int) else "N" for size in free[0].shape)
    return f"{error} Free sizes are 1 unless given: try --shape {free[0].name}={example} with a number for each N."


def _complete(timing: Timing, label: str, path: Path, feed: Feed, target_ms: float | None) -> Timing:
    update: dict[str, object] = {"model": label}
    if target_ms and targets.for_file(path).is_onnx:
        flops = count_flops(load.load(path), dict(feed)) if timing.flops is None else timing.flops
        update |= {"flops": flops, "gflops": flops / timing.p50_ms / 1e6, "gflops_needed": flops / target_ms / 1e6}
    return timing.model_copy(update=update)
