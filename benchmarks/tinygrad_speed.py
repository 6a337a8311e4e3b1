"""Times Octavo's tinygrad runner beside plain OnnxRunner under TinyJit, and prints the table of docs/runtimes.md.

    python benchmarks/tinygrad_speed.py --pair STOCK.onnx OCTAVO.onnx [--pair ...] [--batch N] [--beam N]

Each pair is one model, quantized with `-S quant.engine=onnxruntime` and by default. Every cache starts empty.
Everything runs on one thread, so the times are CPU times, which a busy machine disturbs less than the clock.
"""

import argparse
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from octavo import runtimes
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.tiny.process import compiler

COLUMNS = (
    "model",
    "plain, stock file",
    "Octavo, stock file",
    "Octavo, its own file",
    "gain",
    "ONNX Runtime",
    "warm-up: plain",
    "Octavo",
    "cached",
)


class Plain(runtimes.Runner):
    """What people's scripts do. It runs in this process, with tinygrad's defaults."""

    runtime, device, threads = "tinygrad", "CPU", 1

    def __init__(self, path):
        from tinygrad import TinyJit
        from tinygrad.nn.onnx import OnnxRunner

        self.path, model = path, OnnxRunner(path)
        self.jit = TinyJit(lambda **inputs: [output.realize() for output in model(inputs).values()])

    def run(self, feed):
        from tinygrad import Tensor

        outputs = self.jit(**{name: Tensor(value).realize() for name, value in feed.items()})
        return [np.array(output.numpy()) for output in outputs]

    def close(self):
        del self.jit


def cpu_seconds(work):
    """The CPU time that `work` takes, in this process and those under it."""

    def spent():
        me = psutil.Process()
        return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children()))

    before = spent()
    work()
    return spent() - before


def run_ms(runners, feed):
    """Each runner's least mean over three interleaved rounds of about a second."""
    counts = [max(1, round(1e3 / min(lap.total_ms for lap in runner.time(feed, 2)))) for runner in runners]
    rounds = [
        [cpu_seconds(partial(runner.time, feed, count)) / count for runner, count in zip(runners, counts, strict=True)]
        for _ in range(3)
    ]
    return 1e3 * np.min(rounds, axis=0)


def row(stock, own, batch, beam):
    with ExitStack() as stack:
        reference = stack.enter_context(runtimes.load(own, threads=1))
        feed = random_feed(reference.inputs, batch)
        plain = stack.enter_context(Plain(stock))
        plain_warmup = cpu_seconds(partial(plain.time, feed, 2))  # the first call compiles, and the second captures
        ours = [stack.enter_context(runtimes.load(path, "tinygrad", beam=beam)) for path in (stock, own)]
        cold = cpu_seconds(partial(ours[1].compile, feed))  # first, or it would find the kernels that the files share
        with runtimes.load(own, "tinygrad", beam=beam) as again:
            cached = cpu_seconds(partial(again.compile, feed))
        times = run_ms([plain, *ours, reference], feed) / batch
    latencies = [f"{ms:.{0 if ms >= 10 else 1}f} ms" for ms in times]
    warmups = [f"{seconds:.0f} s" for seconds in (plain_warmup, cold, cached)]
    return own.stem, *latencies[:3], f"{times[0] / times[2]:.1f}×", latencies[3], *warmups


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pair", nargs=2, type=Path, action="append", required=True, metavar=("STOCK", "OCTAVO"))
    parser.add_argument("--batch", type=int, default=1, help="times are for one image of the batch")
    parser.add_argument("--beam", type=int, default=0, help="for Octavo's runner alone")
    arguments = parser.parse_args()
    with TemporaryDirectory() as cache:
        os.environ.update(OCTAVO_CACHE=cache, CACHEDB=f"{cache}/plain.db", CC=str(compiler(Path(cache))), DEV="CPU")
        os.environ["PARALLEL"] = "0"  # both compile on one core
        print(f"{fingerprint()}, batch {arguments.batch}\n")
        print("|", " | ".join(COLUMNS), "|")
        print("|---" * len(COLUMNS) + "|")
        for stock, own in arguments.pair:
            print("|", " | ".join(row(stock, own, arguments.batch, arguments.beam)), "|", flush=True)


if __name__ == "__main__":
    main()
