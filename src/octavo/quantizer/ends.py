"""The two ends of a quantized model: pixels in, for `quant.input`, and answers out, for `quant.output`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.trace import Feed
from octavo.graph.pixels import find_pixels, take_pixels
from octavo.quantizer.answers import with_answers
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.result import Quantized

IN_FLOAT = (
    "The pixels are normalised in float, since no integer convolution reads them directly. That takes a first layer "
    "that is a plain convolution of three colours, and isn't excluded."
)


def with_ends(result: Quantized, source: Path, feeds: Sequence[Feed], spec: Spec) -> Quantized:
    """`source` is the float model."""
    if spec.quant.output == "answers":
        result = with_answers(result, source, feeds, spec)
    if spec.quant.input == "uint8":
        model, scheme = ir.from_proto(onnx.load_from_string(result.content)), Scheme.of(spec.quant)
        expected_direct = spec.quant.engine == "octavo" and scheme.static and scheme.target.reads_pixels
        notes = (*result.notes, IN_FLOAT) if expected_direct and not find_pixels(model) else result.notes
        take_pixels(model, spec.preprocess, spec.quant.layout, cast_first=scheme.target.compiled)
        result = replace(result, content=ir.to_proto(model).SerializeToString(), notes=notes)
    return result
