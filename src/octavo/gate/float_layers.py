"""An integer-only target takes no file that has a layer in float."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from octavo import targets
from octavo.config.spec import Spec
from octavo.gate.limits import exactly
from octavo.measure.layers import Layer
from octavo.measure.result import Check
from octavo.runtimes.litert.file import float_operators
from octavo.targets import target_named

FLOAT_LAYERS = "float_layers"
MOST_NAMED = 10
# The integer forms of dynamic mode are here too, since they read and write floats.
WITH_WEIGHTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "ConvInteger", "MatMulInteger"}


def float_layers(spec: Spec, file: Path, layers: Sequence[Layer]) -> tuple[str, ...]:
    """The layers in float, where `quant.target` allows none. The stock engine is held to that target too.

    The quantizer lists only the layers that it can fit, and none for some recipes, so the written file is read too.
    """
    if not target_named(spec.quant.target).integer_only:
        return ()
    listed = tuple(layer.name for layer in layers if not layer.quantized)
    return listed or (_in_onnx_file(file) if targets.for_file(file).is_onnx else _in_tflite_file(file))


def integer_checks(spec: Spec, names: Sequence[str]) -> list[Check]:
    if not names:
        return []
    more = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    sentence = (
        f"The target {spec.quant.target} computes in integers alone, but these layers are in float: "
        f"{', '.join(names[:MOST_NAMED])}{more}."
    )
    count = exactly(len(names))
    return [Check(key=FLOAT_LAYERS, limit=0, estimate=count, status="fail", point_passes=False, sentence=sentence)]


def _in_tflite_file(file: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(float_operators(file.read_bytes(), file.name)))


def _in_onnx_file(file: Path) -> tuple[str, ...]:
    """In QDQ form, a layer is in integers where its input and its weights both come from a DequantizeLinear."""
    graph = onnx.load(file, format="protobuf").graph
    # A vector of weights, as a box decoder has, makes a weighted sum and no layer.
    weights = {each.name for each in graph.initializer if sum(size > 1 for size in each.dims) > 1}
    variables = {each.name for each in graph.input} - weights
    dequantized, found = set[str](), []
    for node in graph.node:
        if variables.intersection(node.input):
            variables.update(node.output)
        elif weights.intersection(node.input):
            weights.update(node.output)
        if node.op_type == "DequantizeLinear":
            dequantized.update(node.output)
        is_layer = node.op_type in WITH_WEIGHTS and weights.intersection(node.input[:2])
        if is_layer and not dequantized.issuperset(node.input[:2]):
            found.append(node.name or node.output[0])
    return tuple(found)
