import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from octavo.runtimes.machine import fingerprint
from octavo.targets import native_target
from tests.quantizer.nets import Net
from tests.tasks.test_families import BOX, model, padded

TARGETS = {"portable", native_target(fingerprint().cpu_class).name}


def benchmark(name, *options):
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8").splitlines()


def scores_in(row):
    return [float(cell.partition("/")[0]) for cell in row.split("|") if "/" in cell]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("benchmarks"), Net(size=32)
    onnx.save(net.model(net.conv(net.conv(net.input, 32, then="Relu"), 8)), folder / "net.onnx")
    (folder / "mine.yaml").write_text("source: net.onnx\ntask: generic\n")
    for part in "calibration", "evaluation":
        (folder / part).mkdir()
        for index in range(8):
            Image.fromarray(net.random.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / part / f"{index}.png")
    options = ["--case", *(folder / name for name in ("mine.yaml", "calibration", "evaluation")), "--work", folder]
    return lambda name, *more: benchmark(name, *options, *more)


def test_the_suite_tables_every_recipe_of_any_model(run):
    single, batched, _ = (line for line in run("suite", "--no-nncf") if "| mine" in line)
    decibels = scores_in(single)
    assert len(decibels) == 1 + len(TARGETS)
    assert min(decibels[1:]) > 30
    assert batched.count("×") == len(decibels) + 1


def test_a_peers_file_that_gives_nonsense_is_scored_as_ruined(tmp_path):
    (tmp_path / "net").mkdir()
    for name in ("net", *(f"net/{target}" for target in TARGETS)):
        model({"out": padded([*BOX, 0.9, 3])}, name=tmp_path / f"{name}.onnx")
    model({"out": padded([0, 0, 1, 1, 2.5, 2.5])}, name=tmp_path / "net/stock.onnx")
    for part, colour in ("calibration", "red"), ("evaluation", "blue"):
        (tmp_path / part).mkdir()
        Image.new("RGB", (96, 64), colour).save(tmp_path / part / "0.png")
    case = (tmp_path / name for name in ("net.onnx", "calibration", "evaluation"))
    row = next(line for line in benchmark("suite", "--no-nncf", "--work", tmp_path, "--case", *case) if "| net" in line)
    assert scores_in(row) == [0] + [100] * len(TARGETS)


def test_the_whole_way_is_timed_on_one_core_and_on_all(run):
    (row,) = (line for line in run("pixels_to_answers") if "| mine" in line)
    assert row.count("×") == 3


def test_each_method_can_be_left_out(run):
    scores = dict(line.strip("| ").split(" | ") for line in run("methods")[4:])
    assert float(scores["nothing"]) > float(scores["placement"]) > 20
