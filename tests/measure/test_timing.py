import subprocess
import sys
from pathlib import Path

import pytest

from octavo import runtimes
from octavo.measure.timing import interleave, machine_lock, plan_rounds
from octavo.runtimes.base import Lap, Runner
from octavo.runtimes.feeds import random_feed
from tests.runtimes.builders import dense


class Scripted(Runner):
    """Reports times from a shared, made-up clock, so that no test waits on a real one."""

    runtime, device, threads, inputs, outputs = "scripted", "CPU", 1, (), ()

    def __init__(self, name, ms, calls, slowdown=lambda call: 1):
        self.path, self.ms, self.calls, self.slowdown = Path(name), ms, calls, slowdown

    def time(self, feed, runs):
        laps = []
        for _ in range(runs):
            laps.append(Lap(self.ms * self.slowdown(len(self.calls))))
            self.calls.append(self.path.name)
        return laps

    def run(self, feed):
        raise NotImplementedError

    def close(self):
        pass


def test_models_take_turns_in_an_order_that_alternates_after_three_warm_ups():
    calls = []
    timings = interleave([Scripted("a", 4, calls), Scripted("b", 2, calls)], [{}, {}], runs=3)
    assert "".join(calls) == "aaabbb" + "ab" + "ba" + "ab"
    assert [(t.runs, t.p50_ms, t.throughput, t.rounds_ms) for t in timings] == [
        (3, 4, 250, (4, 4, 4)),
        (3, 2, 500, (2, 2, 2)),
    ]


def test_a_busy_spell_and_stray_pauses_leave_the_paired_rounds_alone():
    def noisy(call):
        return (3 if call > 500 else 1) * (40 if call % 7 == 0 else 1)

    calls = []
    slow, fast = interleave([Scripted("a", 4, calls, noisy), Scripted("b", 2, calls, noisy)], [{}, {}])
    ratios = [a / b for a, b in zip(slow.rounds_ms, fast.rounds_ms, strict=True)]
    assert len(ratios) == 20
    assert ratios.count(2) >= 19
    assert slow.p99_ms > 10 * slow.p50_ms


@pytest.mark.parametrize(
    ("runs", "run_ms", "rounds", "total"), [(7, 1, 7, 7), (45, 1, 20, 45), (None, 900, 20, 20), (None, 10, 20, 100)]
)
def test_the_runs_asked_for_are_shared_among_the_rounds(runs, run_ms, rounds, total):
    plan = plan_rounds(runs, run_ms)
    assert (len(plan), sum(plan)) == (rounds, total)


def test_throughput_counts_the_batch(tmp_path):
    with runtimes.load(dense(tmp_path / "m.onnx")) as runner:
        (timing,) = interleave([runner], [random_feed(runner.inputs, batch=16)], runs=2)
    assert timing.batch == 16
    assert timing.throughput == pytest.approx(16_000 / timing.mean_ms)


def test_another_process_waits_for_the_lock_even_with_its_own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout, format='%(message)s')\n"
        "from octavo.measure.timing import machine_lock\n"
        "with machine_lock(): print('timing')"
    )
    with machine_lock():
        other = subprocess.Popen([sys.executable, "-u", "-c", script], stdout=subprocess.PIPE, text=True)
        assert other.stdout.readline().startswith("Waiting")
    assert other.communicate()[0] == "timing\n"
