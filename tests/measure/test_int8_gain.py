import onnx
import pytest

from octavo.measure import int8_gain
from octavo.runtimes.base import Lap
from octavo.runtimes.ort.runner import OrtRunner
from octavo.runtimes.ort.trace import kernels
from octavo.runtimes.site import open_site


def test_both_models_do_the_same_work_and_the_integer_one_converts_nothing(tmp_path):
    onnx.save(int8_gain.convolutions(integer=False), tmp_path / "float.onnx")
    onnx.save(int8_gain.convolutions(integer=True), tmp_path / "int8.onnx")
    in_float, in_int8 = (kernels(tmp_path / name, None, 1, 0, 1) for name in ("float.onnx", "int8.onnx"))
    assert sum(kernel.macs for kernel in in_float) == sum(kernel.macs for kernel in in_int8) > 0
    assert not any(kernel.integer for kernel in in_float)
    assert all(kernel.integer for kernel in in_int8)


def test_the_gain_is_floats_time_over_int8s_whatever_a_busy_spell_does(monkeypatch):
    calls = []

    def scripted(runner, feed, runs):
        calls.append(runs)
        slowdown = 5 if len(calls) > 25 else 1
        return [Lap(slowdown * (2 if runner.inputs[0].dtype == "uint8" else 3))] * runs

    monkeypatch.setattr(OrtRunner, "time", scripted)
    with open_site("onnxruntime") as here:
        assert int8_gain.int8_gain(here) == pytest.approx(1.5)
