"""An ONNX file, in the form that one function gives to its integer steps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from octavo.config.spec import Spec
from octavo.graph import metadata as in_onnx
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed, session
from octavo.graph.metadata import Metadata
from octavo.graph.pixels import find_pixels, take_pixels
from octavo.graph.postprocess import Head, Postprocess
from octavo.quantizer.backends.base import Backend
from octavo.quantizer.backends.onnx.finish import finish_model
from octavo.quantizer.backends.onnx.heads import find_heads
from octavo.quantizer.backends.onnx.steps import StepWriter, WriteInteger
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.targets import Target, target_of


@dataclass(frozen=True)
class OnnxBackend(Backend):
    write_integer: WriteInteger

    def write(self, network: QuantizedNetwork) -> bytes:
        return bytes(finish_model(self.simulator(network).write_all()).SerializeToString(deterministic=True))

    def stamp(self, content: bytes, metadata: Metadata) -> bytes:
        in_onnx.stamp(model := onnx.load_from_string(content), metadata)
        return bytes(model.SerializeToString(deterministic=True))

    def read(self, content: bytes, name: str) -> Metadata | None:
        return in_onnx.read(onnx.load_from_string(content), name)

    def simulator(self, network: QuantizedNetwork) -> StepWriter:
        return StepWriter(network, self.write_integer)

    def heads(self, network: QuantizedNetwork) -> tuple[Head, ...]:
        return find_heads(self.simulator(network).write_all())

    def postprocess(
        self, content: bytes, outputs: Mapping[str, Array], heads: Sequence[Head], source: ir.Model
    ) -> Postprocess:
        return Postprocess(onnx.load_from_string(content), outputs, heads, source)

    def take_pixels(self, content: bytes, spec: Spec) -> tuple[bytes, bool]:
        is_direct = find_pixels(model := ir.from_proto(onnx.load_from_string(content))) is not None
        take_pixels(model, spec.preprocess, spec.quant.layout, cast_first=target_of(spec.quant).compiled)
        return ir.to_proto(model).SerializeToString(), is_direct

    def run(
        self, content: bytes, target: Target, feeds: Iterable[Feed], inner: Sequence[str]
    ) -> Iterator[Mapping[str, object]]:
        """With the runtime's optimizations on, as users will run it: its fusions have faults of their own."""
        model = onnx.load_from_string(content)
        made = {name for node in model.graph.node for name in node.output}
        loaded = session(model, [name for name in inner if name in made], exact_sums=target.exact_sums)
        names = [output.name for output in model.graph.output]
        return (dict(zip(names, loaded.run(names, dict(feed)), strict=True)) for feed in feeds)
