"""The whole engine on small networks, run in the real ONNX Runtime."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.config.spec import Quant, Spec
from octavo.core import parallel
from octavo.core.errors import OctavoError
from octavo.quantizer import engines
from octavo.quantizer.backends.onnx.saturation import saturating_layers
from octavo.quantizer.backends.ort import layers as layer_writer
from octavo.quantizer.calibration.statistics import Statistics
from octavo.quantizer.planning import placer, precision
from octavo.targets import TARGETS
from tests.quantizer.nets import Net, as_feeds, decibels, run, run_engine, swish
from tests.references.nets import seeded


def quantized(model, images, **recipe):
    spec = Spec(source="net.onnx", task="generic", quant=Quant(**recipe))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "net.onnx"))
        feeds = as_feeds(images)
        engines.calibrate(path, feeds, spec).save(saved := Path(folder, "statistics.npz"))
        result = run_engine(path, feeds, spec, Statistics.load(saved))
    assert all("has no integer form" in note or "int4 weights" in note for note in result.notes)
    onnx.checker.check_model(result.model, full_check=True)
    assert {node.domain for node in result.model.graph.node} == {""}
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    return result


def closeness(net, model, result, **options):
    images = net.images(16, seed=2, **options)
    return min(map(decibels, run(model, images), run(result.model, images)))


def kernels(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 3
    ort.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.fixture(scope="class")
def all_in_integers():
    """Networks this small would rightly stay in float."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placer.Placer, "choose", lambda self, _: self.assess(self.candidates, self._one_scale_error))
        yield


def inverted(net, x):
    y = net.conv(net.conv(x, 24, 1, then="Relu6"), 24, groups=24, then="Relu6")
    return net.op("Add", x, net.conv(y, net.channels[x], 1))


BLOCKS = {
    "residual": lambda net, x: net.op(
        "Relu", net.op("Add", x, net.conv(net.conv(x, 12, then="Relu"), net.channels[x]))
    ),
    "inverted": inverted,
    "silu": lambda net, x: swish(net, net.conv(x, 16)),
    "hard swish": lambda net, x: swish(net, net.conv(x, 16), "HardSigmoid"),
    "leaky": lambda net, x: net.conv(x, 10, then="LeakyRelu"),
    "excite": lambda net, x: net.op(
        "Mul", x, net.conv(net.op("GlobalAveragePool", x), net.channels[x], 1, then="HardSigmoid")
    ),
    "fire": lambda net, x: net.op("Concat", net.conv(x, 8, 1, then="Relu"), net.conv(x, 12), axis=1),
    "pools": lambda net, x: net.op(
        "AveragePool", net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), kernel_shape=[2, 2]
    ),
    "resize": lambda net, x: net.conv(net.op("Resize", x, "", [1.0, 1, 2, 2]), 8, stride=2),
    "pad and slice": lambda net, x: net.op(
        "Slice", net.op("Pad", x, [0, 1, 1, 0, 0, 0, 0, 1]), [1], [7], [1], channels=6
    ),
    "shuffle": lambda net, x: net.conv(
        net.op("DepthToSpace", net.conv(x, 12), blocksize=2, mode="CRD", channels=3), 8, stride=2
    ),
    "clamp": lambda net, x: net.op("Add", x, net.op("Clip", x, -1.0, 2.0)),
    "no kernel": lambda net, x: net.conv(net.op("Softplus", x), 8, auto_pad="SAME_UPPER"),
    "multiplier": lambda net, x: net.conv(x, 2 * net.channels[x], groups=net.channels[x], then="Relu"),
}
RECIPES = [
    {},
    {"per_channel": False},
    {"activations": "int8"},
    {"weights": "uint8", "calibration": "minmax"},
    {"target": "accelerator", "weights": "uint8"},
    {"target": "x86-vnni", "weights": "uint8"},  # unsigned weights saturate on no CPU
    {"mode": "weights"},
    {"mode": "dynamic"},
]


def chain(names, seed=0, **options):
    net = Net(seed=seed, **options)
    x = net.conv(net.input, 12, stride=2, then="Relu")
    for name in names:
        x = BLOCKS[name](net, x)
    return net, net.model(net.conv(x, 5, 1), net.classifier(x))


