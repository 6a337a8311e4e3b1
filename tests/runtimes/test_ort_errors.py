import pytest

from octavo.runtimes.ort.errors import reason

CPP = "/src/core/graph/model.cc:180 onnxruntime::Model::Model(onnx::ModelProto&&, const PathString&)"


@pytest.mark.parametrize(
    "text",
    [
        "Unsupported model IR version: 99.",
        f"[ONNXRuntimeError] : 1 : FAIL : Load model from /a b/m.onnx failed:{CPP} Unsupported model\nIR version: 99",
        f"[ONNXRuntimeError] : 1 : FAIL : {CPP} const [with T = float] Unsupported model IR version: 99.",
    ],
)
def test_only_the_cause_is_left(text):
    assert reason(RuntimeError(text)) == "Unsupported model IR version: 99"
