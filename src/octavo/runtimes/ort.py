"""ONNX Runtime, with its provider and thread count set, checked and logged."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.formats import TARGET_KEY
from octavo.runtimes import machine
from octavo.runtimes.base import CannotRun, Feed, Options, Port, Runner
from octavo.runtimes.feeds import describe
from octavo.runtimes.ort_errors import reason

log = logging.getLogger(__name__)

CPU = "CPUExecutionProvider"
NO_SATURATION = "session.x64quantprecision"
DTYPES = {"float": "float32", "double": "float64", "string": "object"}


class OrtRunner(Runner):
    runtime = "onnxruntime"

    def __init__(self, path: Path, options: Options, settings: Any = None, exact: bool = False) -> None:
        """`settings` are session options to start from. `exact` takes integer kernels that can't saturate."""
        if options.beam:
            raise OctavoError("BEAM search belongs to tinygrad. Add --runtime tinygrad, or leave --beam out.")
        self.path, provider = path, find_provider(options.device)
        settings = _configure(settings or ort.SessionOptions(), options.threads or machine.cores())
        self.session = _open(path, settings, provider)
        target = self.session.get_modelmeta().custom_metadata_map.get(TARGET_KEY)
        if exact or target == "accelerator":
            # Full-range weights saturate x86's 16-bit sums, which no accelerator does.
            settings.add_session_config_entry(NO_SATURATION, "1")
            self.session = _open(path, settings, provider, _unshared(path))
        elif target == machine.VNNI and provider == CPU:
            _warn_without_vnni(path.name, machine.fingerprint())
        self.device = short_name(self.session.get_providers()[0])
        self.threads = self.session.get_session_options().intra_op_num_threads
        self.inputs = tuple(_port(path, value) for value in self.session.get_inputs())
        self.outputs = tuple(_port(path, value, strict=False) for value in self.session.get_outputs())
        log.debug("%s: ONNX Runtime %s on %s, %d threads", path.name, ort.__version__, self.device, self.threads)

    def run(self, feed: Feed) -> list[NDArray[Any]]:
        try:
            outputs: list[NDArray[Any]] = self.session.run(None, dict(feed))
        except Exception as error:  # its errors share no base class
            given = ", ".join(f"{name} of {describe(value.shape)}" for name, value in feed.items())
            raise CannotRun(f"ONNX Runtime could not run {self.path.name} on {given}: {reason(error)}.") from error
        return outputs

    def close(self) -> None:
        self.session = None


def load(path: Path, options: Options) -> Runner:
    return OrtRunner(path, options)


def exact_runner(path: Path) -> Runner:
    """On one CPU thread, with integer kernels that can't saturate: the answers that another runtime should give."""
    return OrtRunner(path, Options(threads=1), exact=True)


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def find_provider(device: str | None) -> str:
    """The installed provider that `device` names, in full or short and in any letter case."""
    installed: dict[str, str] = {short_name(name).lower(): name for name in ort.get_available_providers()}
    wanted = (device or "cpu").lower().removesuffix("executionprovider")
    if wanted not in installed:
        raise OctavoError(
            f'device: this ONNX Runtime has {", ".join(map(short_name, installed.values()))}, received "{device}"'
            f"{did_you_mean(wanted, installed)} Other providers come with other builds, such as onnxruntime-gpu."
        )
    return installed[wanted]


def _configure(settings: Any, threads: int) -> Any:
    settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
    settings.log_severity_level = 4  # its errors reach us as exceptions
    # Threads that spin on after a run take the cores of whatever runs next, such as the model that it is timed against.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def _open(path: Path, settings: Any, provider: str, content: bytes | None = None) -> Any:
    try:
        session = ort.InferenceSession(content or path, settings, providers=[provider], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise CannotRun(f"ONNX Runtime could not load {path.name}: {reason(error)}.") from error
    if (used := session.get_providers()[0]) != provider:
        raise OctavoError(
            f"device: expected {short_name(provider)}, but ONNX Runtime fell back to {short_name(used)}. "
            "Install that provider's driver and libraries, or leave --device out."
        )
    return session


def _unshared(path: Path) -> bytes | None:
    """The model with a copy of each int8 constant for each use. None where none is used twice.

    To avoid saturation, the runtime rewrites each layer's weights and zero point, and fails on any that it meets again.
    """
    import onnx

    model = onnx.load(path, format="protobuf")
    signed = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    seen, copies = set(), 0
    for node in model.graph.node:
        for index, name in enumerate(node.input):
            if name in signed and name in seen:
                copies += 1
                model.graph.initializer.append(signed[name])
                model.graph.initializer[-1].name = node.input[index] = f"{name}/copy_{copies}"
            seen.add(name)
    return model.SerializeToString() if copies else None


@cache
def _warn_without_vnni(name: str, here: machine.Machine) -> None:
    if here.cpu_class.startswith("x86") and here.cpu_class != machine.VNNI:
        log.warning(
            "%s was made for x86-vnni, and this CPU is %s: its sums can saturate here, which gives wrong answers. "
            "Quantize with quant.target=portable for this machine.",
            name,
            here.cpu_class,
        )


def _port(path: Path, value: Any, strict: bool = True) -> Port:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    name = DTYPES.get(element, element)
    if name not in np.sctypeDict:
        if strict:
            raise CannotRun(f'{path.name}: expected a plain tensor as the input "{value.name}", received {value.type}.')
        name = "object"
    shape = tuple(None if isinstance(size, int) and size < 0 else size for size in value.shape)
    return Port(value.name, np.dtype(name), shape)
