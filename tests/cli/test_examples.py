"""Runs the commands of docs/jobs.md as they are written, on a few real images."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from octavo.datasets.builtin.cifar import CLASSES
from tests.datasets.builders import class_folders

SECTIONS = re.split(r"^## ", (Path(__file__).parents[2] / "docs/jobs.md").read_text("utf-8"), flags=re.MULTILINE)[1:]

NET = """
from torch import nn

def Net():
    return nn.Sequential(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 10))
"""


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Saves a section's files and runs its commands. Gives what each printed."""
    monkeypatch.chdir(tmp_path)

    def follow(title, *settings, **environment):
        (section,) = (section for section in SECTIONS if section.startswith(title))
        for text, name in re.findall(r"```yaml\n(# (\S+)\n.*?)```", section, re.DOTALL):
            Path(name).write_text(text, "utf-8")
        printed = []
        for line in re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if arguments[0] == "quantize":
                arguments += ["-S", "gate.min_speedup=0", *settings]  # no test may depend on the clock
            command = [Path(sys.executable).with_name(program), *arguments]
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
            assert done.returncode == (3 if "exits with 3" in line else 0), f"{line}\n{done.stdout}\n{done.stderr}"
            printed.append(done.stdout)
        return printed

    return follow


def copy_some(source, target, count):
    Path(target).mkdir(parents=True)
    for path in sorted(source.iterdir())[:count]:
        shutil.copy(path, target)


def metric(name, printed):
    return float(re.search(rf"^{name} +([\d.]+)", printed, re.MULTILINE)[1])


def test_there_is_a_test_for_each_job():
    assert len(SECTIONS) == 5


def test_cifar_export(follow):
    torch = pytest.importorskip("torch")
    Path("net.py").write_text(NET)
    net = runpy.run_path("net.py")["Net"]()
    torch.nn.init.zeros_(net[-1].weight)
    net[-1].bias.data = torch.eye(10)[CLASSES.index("frog")]
    Path("models").mkdir()
    torch.save(net.state_dict(), "models/cifar_weights.pth")
    class_folders(Path("cifar10"), 2, CLASSES)
    _, scores, times = follow("Export a PyTorch")
    assert metric("top1", scores) == 10
    assert "100.00  frog" in scores and "0.00  truck" in scores
    assert "µs" in times


def test_imagenet(follow, shared):
    shutil.copy(shared / "models/mobilenetv1_025_128.onnx", "mobilenet.onnx")
    copy_some(shared / "data/imagenet-val1300/data", "imagenet/data", 64)
    rows = (shared / "data/imagenet-val1300/dataset.txt").read_text().splitlines(keepends=True)
    Path("imagenet/dataset.txt").write_text("".join(r for r in rows if Path("imagenet", r.split(",")[0]).exists()))
    scores, _, stock, own, times = follow("Score and quantize", OCTAVO_MIRROR=str(shared / "models"))
    assert metric("top1", scores) > 60
    assert "Fails the gate" in stock and "gate.max_drop" in stock
    assert "Fails the gate" not in own
    assert "5 ms needs" in times
    assert Path("report.html").stat().st_size and Path("int8.pkl").stat().st_size


def test_benchmark(follow, shared):
    shutil.copy(shared / "models/mnist.onnx", "model.onnx")
    described, table, rows = follow("Benchmark any")
    assert "Input3" in described and "20 runs" in table
    (row,) = json.loads(rows)
    assert row["runtime"] == "tinygrad" and 0 < row["enqueue_ms"] <= row["p99_ms"]


def test_accelerator(follow, shared):
    shutil.copy(shared / "models/yolov5n.onnx", ".")
    for part in ("images/train2017", "images/val2017", "labels/val2017"):
        copy_some(shared / "data/coco256" / part, f"coco/{part}", 4)
    _, scores, _ = follow("Cut a YOLO", "-S", "gate.max_drop=5")  # four images calibrate poorly
    assert metric("map50", scores) > 40
    model = onnx.load("yolo-int8.onnx")
    taken = model.graph.input[0].type.tensor_type
    assert (taken.elem_type, [dim.dim_value for dim in taken.shape.dim]) == (onnx.TensorProto.UINT8, [1, 3, 640, 640])
    assert ([opset.version for opset in model.opset_import], len(model.graph.output)) == ([13], 3)
    assert len(list(Path("boxes").iterdir())) == 4


def test_landmarks(follow, shared):
    shutil.copy(shared / "models/lm_model0_opt.onnx", ".")
    copy_some(shared / "data/faces200", "faces", 8)
    Path("faces/notes.txt").write_text("from the kiosk")
    _, scores, points = follow("Quantize a face")
    assert 0 < metric("drift_px", scores) < 3
    assert [len(face["points"]) for face in json.loads(points)] == [66] * 8
