"""Measures the constants of the cost model in `octavo.targets.cpus`, for this CPU:  python -m benchmarks.kernels

Small networks of one repeated block are written all in float and all in integers, and timed. Non-negative least
squares then finds the time for each amount that the cost model counts.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from scipy.optimize import nnls

from octavo.config.spec import Quant, Spec
from octavo.graph.exact.channels import find_chains
from octavo.graph.exact.trace import session
from octavo.quantizer.build import write
from octavo.quantizer.calibration.collect import calibrate
from octavo.quantizer.feeds import Feeds
from octavo.quantizer.form import FileForm
from octavo.quantizer.network import Network
from octavo.quantizer.planning import costs
from octavo.quantizer.planning.placement import Placement
from octavo.quantizer.steps import Kind
from octavo.runtimes.machine import VNNI, fingerprint
from tests.quantizer.nets import Net, as_feeds

REPEATS = 4
ROUNDS = 100
FORMS = "float", "int8", "channelwise"
PULL = 0.1  # towards the present constants, which settles those that the blocks can't tell apart
QUANT = Quant(target=VNNI if fingerprint().cpu_class == VNNI else "portable")
CPU = FileForm.of(QUANT).target.cpu

Block = Callable[[Net, str], str]
Run = Callable[[], object]


def bottleneck(net: Net, x: str, *, wide: int, kernel: int = 1, groups: int = 1) -> str:
    return net.conv(net.conv(x, wide, kernel, groups=groups, then="Relu"), net.channels[x], 1)


def depthwise(net: Net, x: str, *, kernel: int) -> str:
    return net.conv(x, net.channels[x], kernel, groups=net.channels[x], then="Relu")


def product(net: Net, x: str) -> str:
    width = net.channels[x]
    rows = net.op("Reshape", x, [0, -1, width]) if x == net.input else x
    return net.op("MatMul", rows, net.random.normal(0, width**-0.5, (width, width)))


def excite(net: Net, x: str) -> str:
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), net.channels[x], 1))
    return net.op("Mul", x, gate)


EXTRAS: dict[str, Block] = {
    "silu": lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),
    "hard swish": lambda net, x: net.op("Mul", x, net.op("HardSigmoid", x)),
    "add": lambda net, x: net.op("Add", x, net.conv(x, net.channels[x], 1)),
    "excite": excite,
    "max pool": lambda net, x: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "average pool": lambda net, x: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "concat": lambda net, x: net.conv(net.op("Concat", x, x, axis=1), net.channels[x], 1),
}


def cases() -> Iterator[tuple[str, int, int, Block]]:
    """A name, the input's channels and size, and the block."""
    for channels, size in (16, 64), (32, 40), (80, 32), (128, 8), (240, 12), (480, 6):
        for kernel in 3, 5, 7:
            yield f"depthwise {kernel}", channels, size, partial(depthwise, kernel=kernel)
    for channels, size, wide in (
        (32, 128, 32),
        (16, 64, 16),
        (16, 40, 96),
        (24, 20, 128),
        (48, 12, 240),
        (96, 6, 480),
        (256, 4, 256),
    ):
        yield f"pointwise {wide}", channels, size, partial(bottleneck, wide=wide)
    for channels, size in (16, 48), (32, 40), (64, 28), (128, 14), (256, 7), (32, 2):
        yield "3×3", channels, size, partial(bottleneck, wide=channels, kernel=3)
    for groups in 8, 32:
        yield f"{groups} groups", 128, 14, partial(bottleneck, wide=128, kernel=3, groups=groups)
    for channels, size in (32, 96), (128, 20):
        for name, extra in EXTRAS.items():
            yield name, channels, size, lambda net, x, extra=extra: extra(net, net.conv(x, net.channels[x], 1))
    for channels, size in (64, 40), (256, 14), (768, 6), (512, 1):
        yield "matrix", channels, size, product
    for wide, kernel, stride in (16, 3, 2), (32, 3, 1), (64, 3, 2), (64, 7, 2):
        yield f"stem {kernel}/{stride}", 3, 96, partial(Net.conv, outputs=wide, kernel=kernel, stride=stride)
    for wide, kernel, size in (16, 6, 416), (16, 3, 224), (32, 3, 224), (64, 3, 224), (64, 7, 224):
        yield f"stem {kernel}/2", 3, size, partial(Net.conv, outputs=wide, kernel=kernel, stride=2)


def prepare(channels: int, size: int, block: Block, folder: Path) -> Iterator[tuple[Counter[str], Run]]:
    """For each form that applies: the amounts that the cost model counts, and a call that runs it."""
    net = Net(channels, size)
    x = block(net, net.input)
    for _ in range(REPEATS - 1 if net.channels[x] == channels else 0):
        x = block(net, x)
    x = net.conv(x, 16, 1, stride=4) if net.nodes[-1].op_type not in ("Conv", "Relu", "MatMul") else x
    onnx.save(
        net.model(x if block is product else net.op("GlobalAveragePool", x)),
        path := folder / "block.onnx",
    )
    feeds, written = as_feeds(net.images(1)), FileForm.of(QUANT)
    statistics = calibrate(path, feeds, Spec(source=path.name, quant=QUANT))
    for form in FORMS:
        network = Network.load(path, Feeds.of(feeds), written.target)
        steps, chains, amounts = network.steps, find_chains(network.model.graph), Counter[str]()
        integer = [step for step in steps if form != "float" and step.kind is not Kind.FLOAT]
        for step in steps:
            amounts.update(costs.in_integers(step, chains) if step in integer else costs.in_float(step, CPU.block))
        channelwise = [step for step in integer if form == "channelwise" and step.kind is Kind.SWISH]
        if form == "channelwise" and not channelwise:
            return
        for step in channelwise:
            amounts.update(costs.channelwise(step))
        made = {step.output for step in integer if step.kind is not Kind.LINEAR}
        for value in made ^ {value for step in integer for value in step.operands}:
            amounts.update(costs.conversion(value))
        model = write(
            network, statistics, written, Placement(*map(frozenset, (integer, channelwise, [] if integer else steps)))
        )
        yield amounts, partial(session(model).run, None, feeds[0])


def _nanoseconds(run: Run) -> int:
    run()
    start = time.thread_time_ns()
    run()
    return time.thread_time_ns() - start


def main() -> None:
    names, rows, runs = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, channels, size, block in cases():
            for kind, (amounts, run) in zip(FORMS, prepare(channels, size, block, Path(folder)), strict=False):
                names.append(f"{name}, {channels}×{size}², {kind}")
                rows.append([amounts[key] * now for key, now in CPU.constants.items()])
                runs.append(run)
    times = np.percentile([[_nanoseconds(run) for run in runs] for _ in range(ROUNDS)], 5, axis=0)
    shares = np.array(rows) / times[:, None]
    pull = PULL * np.eye(shares.shape[1])
    factors, _ = nnls(np.vstack([shares, pull]), np.r_[np.ones(len(shares)), pull.diagonal()])
    for name, taken, before, after in zip(names, times, shares.sum(axis=1), shares @ factors, strict=True):
        print(f"{name:36} {taken / 1e3:7.0f} µs   predicted now {before:.2f}×, refitted {after:.2f}×")
    for (key, now), factor in zip(CPU.constants.items(), factors, strict=True):
        print(f'    "{key}": {now * factor:.3g},')


if __name__ == "__main__":
    main()
