"""The one place where ONNX Runtime sessions are built."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

from octavo.runtimes import machine

if TYPE_CHECKING:
    import onnx

CPU = "CPUExecutionProvider"


def open_session(
    model: Path | bytes,
    *,
    threads: int = 1,
    optimize: bool = True,
    exact_sums: bool = False,
    provider: str = CPU,
    profile_to: Path | None = None,
    config: Mapping[str, str] | None = None,
) -> ort.InferenceSession:
    """On one thread, which is the default, the results don't depend on the number of cores.

    Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, where they saturate. `exact_sums` takes slower
    kernels there that can't, and so gives the answers of any other processor.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4  # its errors reach us as exceptions
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if profile_to:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
    if exact_sums and sums_saturate():
        options.add_session_config_entry("session.x64quantprecision", "1")
        model = _unshared(model)
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    providers = [(provider, provider_options(provider, model))]
    return ort.InferenceSession(model, options, providers=providers, enable_fallback=False)


def sums_saturate() -> bool:
    return machine.fingerprint().saturates


def provider_options(provider: str, model: Path | bytes) -> dict[str, str]:
    """TensorRT 8 builds a QDQ file only in its int8 mode. In that mode, a float file would need a calibration table.

    The fp16 mode lets the layers that have no pairs run in half precision.
    """
    if not provider.lower().startswith("tensorrt"):
        return {}
    quantized = any(node.op_type == "DequantizeLinear" for node in _parsed(model).graph.node)
    return {"trt_int8_enable": "True", "trt_fp16_enable": "True"} if quantized else {}


def _parsed(source: Path | bytes) -> "onnx.ModelProto":
    import onnx

    return onnx.load(source, format="protobuf") if isinstance(source, Path) else onnx.load_from_string(source)


def _unshared(source: Path | bytes) -> Path | bytes:
    """The model with a copy of each int8 constant for each use.

    For exact sums the runtime rewrites each layer's weights and zero point, and fails on any that it meets again.
    """
    model = _parsed(source)
    signed = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == tensor.INT8}
    seen, copies = set(), 0
    for node in model.graph.node:
        for index, name in enumerate(node.input):
            if name in signed and name in seen:
                copies += 1
                model.graph.initializer.append(signed[name])
                model.graph.initializer[-1].name = node.input[index] = f"{name}/copy_{copies}"
            seen.add(name)
    return model.SerializeToString() if copies else source
