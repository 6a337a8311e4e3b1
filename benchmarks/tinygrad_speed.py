"""Times float and int8 on Octavo's tinygrad runner, beside ONNX Runtime, and prints the table of docs/benchmarks.md.

    python benchmarks/tinygrad_speed.py --pair FLOAT.onnx INT8.onnx [--pair ...] [--plain] [--batch N] [--beam N]
        [--threads N]

With OCTAVO_TINYGRAD_WITHOUT=avx512f,avxvnni, both files are compiled for AVX2 alone. Every cache starts empty.
Everything runs on one thread, so the times are CPU times, which a busy machine disturbs less than the clock.
Only the column of --threads is by the clock, and needs that many idle cores.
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
from octavo.measure.timing import interleave
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.machine import fingerprint
from octavo.runtimes.tiny.process import compiler

COLUMNS = ("model", "float", "int8", "gain", "int8 on ONNX Runtime", "int8 warm-up", "cached")
PLAIN_COLUMNS = ("plain float", "its warm-up")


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


def row(original, quantized, arguments):
    with ExitStack() as stack:
        reference = stack.enter_context(runtimes.load(quantized, threads=1, for_timing=True))
        feed = random_feed(reference.inputs, arguments.batch)
        load = partial(runtimes.load, runtime="tinygrad", beam=arguments.beam)
        runners = [stack.enter_context(load(original)), stack.enter_context(load(quantized)), reference]
        warmups = [
            cpu_seconds(partial(runners[1].compile, feed))
        ]  # first, or it would find the kernels that they share
        with load(quantized) as again:
            warmups.append(cpu_seconds(partial(again.compile, feed)))
        if arguments.plain:
            runners.append(stack.enter_context(Plain(original)))
            warmups.append(cpu_seconds(partial(runners[3].time, feed, 2)))  # one call compiles, and one captures
        times = run_ms(runners, feed) / arguments.batch
        shared = []
        if arguments.threads > 1:
            with load(quantized, threads=arguments.threads) as team:
                one, several = interleave([runners[1], team], [feed, feed])
            shared = [f"{one.p50_ms / several.p50_ms:.1f}×"]
    ms, seconds = [f"{time:.3g} ms" for time in times], [f"{warmup:.1f} s" for warmup in warmups]
    return quantized.stem, *ms[:2], f"{times[0] / times[1]:.1f}×", ms[2], *seconds[:2], *ms[3:], *seconds[2:], *shared


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pair", nargs=2, type=Path, action="append", required=True, metavar=("FLOAT", "INT8"))
    parser.add_argument("--plain", action="store_true", help="also time the float file with tinygrad's defaults")
    parser.add_argument("--batch", type=int, default=1, help="times are for one image of the batch")
    parser.add_argument("--beam", type=int, default=0, help="for Octavo's runner alone")
    parser.add_argument("--threads", type=int, default=1, help="also give the int8 file's gain from so many")
    arguments = parser.parse_args()
    with TemporaryDirectory() as cache:
        os.environ.update(OCTAVO_CACHE=cache, CACHEDB=f"{cache}/plain.db", CC=str(compiler(Path(cache))), DEV="CPU")
        os.environ["PARALLEL"] = "0"  # both compile on one core
        print(f"{fingerprint()}, batch {arguments.batch}\n")
        columns = COLUMNS + PLAIN_COLUMNS * arguments.plain + ("gain from threads",) * (arguments.threads > 1)
        print("|", " | ".join(columns), "|")
        print("|---" * len(columns) + "|")
        for original, quantized in arguments.pair:
            print("|", " | ".join(row(original, quantized, arguments)), "|", flush=True)


if __name__ == "__main__":
    main()
