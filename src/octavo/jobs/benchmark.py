"""The benchmark stage: a float file and its quantized one, timed together on one runtime."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from octavo import runtimes
from octavo.measure.benchmark import Benchmark
from octavo.measure.int8_gain import int8_gain
from octavo.measure.profile import profile
from octavo.measure.timing import Timing, interleave
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import CannotRun, Feed, Port, Runner
from octavo.runtimes.feeds import image_shapes, random_feed
from octavo.runtimes.site import open_site

log = logging.getLogger(__name__)


def benchmark(
    reference: Path,
    quantized: ModelFile,
    runtime: str | None = None,
    *,
    threads: int = 1,
    batch: int = 1,
    runs: int | None = None,
    size: tuple[int, int] | None = None,
    example: Feed | None = None,
    host: str | None = None,
) -> Benchmark:
    """`batch` and the image `size` apply where a model leaves them free. A model of arrays is timed on its `example`.

    The gate judges the runtime of the quantized file's target, which is the default here, and must run both files.
    Another runtime that can't run one is a finding, and is recorded. Only the judged one is timed on the
    `host`, and on the target's own device where that works.
    """
    target = quantized.target
    runtime = runtime or target.runtime
    judged = runtime == target.runtime
    batch = batch if target.is_onnx else 1  # its file has a fixed batch, and float must be timed alike
    ready: dict[str, tuple[Runner, Feed]] = {}
    errors = []
    with ExitStack() as stack:
        site = stack.enter_context(open_site(runtime, host if judged else None))
        device = target.device if judged and target.device and site.has_working(target.device) else None
        for role, path in (("reference", reference), ("quantized", quantized.path)):
            try:
                runner = stack.enter_context(site.load(path, device, threads))
                feed = timing_feed(runner.inputs, batch, size, example)
                runner.compile(feed)
                ready[role] = runner, feed
            except CannotRun as error:
                if judged:
                    raise
                log.warning("%s", error)
                errors.append(str(error))
        timed = interleave([runner for runner, _ in ready.values()], [feed for _, feed in ready.values()], runs)
        gain = int8_gain(site) if judged and not device and target.is_onnx else None
    timings: dict[str, Timing] = dict(zip(ready, timed, strict=True))
    profiled = judged and not host and not device and runtimes.runtime_named(runtime).profile is not None
    result = Benchmark(
        runtime=runtime,
        machine=site.machine,
        reference=timings.get("reference"),
        quantized=timings.get("quantized"),
        reference_profile=profile(reference, ready["reference"][1], threads, runtime) if profiled else None,
        quantized_profile=profile(quantized.path, ready["quantized"][1], threads, runtime) if profiled else None,
        int8_gain=gain,
        error=" ".join(errors) or None,
    )
    place, which = (f" at {site.machine.host}", "That") if site.machine.host else ("", "This")
    if timed:
        times = " against ".join(f"{timing.p50_ms:.3g} ms" for timing in timed[::-1])
        log.info("Timed on %s%s: %s.", timed[0].setting, place, times)
    if gain is not None:
        log.info("%s CPU multiplies in int8 at %.2f× of its speed in float.", which, gain)
    return result


def timing_feed(inputs: Sequence[Port], batch: int, size: tuple[int, int] | None, example: Feed | None) -> Feed:
    free = [not isinstance(first, int) for port in inputs for first in port.shape[:1]]
    if example is None:
        return random_feed(inputs, batch if any(free) else None, image_shapes(inputs, batch, size))
    if not all(free):
        return example
    return {name: x[:1].repeat(batch, axis=0) if x.ndim else x for name, x in example.items()}
