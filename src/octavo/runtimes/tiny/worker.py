"""The process in which tinygrad runs. It answers the runner's requests until the runner goes."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import IO, Any

import numpy as np
from tinygrad.device import Buffer, Device
from tinygrad.engine.jit import TinyJit
from tinygrad.helpers import NUM_CPU_THREADS, GlobalCounters
from tinygrad.tensor import Tensor

from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.runtimes.base import Feed, Lap
from octavo.runtimes.tiny import guard, linked
from octavo.runtimes.tiny.agreement import relative_error
from octavo.runtimes.tiny.messages import Compile, Failure, Request, Run

JITS: dict[Path, Any] = {}


def answer(request: Request) -> object:
    if isinstance(request, Compile):
        return prepare(request)
    jit, inputs = JITS[request.jit], upload(request.feed)
    if isinstance(request, Run):
        return download(jit(**inputs))
    return [lap(jit, inputs) for _ in range(request.runs)]


def prepare(request: Compile) -> tuple[int, int, int, bool]:
    """The JIT's kernels, FLOPs and threads, and whether it was cached."""
    open_device()
    jit = None
    with suppress(Exception):  # a missing or damaged file is compiled again, whatever unpickling raises
        jit = pickle.loads(request.jit.read_bytes())
    cached = jit is not None
    if jit is None:
        with interruptible():
            jit = capture(request)
        with atomic(request.jit) as draft:
            draft.write_bytes(guard.dumps(jit, guard.needed_here() if Device.DEFAULT == "CPU" else []))
    kernels = linked.spread(jit, NUM_CPU_THREADS.value)
    JITS[request.jit], inputs = jit, upload(request.feed)
    GlobalCounters.reset()
    jit(**inputs)
    threads = NUM_CPU_THREADS.value if kernels else 1
    return kernels or GlobalCounters.kernel_count, int(GlobalCounters.global_ops), threads, cached


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets Ctrl-C end this process, since the runner may be waiting in a thread, which Ctrl-C does not reach."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def open_device() -> None:
    try:
        Device[Device.DEFAULT]
    except Exception as error:
        cause = "there is no such device" if isinstance(error, ModuleNotFoundError) else explain(error)
        raise OctavoError(
            f'the device "{os.environ["DEV"]}" did not open: {cause}. Name another, such as CPU, CUDA, AMD or METAL'
        ) from error


def capture(request: Compile) -> Any:
    """Runs the model once as it is and once to record it, each time on another input than the one it is checked on."""
    from octavo.runtimes.tiny.model import open_model

    jit = TinyJit(open_model(request.model, request.feed, request.tuned))
    first, second = ({name: np.roll(value, shift) for name, value in request.feed.items()} for shift in (1, 2))
    direct = download(jit(**upload(first)))
    jit(**upload(second))
    if request.tuned:
        linked.link(jit, upload(second))
    replayed = download(jit(**upload(first)))
    searched = os.environ["JITBEAM"] != "0"  # other kernels add in another order
    if not searched and any(relative_error(*pair) > 1e-6 for pair in zip(direct, replayed, strict=True)):
        raise OctavoError("its JIT replays another answer than the model gives")
    return jit


def lap(jit: Any, inputs: dict[str, Tensor]) -> Lap:
    start = perf_counter()
    outputs = jit(**inputs)
    queued = perf_counter()
    download(outputs)
    return Lap((perf_counter() - start) * 1e3, (queued - start) * 1e3)


def upload(feed: Feed) -> dict[str, Tensor]:
    return {name: _write(value) for name, value in feed.items()}


def _write(value: Array) -> Tensor:
    """Straight into a buffer on a CPU, since scheduling a copy takes longer than a small model."""
    tensor = Tensor(np.array(value, order="C"))
    if Device.DEFAULT != "CPU" or not value.ndim or not value.size:
        return tensor.clone().realize()
    result = Tensor.empty(*value.shape, dtype=tensor.dtype)
    buffer: Any = result.uop.base.buffer
    buffer.ensure_allocated().as_memoryview(force_zero_copy=True)[:] = value.tobytes()
    return result


def download(outputs: dict[str, Tensor]) -> list[Array]:
    """Copies, since the JIT overwrites its outputs on the next call."""
    return [_read(output) for output in outputs.values()]


def _read(output: Tensor) -> Array:
    """Straight from its buffer where it can, since Tensor.numpy() takes as long as a small model."""
    buffer = output.uop.base.realized
    if isinstance(buffer, Buffer) and output.uop.has_buffer_identity() and buffer.dtype.fmt:
        memory = buffer.as_memoryview(allow_zero_copy=True)
        return np.frombuffer(memory, buffer.dtype.fmt).reshape(output.max_shape).copy()
    return np.array(output.numpy())


def explain(error: BaseException) -> str:
    text = " ".join(str(error).split())[:300].rstrip(".")
    return text if isinstance(error, OctavoError) else f"{type(error).__name__}: {text}"


def listen(pipe: IO[bytes], requests: "queue.Queue[Request]") -> None:
    """Ends the process when the runner's end of the pipe closes, even in the middle of a request."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the runner's to handle
    gc.freeze()  # what the imports made never dies, so the collector need not search it
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever tinygrad prints must not mix with the replies
    sys.setrecursionlimit(20_000)  # a deep graph is pickled by recursion
    requests: queue.Queue[Request] = queue.Queue()
    threading.Thread(target=listen, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True).start()
    while True:
        try:
            reply = answer(requests.get())
        except Exception as error:
            reply = Failure(traceback.format_exc() if os.environ.get("OCTAVO_DEBUG") else explain(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