@pytest.mark.usefixtures("all_in_integers")
class TestEveryStepInIntegers:
    def test_a_layer_with_odd_fixed_outputs_is_shaped_for_the_fast_kernel(self):
        net = Net()
        model = net.model(net.op("DepthToSpace", net.conv(net.conv(net.input, 16, then="Relu"), 9), blocksize=3))
        result = quantized(model, net.images(16))
        shapes = {tensor.name: tensor.dims for tensor in result.model.graph.initializer}
        assert [shapes[n.input[3]][0] for n in result.model.graph.node if n.op_type == "QLinearConv"] == [16, 16]
        assert closeness(net, model, result) > 25

    @settings(max_examples=30)
    @given(
        st.lists(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3), st.sampled_from(RECIPES), st.integers(0, 99)
    )
    def test_generated_networks_stay_close(self, names, recipe, seed):
        net, model = chain(names, seed)
        assert closeness(net, model, quantized(model, net.images(48), **recipe)) > 15  # a wrong params gives under 10

    def test_every_block_runs_on_integer_kernels(self, tmp_path):
        net, model = chain([name for name in BLOCKS if name not in ("no kernel", "shuffle")])
        found = kernels(quantized(model, net.images(8)).model, tmp_path)
        assert not found.keys() & {"Conv", "FusedConv", "Gemm", "MatMul", "Sigmoid", "HardSigmoid", "DequantizeLinear"}
        assert found["QuantizeLinear"] == 1

    @pytest.mark.parametrize("per_channel", [True, False])
    def test_channels_of_very_different_sizes_keep_their_precision(self, per_channel):
        net = Net(16)
        x = net.conv(net.input, 16, 1, then="Relu", spread=2)
        sizes = np.linalg.norm(onnx.numpy_helper.to_array(net.constants[0]).reshape(16, -1), axis=1)
        x = net.op("Conv", x, net.random.normal(size=(16, 1, 3, 3)) / sizes[:, None, None, None], group=16)
        model = net.model(net.conv(x, 4, 1))
        assert closeness(net, model, quantized(model, net.images(64), per_channel=per_channel)) > 28

    def test_per_tensor_means_one_scale_throughout(self):
        net, model = chain(["inverted", "no kernel", "residual"])
        graph = ir.from_proto(quantized(model, net.images(8), per_channel=False).model).graph
        places = {"QuantizeLinear": [1], "DequantizeLinear": [1], "QLinearConv": [1, 4, 6]}
        assert {node.inputs[i].const_value.size for node in graph for i in places.get(node.op_type, [])} == {1}

    def test_only_a_portable_file_is_safe_from_saturation(self):
        net, model = chain(["residual", "silu"])
        assert saturating_layers(ir.from_proto(quantized(model, net.images(8)).model)) == []
        assert "Conv2" in saturating_layers(ir.from_proto(quantized(model, net.images(8), target="x86-vnni").model))

    def test_a_portable_file_answers_as_its_copy_that_cannot_saturate(self):
        net, model = chain(["residual", "inverted"])
        signed = quantized(model, net.images(8)).model
        unsigned = ir.from_proto(signed)
        for node in (node for node in unsigned.graph if node.op_type == "QLinearConv"):
            for index in 3, 5:
                shifted = (node.inputs[index].const_value.numpy().astype(int) + 128).astype(np.uint8)
                unsigned.graph.register_initializer(v := ir.val(f"{node.name}.{index}", const_value=ir.tensor(shifted)))
                node.replace_input_with(index, v)
        loud = [9 * image for image in net.images(4)]
        np.testing.assert_array_equal(run(signed, loud)[0], run(ir.to_proto(unsigned), loud)[0])

    def test_no_conversion_by_channel_ends_up_on_the_last_axis(self, tmp_path):
        net = Net()
        x = net.op("Resize", net.conv(net.input, 16, then="Relu", spread=1), "", [1.0, 1, 2, 2], mode="linear")
        model = net.model(net.conv(net.conv(x, 16, then="Relu"), 4, 1))
        result = quantized(model, net.images(16))
        kernels(result.model, tmp_path)
        graph = ir.load(tmp_path / "optimized.onnx").graph
        assert {n.inputs[1].const_value.size for n in graph if n.op_type.endswith("uantizeLinear")} == {1}
        assert closeness(net, model, result) > 28

    def test_a_swish_keeps_its_narrow_channels(self):
        net = Net(16)
        x = net.conv(net.input, 16, 1, spread=2)
        sizes = np.linalg.norm(onnx.numpy_helper.to_array(net.constants[0]).reshape(16, -1), axis=1)
        x = net.op("Conv", swish(net, x), net.random.normal(size=(16, 1, 3, 3)) / sizes[:, None, None, None], group=16)
        model, images = net.model(net.conv(x, 4, 1)), net.images(64)
        flat = closeness(net, model, quantized(model, images, per_channel=False))
        assert closeness(net, model, quantized(model, images)) > flat + 10

    @pytest.mark.parametrize("per_channel", [True, False])
    def test_a_layer_larger_than_the_cache_is_parted_with_the_same_answers(self, monkeypatch, tmp_path, per_channel):
        net = Net(16, 6)
        model, images = net.model(net.conv(net.conv(net.input, 144, then="Relu6"), 4, 1)), net.images(16)
        whole = quantized(model, images, per_channel=per_channel).model
        monkeypatch.setattr(layer_writer, "CACHE_BYTES", 16_000)
        parted = quantized(model, images, per_channel=per_channel).model
        before, after = kernels(whole, tmp_path), kernels(parted, tmp_path)
        assert after - before == {"QLinearConv": 2, "Concat": 1}
        np.testing.assert_array_equal(run(whole, images)[0], run(parted, images)[0])

    def test_logits_are_not_rounded_to_8_bits(self):
        net, model = chain([])
        logits = run(quantized(model, net.images(16)).model, net.images(400, seed=3))[1]
        assert len(np.unique(logits[:, 0])) > 350

    def test_a_decode_tail_that_mixes_pixels_and_scores_stays_in_float(self):
        net = Net()
        x = swish(net, net.conv(net.input, 16))
        boxes = net.op("Mul", net.conv(x, 4, 1, then="Sigmoid"), 640.0)
        model = net.model(net.op("Concat", boxes, net.conv(x, 3, 1, then="Sigmoid"), axis=1))
        images = net.images(32)
        assert decibels(*(run(m, images)[0][:, 4:] for m in (model, quantized(model, images).model))) > 30

    def test_an_excluded_layer_runs_in_float_on_its_own_weights(self, tmp_path):
        net, model = chain(["residual"])
        result = quantized(model, net.images(8), exclude=("Relu3",), per_channel=False)
        assert [layer.name for layer in result.layers if not layer.quantized] == ["Conv2"]
        assert kernels(result.model, tmp_path)["QLinearConv"] == 2

    def test_a_dead_channel_a_tiny_weight_and_a_row_of_bias_are_no_trouble(self):
        net = Net()
        weight = net.random.normal(size=(16, 3, 3, 3)) * np.r_[0, 1e-30, np.ones(14)][:, None, None, None]
        x = net.op("Relu", net.op("Conv", net.input, weight, np.r_[-1.0, 4, np.zeros(14)]))
        x = net.op("Flatten", net.op("GlobalAveragePool", x))
        model = net.model(net.op("Gemm", x, net.random.normal(size=(16, 5)), np.ones((1, 5)), alpha=2.0, beta=3.0))
        assert closeness(net, model, quantized(model, net.images(64))) > 30

    @pytest.mark.parametrize("bounds", [("", 0.5), (-0.5,), (-0.3, 0.5), (0.0, 0.5), (-3e38, 0.5)], ids=str)
    @pytest.mark.parametrize("after", ["a layer", "a sum", "a pool"])
    def test_a_clip_holds_its_bounds_in_every_channel(self, bounds, after):
        net = Net(16)
        x = net.conv(net.input, 16, spread=0.5)
        x = net.op("Add", x, net.conv(net.input, 16)) if after == "a sum" else x
        x = net.op("MaxPool", x, kernel_shape=[2, 2]) if after == "a pool" else x
        model = net.model(net.conv(net.conv(net.op("Clip", x, *bounds), 16, 1, then="Relu"), 4, 1))
        assert closeness(net, model, quantized(model, net.images(32))) > 28

    def test_a_free_image_size_stays_free(self):
        net = Net(size="side")
        model = net.model(net.conv(BLOCKS["resize"](net, net.conv(net.input, 16, stride=2, then="Relu")), 4, 1))
        assert closeness(net, model, quantized(model, net.images(32, size=(16, 16))), size=(22, 22)) > 28

    def test_a_fixed_batch_is_kept(self):
        net, model = chain(["resize"], batch=3)
        assert closeness(net, model, quantized(model, net.images(16))) > 28

    def test_a_branch_that_captures_an_integer_tensor_gets_it_in_float(self):
        net = Net()
        x = net.conv(net.input, 16, then="Relu")
        result = [onnx.helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)]
        body = onnx.helper.make_graph([onnx.helper.make_node("Neg", [x], ["inner"])], "body", [], result)
        positive = net.op("Greater", net.op("ReduceMax", net.input, keepdims=0), 0.0)
        model = net.model(net.conv(net.op("If", positive, then_branch=body, else_branch=body, channels=16), 4, 1))
        assert closeness(net, model, quantized(model, net.images(32))) > 28

    def test_a_transformer_is_smoothed_and_keeps_its_nonlinearities_in_float(self, tmp_path):
        net = Net(32, 4, opset=20)
        x = net.op("Transpose", net.op("Reshape", net.input, [0, 32, -1]), perm=[0, 2, 1])
        outliers = np.r_[200.0, np.ones(31)]
        x = net.op("LayerNormalization", x, outliers, np.zeros(32))
        x = net.op("Add", net.op("MatMul", x, net.random.normal(size=(32, 64)) / outliers[:, None]), np.ones(64))
        model = net.model(net.op("MatMul", net.op("Gelu", x), net.random.normal(size=(64, 8))))
        result = quantized(model, net.images(64))
        found = kernels(result.model, tmp_path)
        assert (found["QGemm"], found["LayerNormalization"], found["Gelu"]) == (2, 1, 1)
        assert closeness(net, model, result) > 18  # one scale for all channels would round the small ones to nothing


