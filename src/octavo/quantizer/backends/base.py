"""What a back end has to do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from octavo import runtimes
from octavo.config.spec import Spec
from octavo.core.errors import OctavoError
from octavo.core.scratch import scratch_folder
from octavo.graph.exact.edit import Array
from octavo.graph.exact.trace import Feed
from octavo.graph.metadata import Metadata
from octavo.graph.postprocess import Head, Postprocess
from octavo.graph.probe import CheckFailed
from octavo.quantizer.backends import qdq
from octavo.quantizer.backends.onnx.steps import StepWriter
from octavo.quantizer.network.quantized import QuantizedNetwork
from octavo.quantizer.network.scheme import Scheme
from octavo.targets import Target


class Backend(ABC):
    @abstractmethod
    def write(self, network: QuantizedNetwork) -> bytes:
        """The file. It raises `CheckFailed` where a plainer form of the network may succeed."""

    @abstractmethod
    def stamp(self, content: bytes, metadata: Metadata) -> bytes:
        """The file with Octavo's metadata in it."""

    @abstractmethod
    def read(self, content: bytes, name: str) -> Metadata | None:
        """None where Octavo did not write the file. `name` is for messages."""

    def check(self, model: Path, feed: Feed, scheme: Scheme) -> None:  # noqa: B027 - most can write any model
        """Refuses a float model that it could not write, before any work is spent on it."""

    def simulator(self, network: QuantizedNetwork) -> StepWriter:
        """What gives fitting the inputs of each layer: by default, the network in QDQ form on ONNX Runtime."""
        return StepWriter(network, qdq.write_integer)

    def heads(self, network: QuantizedNetwork) -> tuple[Head, ...]:
        """The file's last layers, from which `quant.output: answers` can decode."""
        return ()

    def postprocess(
        self, content: bytes, outputs: Mapping[str, Array], heads: Sequence[Head], source: ir.Model
    ) -> Postprocess:
        """What a task writes its decoding with, behind the file's outputs."""
        raise CheckFailed("this kind of file can't hold it")

    def take_pixels(self, content: bytes, spec: Spec) -> tuple[bytes, bool]:
        """The file for `quant.input: uint8`, and whether its first layer reads the pixels as its own integers."""
        raise OctavoError(f'quant.input: a file for {spec.quant.target} takes no pixels. Leave "quant.input" at float.')

    def run(
        self, content: bytes, target: Target, feeds: Iterable[Feed], inner: Sequence[str]
    ) -> Iterator[Mapping[str, object]]:
        """The file's outputs for each feed, by name, with those of the `inner` tensors that its runtime can show."""
        with scratch_folder() as folder:
            (path := folder / f"model{target.suffix}").write_bytes(content)
            with runtimes.load(path, target.runtime, threads=1, target=target) as runner:
                names = [port.name for port in runner.outputs]
                yield from (dict(zip(names, runner.run(feed), strict=True)) for feed in feeds)
