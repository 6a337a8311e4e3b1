"""`octavo machine`, and planning with its file."""

import re
from itertools import islice

import numpy as np
import onnx
import pytest

import octavo
from octavo.config.spec import Quant
from octavo.core.errors import OctavoError
from octavo.graph import metadata
from octavo.machine.blocks import cases
from octavo.machine.measure import fit_constants, measure_machine
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.targets.cpus import AVX2
from octavo.targets.machine_file import MachineFile
from tests.datasets.builders import flat
from tests.pipeline.projects import Project
from tests.quantizer.nets import Net, mobile_net, quantize


def machine(path, cpu_class="x86-avx2", **factors):
    """A Zen 3 whose costs that start with each key are so many times as high."""
    costs = {
        key: ns * next((factor for start, factor in factors.items() if key.startswith(start.replace("_", "."))), 1)
        for key, ns in AVX2.constants.items()
    }
    facts = {"cpu": "Test CPU", "cpu_class": cpu_class, "runtime": "onnxruntime", "int8_gain": 1, "typical_error": 0}
    MachineFile(**facts, block=8, nanoseconds=costs).save(path)
    return str(path)


def test_the_fit_finds_the_constants_that_made_the_times():
    random, true = np.random.default_rng(0), {key: 3 * ns for key, ns in AVX2.constants.items() if ns}
    true["int.dense.macs"] *= 4
    amounts = [{key: random.random() / true[key] for key in random.choice(list(true), 3)} for _ in range(400)]
    times = np.array([sum(true[key] * count for key, count in each.items()) for each in amounts])
    found, error = fit_constants(amounts, times, AVX2.constants)
    assert {key: found[key] for key in true} == pytest.approx(true, rel=0.05) and error < 0.01


def test_this_machine_is_measured_into_a_file_that_plans(tmp_path):
    measure_machine(blocks=list(islice(cases(), 0, None, 9))).save(path := tmp_path / "machine.json")
    assert MachineFile.load(path).nanoseconds.keys() == AVX2.constants.keys()
    net, model = mobile_net()
    assert not quantize(model, net.images(4), machine=str(path))[1].notes


def test_where_int8_is_no_faster_the_layers_stay_in_float_on_8_bit_weights(tmp_path):
    net, model = mobile_net()
    fast, slow = (
        quantize(model, net.images(4), machine=machine(tmp_path / "machine.json", int=times))[1] for times in (1, 3)
    )
    assert sum(layer.quantized for layer in fast.layers) > 5 and not any(layer.quantized for layer in slow.layers)
    assert slow.model.ByteSize() < 0.35 * model.ByteSize()


def test_a_rewrite_is_left_out_where_the_machine_loses_by_it(tmp_path):
    net = Net(64, 16)
    model = net.model(net.conv(net.conv(net.conv(net.input, 64, then="Relu"), 64, groups=2, then="Relu"), 16))
    for factors, joined in (({"int_generic": 5, "float": 5}, True), ({"int_generic": 0.01, "int_copy": 50}, False)):
        result = quantize(model, net.images(4), machine=machine(tmp_path / "machine.json", **factors))[1]
        assert ("Concat" in {node.op_type for node in result.model.graph.node}) == joined


def focus(net):
    rows = [net.op("Slice", net.input, [start], [99], [2], [2]) for start in (0, 1)]
    parts = [net.op("Slice", x, [start], [99], [3], [2]) for x in rows for start in (0, 1)]
    return net.conv(net.op("Concat", *parts, axis=1, channels=12), 16, then="Relu")


def pixel_shuffle(net):
    return net.op("DepthToSpace", net.conv(net.input, 64), blocksize=2, mode="CRD", channels=16)


@pytest.mark.parametrize(("start", "slow"), [(focus, "Slice"), (pixel_shuffle, "DepthToSpace")])
def test_copies_of_single_values_are_rewritten_on_a_measured_machine_too(tmp_path, start, slow):
    net = Net(size=64)
    model = net.model(net.conv(start(net), 16))
    result = quantize(model, net.images(4), machine=machine(tmp_path / "machine.json", node=0))[1]
    assert slow not in {node.op_type for node in result.model.graph.node}


def test_the_time_to_spend_on_accuracy_is_reckoned_from_a_stock_file_that_folds_no_focus(tmp_path):
    net = Net(size=64)
    onnx.save(net.model(net.conv(focus(net), 16)), path := tmp_path / "net.onnx")
    scheme = Scheme.of(Quant(machine=machine(tmp_path / "machine.json", node=0)))
    assert Network.load(path, [{"image": net.images(1)[0]}], scheme).stock_offset_ns < 0


def test_the_same_machine_file_gives_the_same_bytes_wherever_it_lies(tmp_path):
    onnx.save(mobile_net()[1], model := tmp_path / "net.onnx")
    images, files = flat(tmp_path / "images", 12), [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for file in files:
        octavo.quantize(model, images, file, overrides=[f"quant.machine={machine(file.with_suffix('.json'))}"])
    assert files[0].read_bytes() == files[1].read_bytes()
    assert metadata.read(files[0]).recipe.machine.startswith("sha256:")


def test_the_pipeline_calibrates_and_quantizes_again_when_the_file_changes(tmp_path):
    project = Project.with_net(tmp_path, quant={"machine": "machine.json"})
    machine(tmp_path / "machine.json")
    before = project.plan()
    machine(tmp_path / "machine.json", int=2)
    changed = {name for name, content in project.plan().items() if content != before[name]}
    assert changed == {"net/calibrate.json", "net/quantize.json"}


@pytest.mark.parametrize(
    ("setting", "edit", "message"),
    [
        ("quant.target=arm64", ("", ""), "class x86-avx2, which quant.target=arm64 is not made for"),
        ("quant.target=tensorrt", ("", ""), "a file for tensorrt doesn't run on"),
        ("quant.machine=nowhere.json", ("", ""), "octavo machine -o nowhere.json"),
        ("quant.samples=8", ('"convert"', '"konvert"'), 'lacks or misspells "convert"'),
        ("quant.samples=8", ('"version": 1', '"version": 99'), "format version 99"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_before_any_work(tmp_path, setting, edit, message):
    onnx.save(mobile_net()[1], model := tmp_path / "net.onnx")
    machine(path := tmp_path / "machine.json")
    path.write_text(path.read_text().replace(*edit))
    with pytest.raises(OctavoError, match=message):
        octavo.quantize(
            model, tmp_path / "no images", tmp_path / "out.onnx", overrides=[f"quant.machine={path}", setting]
        )


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999", "-1"])
@pytest.mark.parametrize("key", ["int8_gain", "typical_error", "int.dense.macs"])
def test_a_figure_that_no_machine_has_is_refused(tmp_path, key, number):
    machine(path := tmp_path / "machine.json")
    path.write_text(re.sub(f'"{key}": [^,\n]+', f'"{key}": {number}', path.read_text()))
    with pytest.raises(OctavoError, match=key):
        MachineFile.load(path)
