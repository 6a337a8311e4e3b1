"""A file loaded in ONNX Runtime, with its provider and thread count set, checked and logged."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError, did_you_mean
from octavo.core.parallel import cores
from octavo.runtimes import machine
from octavo.runtimes.base import CannotRun, Feed, Options, Port, RefusedInput, Runner
from octavo.runtimes.feeds import describe
from octavo.runtimes.made_for import made_for, warn_of_saturation
from octavo.runtimes.ort.errors import reason
from octavo.runtimes.ort.session import CPU, open_session

log = logging.getLogger(__name__)

DTYPES = {"float": "float32", "double": "float64", "string": "object"}


class OrtRunner(Runner):
    runtime = "onnxruntime"

    def __init__(
        self, path: Path, options: Options, *, exact: bool = False, profile_to: Path | None = None, prepack: bool = True
    ) -> None:
        """`exact` takes integer kernels that can't saturate, whatever the file was made for."""
        self.path, provider = path, find_provider(options.device)
        config = {
            # Threads that spin on after a run take the cores of what runs next, such as the model it is timed against.
            "session.force_spinning_stop": "1",
            "session.disable_prepacking": "0" if prepack else "1",
        }
        threads = options.threads or cores()
        session = partial(_open, path, provider, threads=threads, profile_to=profile_to, config=config)
        self.session = session(exact_sums=exact)
        if provider == CPU and not exact and options.warns:
            stamped = made_for(self.session.get_modelmeta().custom_metadata_map)
            warn_of_saturation(path.name, stamped, machine.fingerprint())
            if (options.target or stamped).exact_sums and not options.for_timing:
                self.session = session(exact_sums=True)
        self.device = short_name(self.session.get_providers()[0])
        self.threads = self.session.get_session_options().intra_op_num_threads
        self.inputs = tuple(_port(path, value) for value in self.session.get_inputs())
        self.outputs = tuple(_port(path, value, strict=False) for value in self.session.get_outputs())
        log.debug("%s: ONNX Runtime %s on %s, %d threads", path.name, ort.__version__, self.device, self.threads)

    def run(self, feed: Feed) -> list[Array]:
        try:
            outputs: list[Array] = self.session.run(None, dict(feed))
        except Exception as error:  # its errors share no base class
            given = ", ".join(f"{name} of {describe(value.shape)}" for name, value in feed.items())
            raise RefusedInput(f"ONNX Runtime could not run {self.path.name} on {given}: {reason(error)}.") from error
        return outputs

    def close(self) -> None:
        self.session = None


def exact_runner(path: Path) -> Runner:
    """On one CPU thread, with integer kernels that can't saturate: the answers that another runtime should give."""
    return OrtRunner(path, Options(threads=1), exact=True)


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def installed_providers() -> dict[str, str]:
    """Their full names, by their short ones in lower case."""
    return {short_name(name).lower(): name for name in ort.get_available_providers()}


def find_provider(device: str | None) -> str:
    """The installed provider that `device` names, in full or short and in any letter case."""
    installed = installed_providers()
    wanted = (device or "cpu").lower().removesuffix("executionprovider")
    if wanted not in installed:
        raise OctavoError(
            f'device: this ONNX Runtime has {", ".join(map(short_name, installed.values()))}, received "{device}"'
            f"{did_you_mean(wanted, installed)} Other providers come with other builds, such as onnxruntime-gpu."
        )
    return installed[wanted]


def _open(path: Path, provider: str, **settings: Any) -> Any:
    try:
        session = open_session(path, provider=provider, **settings)
    except Exception as error:  # its errors share no base class
        raise CannotRun(f"ONNX Runtime could not load {path.name}: {reason(error)}.") from error
    if (used := session.get_providers()[0]) != provider:
        raise OctavoError(
            f"device: expected {short_name(provider)}, but ONNX Runtime fell back to {short_name(used)}. "
            "Install that provider's driver and libraries, or leave --device out."
        )
    return session


def _port(path: Path, value: Any, strict: bool = True) -> Port:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    name = DTYPES.get(element, element)
    if name not in np.sctypeDict:
        if strict:
            raise CannotRun(f'{path.name}: expected a plain tensor as the input "{value.name}", received {value.type}.')
        name = "object"
    shape = tuple(None if isinstance(size, int) and size < 0 else size for size in value.shape)
    return Port(value.name, np.dtype(name), shape)
