"""A `portable` file in a browser's runtime, under Node. OCTAVO_TEST_WEB is the npm prefix that has onnxruntime-web."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.quantizer.nets import Net, decibels, quantize, run, swish


@pytest.mark.skipif("OCTAVO_TEST_WEB" not in os.environ, reason="needs onnxruntime-web, which .ci/run installs")
def test_a_portable_file_gives_the_same_answers_on_onnxruntime_web(tmp_path):
    net = Net(size=24, batch=1)
    x = swish(net, net.conv(net.conv(net.input, 32, then="Relu"), 64, spread=1))
    x = net.conv(net.conv(x, 64, groups=64, then="Relu6"), 32, 1)
    images = net.images(16)
    _, result = quantize(net.model(net.conv(net.op("Add", x, net.conv(x, 32)), 8, 1)), images)
    assert any(layer.quantized for layer in result.layers)
    (tmp_path / "net.onnx").write_bytes(result.content)
    (tmp_path / "x.json").write_text(json.dumps({"values": images[0].ravel().tolist(), "shape": images[0].shape}))
    words = ["node", Path(__file__).with_name("run_on_web.cjs"), tmp_path / "net.onnx", tmp_path / "x.json"]
    environment = os.environ | {"NODE_PATH": f"{os.environ['OCTAVO_TEST_WEB']}/node_modules"}
    printed = subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert decibels(run(result.model, images[:1])[0].ravel(), np.array(json.loads(printed))) > 35
