import weakref

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from octavo.config.spec import Quant, Spec
from octavo.core.errors import OctavoError
from octavo.quantizer import stock
from octavo.quantizer.network.feeds import Feeds
from tests.graph.builders import classifier, noise, operators, prepared, run, save
from tests.quantizer.nets import as_feeds, run_engine

IMAGES = [noise(1, 3, 8, 8, seed=seed) * (1 + seed % 5) for seed in range(12)]


@pytest.fixture
def model(tmp_path):
    return save(prepared(classifier()), tmp_path / "m.onnx")


def quantized(model, images=IMAGES, **settings):
    spec, feeds = Spec(source="m.onnx", quant=Quant(engine="onnxruntime", **settings)), as_feeds(images, "x")
    return run_engine(model, feeds, spec).model


def weights(proto):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


@pytest.mark.parametrize("method", ["MinMax", "Percentile", "Entropy"])
def test_streaming_gives_the_file_that_the_stock_quantizer_gives_from_all_images_at_once(model, tmp_path, method):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": image} for image in IMAGES * 50])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        model,
        tmp_path / "theirs.onnx",
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )
    theirs, ours = onnx.load(tmp_path / "theirs.onnx"), quantized(model, IMAGES * 50, calibration=method.lower())
    assert operators(ours) == operators(theirs)
    for name, array in weights(theirs).items():
        np.testing.assert_allclose(weights(ours)[name], array, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "settings",
    [
        {"per_channel": False, "weights": "uint8"},
        {"activations": "int8"},
        {"mode": "dynamic"},
        {"mode": "dynamic", "weights": "uint8", "per_channel": False},
    ],
)
def test_each_recipe_gives_a_valid_file_with_the_types_asked_for(model, settings, capfd):
    proto = quantized(model, **settings)
    onnx.checker.check_model(proto, full_check=True)
    assert weights(proto)["conv.weight_quantized"].dtype == settings.get("weights", "int8")
    assert ("DynamicQuantizeLinear" in operators(proto)) == ("mode" in settings)
    np.testing.assert_allclose(run(proto, IMAGES[0])[0], run(model, IMAGES[0])[0], atol=0.15)
    assert capfd.readouterr().out == ""


def test_a_bias_shaped_as_a_row_works_per_channel(tmp_path):
    model = save(prepared(classifier(b=(1, 5))), tmp_path / "m.onnx")
    np.testing.assert_allclose(run(quantized(model), IMAGES[0])[0], run(model, IMAGES[0])[0], atol=0.15)


def test_an_exclusion_names_a_node_that_was_folded_away(model):
    found = weights(quantized(model, exclude=["norm"]))
    assert (found["conv.weight"].dtype, found["v_quantized"].dtype) == (np.float32, np.int8)


def test_images_are_let_go_as_it_proceeds(model):
    alive = weakref.WeakValueDictionary()

    class Lazy(list):
        def __getitem__(self, index):
            assert len(alive) <= 1
            image = alive[index] = IMAGES[index].copy()
            return {"x": image}

    assert stock.calibrate(model, Feeds.of(Lazy(IMAGES)), Quant(calibration="percentile"))["x"][1] > 5


def test_a_nan_is_reported_with_its_tensor_and_image(model):
    with pytest.raises(OctavoError, match='"x" holds NaN or Inf on calibration image number 2'):
        quantized(model, [IMAGES[0], IMAGES[1] * np.nan])


@pytest.mark.parametrize(
    "settings",
    [{"mode": "fp16"}, {"calibration": "mse"}, {"max_error": 1}, {"activations": "int8", "weights": "uint8"}],
)
def test_what_it_lacks_is_an_error(model, settings):
    with pytest.raises(OctavoError, match=f"has no quant.{next(iter(settings))}"):
        quantized(model, **settings)
