"""Making up for earlier layers' errors must not make them worse."""

import onnx
import pytest

from octavo.sources.probe import unreachable
from tests.quantizer.nets import decibels, exactly, run_engine
from tests.references.measure import shared_model


@pytest.mark.usefixtures("shared")
def test_moved_biases_do_not_ruin_a_deep_resnet_with_sparse_activations():
    """With the means of its addends matched too, it is under 9 dB from float."""
    pytest.importorskip("timm")
    if causes := unreachable([source := "hf://timm/resnet50.a1_in1k"]):
        pytest.skip(f"needs the model hub: {causes[source]}")
    path, spec, feeds = shared_model("resnet50", "imagenet-train256", 96)
    calibration, scoring = feeds[:64], feeds[64:]
    result = run_engine(path, calibration, spec)
    assert decibels(exactly(onnx.load(path), scoring), exactly(result.model, scoring)) > 12
