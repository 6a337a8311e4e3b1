"""Generated graphs through the real planner, compared with float at every shape that they admit.

`make fuzz` runs many more: OCTAVO_TEST_GRAPHS is how many, or a range of seeds such as 200:400.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.config.spec import Quant, Spec
from octavo.graph.exact.trace import session
from octavo.graph.prepare import prepare
from octavo.targets import target_of
from tests.quantizer.graphs import BLOCKS, HEADS, generate
from tests.quantizer.nets import as_feeds, decibels, run_engine

FOUND_FAULTS = (39, 44, 99, 397, 422, 543)  # in longer runs
SEEDS = sorted({*range(*map(int, os.environ.get("OCTAVO_TEST_GRAPHS", "20").split(":"))), *FOUND_FAULTS})
RECIPES = [
    *[{}] * 4,
    {"per_channel": False},
    {"activations": "int8"},
    {"weights": "uint8", "calibration": "minmax"},
    {"target": "x86-vnni"},
    {"target": "accelerator"},
    {"target": "accelerator", "activations": "int8", "int16": True},
    {"target": "arm64"},
    {"target": "tensorrt"},
    {"target": "openvino"},
    {"mode": "weights"},
    {"mode": "dynamic"},
]


def check(seed, recipe, **parts):
    net, source, names, sizes = generate(seed, **parts)
    spec = Spec(source="net.onnx", task="generic", quant=Quant(**recipe))
    floor = 15 if recipe else 20
    feeds = as_feeds(net.images(24, size=sizes[0]))
    try:
        session(source).run(None, feeds[0])
    except Exception:  # as after a pool whose shape ONNX infers wrongly
        pytest.skip("the runtime can't run the float model")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model := prepare(ir.from_proto(source), feeds[0]), path := Path(folder, "net.onnx"))
        result = run_engine(path, feeds, spec)
    assert not any("failed its check" in note for note in result.notes), (names, result.notes)
    onnx.checker.check_model(result.model)
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    if target_of(spec.quant).compiled:
        pairs = [node for node in ir.from_proto(result.model).graph if node.op_type == "QuantizeLinear"]
        assert {reader.op_type for node in pairs for reader in node.successors()} <= {"DequantizeLinear"}
    before, after = session(source), session(result.model, exact_sums="target" in recipe)
    for size in sizes:
        images = net.images(12, seed=2, size=size)
        batches = np.split(np.concatenate(images), 4) if net.shape[0] == "N" else images
        expected, found = ([runner.run(None, {"image": x}) for x in batches] for runner in (before, after))
        for index, output in enumerate(source.graph.output):
            if names[-1] == "length_by_image" and index == 1:  # rounding moves a few rows across the threshold
                assert sum(len(each[1]) for each in found) == pytest.approx(sum(len(each[1]) for each in expected), 0.2)
                continue
            wanted, got = (np.stack([each[index] for each in side]) for side in (expected, found))
            if wanted.dtype.kind == "f":
                assert decibels(wanted, got) > floor - (0 if size == sizes[0] else 3), (names, size, output.name)
            else:
                assert (wanted == got).mean() > 0.8, (names, size, output.name)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_graph_gives_a_working_file_in_its_full_form(seed):
    recipe = RECIPES[seed % len(RECIPES)]
    if target_of(Quant(**recipe)).compiled and "concat_far_larger" in generate(seed)[2]:  # see the next test
        recipe = {"target": "arm64"}
    check(seed, recipe)


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a tensor from float has one scale for all its channels")
def test_a_compiled_file_holds_parts_that_are_a_thousand_times_apart():
    check(0, {"target": "accelerator"}, blocks=["concat_far_larger"], last="feature_map")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(BLOCKS)))
def test_each_kind_of_block_gives_one(seed, name):
    check(seed, {}, blocks=[name], last="feature_map")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(HEADS)))
def test_each_kind_of_output_gives_one(seed, name):
    check(seed, {}, blocks=["residual"], last=name)
