import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from octavo.runtimes.machine import VNNI, fingerprint
from tests.quantizer.nets import Net


def test_the_suite_tables_every_recipe_of_any_model(tmp_path):
    net = Net(size=32)
    onnx.save(net.model(net.conv(net.conv(net.input, 32, then="Relu"), 8)), tmp_path / "net.onnx")
    (tmp_path / "mine.yaml").write_text("source: net.onnx\ntask: generic\n")
    for folder in "calibration", "evaluation":
        (tmp_path / folder).mkdir()
        for index in range(8):
            Image.fromarray(net.random.integers(0, 256, (32, 32, 3), np.uint8)).save(tmp_path / folder / f"{index}.png")
    case = [tmp_path / name for name in ("mine.yaml", "calibration", "evaluation")]
    options = ["--case", *case, "--no-nncf", "--work", tmp_path / "work", "--out", tmp_path / "tables.md"]
    subprocess.run([sys.executable, "-m", "benchmarks.suite", *options], cwd=Path(__file__).parents[2], check=True)
    single, batched, _ = (line for line in (tmp_path / "tables.md").read_text("utf-8").splitlines() if "| mine" in line)
    decibels = [float(cell.partition("/")[0]) for cell in single.split("|") if "/" in cell]
    assert len(decibels) == 3 + (fingerprint().cpu_class == VNNI)
    assert min(decibels[2:]) > 30
    assert batched.count("×") == len(decibels) + 1
