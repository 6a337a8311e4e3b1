"""The two ends of a quantized model: pixels in, for `quant.input`, and answers out, for `quant.output`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed, session
from octavo.graph.pixels import find_pixels, take_pixels
from octavo.graph.postprocess import Postprocess
from octavo.graph.probe import REFUSALS
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.result import Quantized
from octavo.runtimes.ort.errors import reason
from octavo.targets import target_of
from octavo.tasks import task_named
from octavo.tasks.decoder import is_own
from octavo.tasks.recogniser import ModelInfo

logger = logging.getLogger(__name__)

TRIALS = 4  # images on which answers from the graph are compared with the decoder's
IN_FLOAT = (
    "The pixels are normalised in float, since no integer convolution reads them directly. That takes a first layer "
    "that is a plain convolution of three colours, and isn't excluded."
)


def with_ends(result: Quantized, source: Path, feeds: Sequence[Feed], spec: Spec) -> Quantized:
    """`source` is the float model."""
    if spec.quant.output == "answers":
        result = _with_answers(result, source, feeds, spec)
    if spec.quant.input == "uint8":
        model, scheme = ir.from_proto(onnx.load_from_string(result.content)), Scheme.of(spec.quant)
        expected_direct = spec.quant.engine == "octavo" and scheme.static and scheme.target.reads_pixels
        notes = (*result.notes, IN_FLOAT) if expected_direct and not find_pixels(model) else result.notes
        take_pixels(model, spec.preprocess, spec.quant.layout, cast_first=scheme.target.compiled)
        result = replace(result, content=ir.to_proto(model).SerializeToString(), notes=notes)
    return result


def _with_answers(result: Quantized, source: Path, feeds: Sequence[Feed], spec: Spec) -> Quantized:
    """Takes the first postprocessor whose answers are the decoder's. Without one, the outputs stay raw."""
    if is_own(spec.decode):
        return _left_raw(result, "your own decoder is Python code, which can't go into a graph")
    trials, float_model = list(Feeds.of(feeds).at_most(TRIALS)), ir.load(source)

    def run(model: onnx.ModelProto) -> list[dict[str, Array]]:
        runner = session(model, exact_sums=target_of(spec.quant).exact_sums)
        names = [output.name for output in model.graph.output]
        found = [dict(zip(names, runner.run(None, dict(feed)), strict=True)) for feed in trials]
        return [{name: np.asarray(x)[:1] for name, x in outputs.items()} for outputs in found]

    plain = onnx.load_from_string(result.content)
    raw, fault = run(plain), "it knows no such outputs"
    task, info = task_named(spec.task), ModelInfo(spec.preprocess.size, raw[0], classes=len(spec.classes or ()) or None)
    decoder = task.decoder(spec, info)
    if not (postprocessors := decoder.postprocessors()):
        return _left_raw(result, f"the outputs of the task {spec.task} need no decoding")
    for write in postprocessors:
        try:
            if write(post := Postprocess(plain, raw[0], result.heads, float_model)):
                model = post.finish()
                answers = run(model)
                reader = task.decoder(spec, replace(info, values=answers[0], answers=True))
                if all(map(decoder.same_answer, map(reader.decode, answers), map(decoder.decode, raw))):
                    return replace(result, content=model.SerializeToString())
                fault = "its answers were not the decoder's"
        except REFUSALS as error:
            fault = reason(error)
    return _left_raw(result, f"Octavo could not put this model's decoding in the graph: {fault}")


def _left_raw(result: Quantized, cause: str) -> Quantized:
    logger.warning("%s", note := f"The outputs are the model's own, in spite of quant.output=answers, since {cause}.")
    return replace(result, notes=(*result.notes, note))
