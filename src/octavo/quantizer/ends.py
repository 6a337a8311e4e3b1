"""The two ends of a quantized model: pixels in, for `quant.input`, and answers out, for `quant.output`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed
from octavo.graph.probe import REFUSALS
from octavo.quantizer.backends import backend_of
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
        scheme = Scheme.of(spec.quant)
        content, is_direct = backend_of(scheme.target).take_pixels(result.content, spec)
        expected_direct = spec.quant.engine == "octavo" and scheme.static and scheme.target.reads_pixels
        notes = (*result.notes, IN_FLOAT) if expected_direct and not is_direct else result.notes
        result = replace(result, content=content, notes=notes)
    return result


def _with_answers(result: Quantized, source: Path, feeds: Sequence[Feed], spec: Spec) -> Quantized:
    """Takes the first postprocessor whose answers are the decoder's. Without one, the outputs stay raw."""
    if is_own(spec.decode):
        return _left_raw(result, "your own decoder is Python code, which can't go into a graph")
    trials, float_model = list(Feeds.of(feeds).at_most(TRIALS)), ir.load(source)
    backend = backend_of(target := target_of(spec.quant))

    def run(content: bytes) -> list[dict[str, Array]]:
        found = backend.run(content, target, trials, ())
        return [{name: np.asarray(x)[:1] for name, x in outputs.items()} for outputs in found]

    raw, fault = run(result.content), "it knows no such outputs"
    task, info = task_named(spec.task), ModelInfo(spec.preprocess.size, raw[0], classes=len(spec.classes or ()) or None)
    decoder = task.decoder(spec, info)
    if not (postprocessors := decoder.postprocessors()):
        return _left_raw(result, f"the outputs of the task {spec.task} need no decoding")
    for write in postprocessors:
        try:
            if write(post := backend.postprocess(result.content, raw[0], result.heads, float_model)):
                answers = run(content := post.finish())
                reader = task.decoder(spec, replace(info, values=answers[0], answers=True))
                if all(map(decoder.same_answer, map(reader.decode, answers), map(decoder.decode, raw))):
                    return replace(result, content=content)
                fault = "its answers were not the decoder's"
        except REFUSALS as error:
            fault = reason(error)
    return _left_raw(result, f"Octavo could not put this model's decoding in the graph: {fault}")


def _left_raw(result: Quantized, cause: str) -> Quantized:
    logger.warning("%s", note := f"The outputs are the model's own, in spite of quant.output=answers, since {cause}.")
    return replace(result, notes=(*result.notes, note))
