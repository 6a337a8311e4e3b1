import numpy as np
import onnx
import onnx_ir as ir
import pytest

from octavo.config.spec import Preprocess
from octavo.datasets.images.preprocess import normalize
from octavo.graph.pixels import take_pixels
from tests.graph.builders import build, run


@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("own", ["nchw", "nhwc"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_graph_normalises_rgb_pixels_as_preprocessing_would(channels, own, layout):
    count = 1 if channels == "gray" else 3
    settings = Preprocess(channels=channels, mean=(0.4, 0.5, 0.6)[:count], std=(0.2, 0.3, 0.4)[:count])
    shape = f"N,{count},4,6" if own == "nchw" else f"N,4,6,{count}"
    model = ir.serde.deserialize_model(build(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"))
    take_pixels(model, settings, layout)
    onnx.checker.check_model(ir.serde.serialize_model(model), full_check=True)

    def laid(array, how):
        return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if how == "nchw" else array

    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)
    assert [value.name for value in model.graph.inputs] == ["x"]
    rounding = 0.51 / 255 / 0.2 if channels == "gray" else 1e-5
    np.testing.assert_allclose(
        -run(model, laid(pixels, layout))[0], laid(normalize(pixels, settings), own), atol=rounding
    )
