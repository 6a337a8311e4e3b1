"""Short names for public models, with their preprocessing."""

from dataclasses import dataclass

from octavo.config.spec import Preprocess

_ZOO = "https://huggingface.co/onnxmodelzoo"  # one repository for each file of the ONNX Model Zoo
_MOBCAT = (
    "https://github.com/xamcat/mobcat-samples/raw/refs/heads/master/onnx_runtime/InferencingSample/InferencingSample"
)

IMAGENET = Preprocess(
    size=(224, 224), resize="center_crop", crop_fraction=0.875, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


@dataclass(frozen=True)
class Entry:
    """A hash is pinned only for a file that has been tested."""

    url: str
    sha256: str | None = None
    preprocess: Preprocess = IMAGENET


CATALOG = {
    "resnet50-v2": Entry(f"{_ZOO}/resnet50-v2-7/resolve/main/resnet50-v2-7.onnx"),
    "alexnet": Entry(f"{_ZOO}/alexnet_Opset16/resolve/main/alexnet_Opset16.onnx"),
    "mobilenetv2": Entry(f"{_MOBCAT}/mobilenetv2-7.onnx"),
    "mobilenetv2-opt": Entry(
        "https://github.com/axinc-ai/onnx-quantization/raw/refs/heads/main/models/mobilenetv2_1.0.opt.onnx"
    ),
    "mobilenetv2-int8": Entry(
        f"{_MOBCAT}/mobilenetv2-7-quantized.onnx", "db3a9f80e3413c5c470f3714da30caecb1bfc9f5d7a9e9647e3ae955b6e59e5f"
    ),
}