def test_a_narrow_prefix_stays_in_float_and_wide_layers_do_not():
    net = Net(size=64)
    x = net.conv(net.conv(net.input, 8, then="Relu"), 8, groups=8, then="Relu")
    x = net.conv(net.conv(net.conv(x, 64, stride=4, then="Relu"), 64, then="Relu"), 64, then="Relu")
    layers = quantized(net.model(net.classifier(x)), net.images(8)).layers
    assert [layer.quantized for layer in layers[:2] + layers[3:5]] == [False, False, True, True]
    assert sum(layer.loss for layer in layers) == pytest.approx(1)


@pytest.mark.parametrize("target", ["portable", "x86-vnni"])
def test_a_max_pool_after_a_float_layer_stays_in_float(target):
    net = Net(size=32)
    x = net.op("MaxPool", net.conv(net.input, 64, then="Relu"), kernel_shape=[5, 5], pads=[2] * 4)
    model = net.model(net.classifier(net.conv(net.conv(x, 64, then="Relu"), 64, then="Relu")))
    graph = ir.from_proto(quantized(model, net.images(8), exclude=("Conv0",), target=target).model).graph
    (pool,) = (node for node in graph if node.op_type == "MaxPool")
    assert [user.op_type for user in pool.outputs[0].consumers()] == ["QuantizeLinear"]


