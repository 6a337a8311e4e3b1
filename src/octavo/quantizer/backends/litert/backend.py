"""A network, or a float model as it is, as a `.tflite` file."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from octavo.config.spec import Quant, Spec
from octavo.graph import metadata as stamped
from octavo.graph.exact.edit import Array, original_name
from octavo.graph.exact.trace import Feed, dims, is_float
from octavo.graph.metadata import Metadata
from octavo.graph.postprocess import Head, Postprocess
from octavo.graph.probe import REFUSALS, CheckFailed
from octavo.quantizer.backends.base import Backend
from octavo.quantizer.backends.litert import tail
from octavo.quantizer.backends.litert.answers import LiteRtPostprocess
from octavo.quantizer.backends.litert.call import Unsupported
from octavo.quantizer.backends.litert.flatbuffer import serialize
from octavo.quantizer.backends.litert.graph import Tensor, View
from octavo.quantizer.backends.litert.integers import add_integer
from octavo.quantizer.backends.litert.pixels import take_pixels
from octavo.quantizer.backends.litert.writer import Writer
from octavo.quantizer.backends.onnx.steps import StepWriter
from octavo.quantizer.backends.ort import steps as ort
from octavo.quantizer.network.feeds import Feeds
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.quantizer.network.rewritten import Network
from octavo.quantizer.network.scheme import Scheme
from octavo.quantizer.network.steps import Kind, Step
from octavo.runtimes.base import CannotRun, RefusedInput
from octavo.runtimes.litert import file
from octavo.runtimes.ort.errors import reason
from octavo.targets import Target, target_of
from octavo.targets.litert import LITERT


class LiteRtBackend(Backend):
    def check(self, model: Path, feed: Feed, scheme: Scheme) -> None:
        network = _in_float(model, feed, scheme)
        if not scheme.target.integer_only:
            _translated(network, (), rounds=False)
            return
        # The steps that can run in integers are the file's, the last ones too.
        tail = [step for step in network.steps if step.last and step.kind is Kind.FLOAT and not step.layer]
        writer = _translated(network, tail, rounds=False)
        floats = [s for s in network.steps if s.kind is Kind.FLOAT and s not in tail and not writer.is_known(s)]
        if floats:
            refused = {step: "Gelu" if step.gelu else step.node.op_type for step in floats}
            raise CannotRun(_refusal(network, writer, refused, "in integers alone", "quant.target=litert"))

    def write(self, network: QuantizedNetwork) -> bytes:
        left = _tail(network) if network.scheme.target.integer_only else ()
        return _finished(_translated(network, left, rounds=True), left)

    def stamp(self, content: bytes, metadata: Metadata) -> bytes:
        return file.pack(file.unpack(content, "the file"), {stamped.KEY: metadata.model_dump_json().encode()})

    def read(self, content: bytes, name: str) -> Metadata | None:
        text = file.entries(file.unpack(content, name)).get(stamped.KEY)
        return None if text is None else stamped.parse(text, name)

    def simulator(self, network: QuantizedNetwork) -> StepWriter:
        """A CPU's plan has the liberties of ONNX Runtime's own kernels, such as a zero point for each channel."""
        return StepWriter(network, ort.write_integer) if network.scheme.cpu else super().simulator(network)

    def postprocess(
        self, content: bytes, outputs: Mapping[str, Array], heads: Sequence[Head], source: ir.Model
    ) -> Postprocess:
        return LiteRtPostprocess(content, outputs, source)

    def take_pixels(self, content: bytes, spec: Spec) -> tuple[bytes, bool]:
        return take_pixels(content, spec.preprocess, for_xnnpack=not target_of(spec.quant).integer_only), False

    def run(
        self, content: bytes, target: Target, feeds: Iterable[Feed], inner: Sequence[str]
    ) -> Iterator[Mapping[str, object]]:
        try:
            yield from super().run(content, target, feeds, inner)
        except CannotRun as error:
            raise CheckFailed(str(error).rstrip(".")) from error


def float_file(model: Path, feed: Feed) -> bytes:
    """The baseline: the graph that a `litert` file has, at this feed's shapes, with nothing rounded."""
    try:
        network = _in_float(model, feed, Scheme.of(Quant(target=LITERT.name)))
    except REFUSALS as error:
        raise RefusedInput(f"{model.name} does not run on this input: {reason(error)}.") from error
    try:
        return _finished(_translated(network, (), rounds=False), ())
    except CannotRun:  # a file that ends at its last layers needs a baseline too
        return _finished(_translated(network, left := _tail(network), rounds=False), left)


def _in_float(model: Path, feed: Feed, scheme: Scheme) -> QuantizedNetwork:
    network = Network.load(model, Feeds.of([feed]), scheme)
    return QuantizedNetwork(network.model, scheme, network.steps)


def _tail(network: QuantizedNetwork) -> list[Step]:
    return [step for step in network.steps if step.last and not step.layer and step not in network.integer]


def _translated(network: QuantizedNetwork, left_out: Collection[Step], rounds: bool) -> Writer:
    """It goes on past a node that it can't write, so that the refusal names them all."""
    writer, refused = Writer(network, rounds), dict[Step, str]()
    for step in (step for step in network.steps if step not in left_out):
        try:
            if step in network.integer:
                add_integer(writer, step)
            else:
                writer.add_float(step)
        except Unsupported as error:
            refused[step] = f"{step.node.op_type} {error}".strip()
            writer.floats |= {value: View.plain(Tensor(dims(value))) for value in step.outputs}
    if refused:
        raise CannotRun(_refusal(network, writer, refused, "for LiteRT", "a quant.target whose file is ONNX"))
    return writer


def _finished(writer: Writer, left_out: Sequence[Step]) -> bytes:
    outputs, rest = list(writer.network.model.graph.outputs), None
    # A file of integers can't give a constant, such as a detector's priors, so its host does.
    if left_out or (writer.network.scheme.target.integer_only and any(writer.known(v) is not None for v in outputs)):
        outputs, rest = tail.cut(writer, left_out)
    for value in outputs:
        writer.give(value)
    return serialize(writer.graph, file.Ends(tuple(writer.transposed), rest).entries())


def _refusal(network: QuantizedNetwork, writer: Writer, refused: Mapping[Step, str], how: str, instead: str) -> str:
    """Names the operators, and the last tensors that don't depend on any of them."""
    beyond: set[ir.Value] = set()
    edge: list[ir.Value] = []
    for step in network.steps:
        if step in refused or not beyond.isdisjoint(step.reads):
            beyond.update(step.outputs)
            edge += step.reads
    names = dict.fromkeys(
        f'"{original_name(value)}"'
        for value in (*edge, *network.model.graph.outputs)
        if value not in beyond and value.producer() and is_float(value) and writer.known(value) is None
    )
    listed = ", ".join(f"{count} {what}" for what, count in Counter(refused.values()).items())
    remedy = f"Cut the model ahead of them with -S 'outputs=[{','.join(names)}]', or choose" if names else "Choose"
    return (
        f"Octavo can't write these operators {how}: {listed}. The first is the node "
        f'"{next(iter(refused)).node.name}". {remedy} {instead}.'
    )
