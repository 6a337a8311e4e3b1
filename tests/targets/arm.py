"""Runs a file on ONNX Runtime's Arm kernels under qemu-user. That shows answers and kernels, and nothing of speed."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

PROGRAM = """
import platform, numpy as np, onnxruntime as ort
assert platform.machine() == "aarch64"
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level, options.optimized_model_filepath = 1, 3, "optimized.onnx"
session = ort.InferenceSession("model.onnx", options)
name = session.get_inputs()[0].name
np.save("outputs.npy", np.concatenate([session.run(None, {name: x})[0] for x in np.load("images.npy")]))
"""


def on_arm(model, images, folder):
    """The first output for all images, and the operators of the graph that the runtime ran."""
    if not (root := os.environ.get("OCTAVO_TEST_ARM_ROOT")) or not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-user, and OCTAVO_TEST_ARM_ROOT as tests/targets/arm_root.sh fills it")
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "images.npy", images)
    command = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", root, Path(root, "usr/bin/python3"), "-c", PROGRAM]
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONHOME": f"{root}/usr",
        "PYTHONPATH": f"{root}/site",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return np.load(folder / "outputs.npy"), Counter(n.op_type for n in onnx.load(folder / "optimized.onnx").graph.node)
