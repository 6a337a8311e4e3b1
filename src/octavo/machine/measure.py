"""`octavo machine`: times the blocks, and finds the constants with which the cost model best predicts those times."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from scipy.optimize import nnls

from octavo import runtimes
from octavo.config.spec import Quant
from octavo.core.progress import hushed, track
from octavo.core.scratch import scratch_folder
from octavo.graph.exact.edit import Array
from octavo.machine.blocks import INPUT, Case, cases
from octavo.machine.forms import written_forms
from octavo.measure.int8_gain import int8_gain
from octavo.measure.timing import machine_lock
from octavo.runtimes.base import Feed, Runner
from octavo.runtimes.site import Site, open_site
from octavo.targets import native_target
from octavo.targets.cpus import Amounts, float_block
from octavo.targets.machine_file import MachineFile

log = logging.getLogger(__name__)

SECONDS = 25  # of timing, on a machine that is fast enough for FEWEST_ROUNDS in that time
FEWEST_ROUNDS, MOST_ROUNDS = 8, 60
PULL = 0.1  # towards the built-in constants, which settles those that the blocks can't tell apart


def measure_machine(host: str | None = None, blocks: Sequence[Case] | None = None) -> MachineFile:
    with open_site(runtimes.DEFAULT, host) as site, scratch_folder() as folder, ExitStack() as stack:
        log.info("Measuring %s. Keep it otherwise idle for about a minute.", site.machine)
        target = native_target(site.machine.cpu_class)
        assert target.cpu
        cpu, quant = replace(target.cpu, block=float_block(site.machine.cpu_class)), Quant(target=target.name)
        amounts, loaded = [], []
        for case in track(blocks or list(cases()), "Writing test networks"):
            feed = {INPUT: np.random.default_rng(0).standard_normal(case.shape, np.float32)}
            onnx.save(case.model(), source := folder / "block.onnx")
            with hushed():
                for counted, model in written_forms(source, feed, quant, cpu):
                    amounts.append(counted)
                    loaded.append((stack.enter_context(_load(site, model, folder, feed)), feed))
        constants, error = fit_constants(amounts, _nanoseconds(loaded), cpu.constants)
        return MachineFile(
            cpu=site.machine.cpu,
            cpu_class=site.machine.cpu_class,
            runtime=f"{runtimes.DEFAULT} {site.version}",
            int8_gain=round(int8_gain(site), 2),
            typical_error=round(error, 3),
            block=cpu.block,
            nanoseconds=constants,
        )


def _load(site: Site, model: onnx.ModelProto, folder: Path, feed: Feed) -> Runner:
    onnx.save(model, path := folder / "written.onnx")
    runner = site.load(path, None, 1)
    runner.compile(feed)  # a host reads the file only now
    return runner


def _nanoseconds(loaded: Sequence[tuple[Runner, Feed]]) -> Array:
    """Near the best of many interleaved rounds, since noise only ever adds. A first run refills the caches."""

    def one_round() -> list[float]:
        return [runner.time(feed, 2)[1].total_ms for runner, feed in loaded]

    with machine_lock():
        rounds = int(np.clip(SECONDS * 1e3 / (2 * sum(one_round())), FEWEST_ROUNDS, MOST_ROUNDS))
        return np.asarray(1e6 * np.percentile([one_round() for _ in track(range(rounds), "Timing")], 10, axis=0))


def fit_constants(amounts: Sequence[Amounts], times: Array, built_in: Amounts) -> tuple[Amounts, float]:
    """Non-negative least squares on the relative errors. Also gives the median of those errors."""
    shares = np.array([[each.get(key, 0) * now for key, now in built_in.items()] for each in amounts]) / times[:, None]
    slower = 1 / np.median(shares.sum(axis=1))  # this machine as a whole, which is what the pull is towards
    pull = PULL * np.eye(len(built_in))
    factors, _ = nnls(np.vstack([slower * shares, pull]), np.r_[np.ones(len(shares)), pull.diagonal()])
    constants = {key: float(f"{slower * now * f:.4g}") for (key, now), f in zip(built_in.items(), factors, strict=True)}
    return constants, float(np.median(abs(slower * shares @ factors - 1)))