@pytest.mark.parametrize(("target", "channels"), [("portable", 8), ("x86-vnni", 16)])
def test_float_layers_are_padded_to_the_targets_vectors(target, channels):
    net = Net()
    model = net.model(net.conv(net.conv(net.input, 8, then="Relu"), 4))
    graph = ir.from_proto(quantized(model, net.images(8), exclude=("Conv",), target=target).model).graph
    assert graph[0].inputs[1].const_value.shape[0] == channels


def test_an_accelerator_file_is_plain_symmetric_qdq():
    net, model = chain(["inverted", "silu", "fire"])
    graph = ir.from_proto(quantized(model, net.images(8), target="accelerator", activations="int8").model).graph
    assert {node.op_type for node in graph} - {"QuantizeLinear", "DequantizeLinear"} <= {
        n.op_type for n in model.graph.node
    }
    zeros = [node.inputs[2].const_value.numpy() for node in graph if node.op_type == "QuantizeLinear"]
    assert {(zero.dtype.name, zero.item()) for zero in zeros} == {("int8", 0)}
    assert all(v.producer().op_type == "DequantizeLinear" for n in graph if n.op_type == "Conv" for v in n.inputs)


@pytest.mark.parametrize(("target", "middle"), [("tensorrt", "ConvTranspose"), ("accelerator", "Conv")])
def test_a_compiler_gets_whole_pairs_around_a_float_layer_that_the_runtime_leaves_in_float(
    target, middle, tmp_path, monkeypatch
):
    monkeypatch.setattr(precision, "ERROR_TRADE", 0)  # or TensorRT would keep the first layer in float too
    net = Net()
    x = net.op(middle, net.conv(net.input, 32, then="Relu"), net.random.normal(0, 0.1, (32, 32, 2, 2)))
    model = net.model(net.conv(net.conv(x, 32, then="Relu"), 8, 1))
    result = quantized(model, net.images(16), target=target, exclude=("Conv2",) if middle == "Conv" else ())
    pairs = [node for node in ir.from_proto(result.model).graph if node.op_type == "QuantizeLinear"]
    assert {reader.op_type for node in pairs for reader in node.successors()} == {"DequantizeLinear"}
    kernels(result.model, tmp_path)
    (kept,) = (node for node in ir.load(tmp_path / "optimized.onnx").graph if node.op_type == "Sum")
    assert not [node for node in kept.successors() if "Quantize" in node.op_type]


def test_a_layer_that_a_rewrite_splits_is_listed_once():
    net = Net()
    model = net.model(net.conv(net.conv(net.conv(net.input, 48, then="Relu"), 48, groups=3, then="Relu"), 4, 1))
    layers = quantized(model, net.images(8)).layers
    assert [layer.name for layer in layers] == ["Conv0", "Conv2", "Conv4"]
    assert sum(layer.loss for layer in layers) == pytest.approx(1)


def test_a_product_of_empty_tensors_is_left_as_it_is():
    net = Net()
    x = net.conv(net.input, 16, then="Relu")
    model = net.model(net.conv(x, 4), net.op("MatMul", net.op("Slice", x, [0], [0], [3]), np.zeros((0, 0))))
    assert len(quantized(model, net.images(4)).layers) == 2


def test_the_bytes_do_not_depend_on_the_number_of_cores(monkeypatch):
    net, model = chain(["residual", "silu"], size=64)
    files = set()
    for cores in 1, 3:
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        files.add(quantized(model, net.images(40)).model.SerializeToString())
    assert len(files) == 1


def test_nan_names_the_tensor_and_the_image():
    net = Net()
    model = net.model(net.conv(net.op("Sqrt", net.input), 4))
    images = [abs(image) for image in net.images(3)]
    images[1] *= -1
    with pytest.raises(OctavoError, match=r'"Sqrt0.out" holds NaN or Inf on calibration image number 2'):
        quantized(model, images)


def test_a_recipe_that_the_engine_lacks_is_refused():
    with pytest.raises(OctavoError, match="activations=int8 needs mode=static"):
        engines.check(Quant(mode="dynamic", activations="int8"))


def test_only_the_operators_that_a_target_allows_run_in_integers(monkeypatch):
    target = replace(TARGETS["accelerator"], integer_operators=frozenset({"Conv", "Relu"}))
    monkeypatch.setitem(TARGETS, "accelerator", target)
    net, model = chain(["inverted"])
    result = quantized(model, net.images(16), target="accelerator")
    in_integers = [layer.quantized for layer in result.layers if layer.op in ("Conv", "Gemm")]
    assert in_integers == [True, False, False, True, True, False]  # no Clip or Gemm
    assert "Add" in [layer.op for layer in result.layers if not layer.quantized]
    assert closeness(net, model, result) > 25


def test_the_names_of_the_tensors_change_no_answer():
    net, model = seeded("efficientnet")
    renamed, images = ir.from_proto(model), net.images(8)
    inner = [value for node in renamed.graph for value in node.outputs if not value.is_graph_output()]
    for number, value in enumerate(reversed(inner)):
        value.name = f"t{number:03}"
    first, second = (
        run(quantized(each, images, target="arm64").model, images) for each in (model, ir.to_proto(renamed))
    )
    np.testing.assert_array_equal(first, second)
