"""The benchmark stage: a float file and its quantized one, timed together on one runtime."""

import logging
from contextlib import ExitStack
from pathlib import Path

from octavo import runtimes
from octavo.measure.benchmark import Benchmark
from octavo.measure.profile import profile
from octavo.measure.result import JUDGED_RUNTIME
from octavo.measure.timing import Timing, interleave
from octavo.runtimes import CannotRun, Feed, Runner
from octavo.runtimes.feeds import image_shapes, random_feed
from octavo.runtimes.machine import fingerprint

log = logging.getLogger(__name__)


def benchmark(
    reference: Path,
    quantized: Path,
    runtime: str = JUDGED_RUNTIME,
    out: Path | None = None,
    *,
    threads: int = 1,
    batch: int = 1,
    runs: int | None = None,
    size: tuple[int, int] | None = None,
) -> Benchmark:
    """`batch` and the image `size` apply where a model leaves them free.

    ONNX Runtime must run both files. Another runtime that can't run one is a finding, and is recorded.
    """
    judged = runtime == JUDGED_RUNTIME
    ready: dict[str, tuple[Runner, Feed]] = {}
    errors = []
    with ExitStack() as stack:
        for role, path in (("reference", reference), ("quantized", quantized)):
            try:
                runner = stack.enter_context(runtimes.load(path, runtime, threads=threads))
                free = not all(isinstance(first, int) for port in runner.inputs for first in port.shape[:1])
                feed = random_feed(runner.inputs, batch if free else None, image_shapes(runner.inputs, batch, size))
                runner.compile(feed)
                ready[role] = runner, feed
            except CannotRun as error:
                if judged:
                    raise
                log.warning("%s", error)
                errors.append(str(error))
        timed = interleave([runner for runner, _ in ready.values()], [feed for _, feed in ready.values()], runs)
    timings: dict[str, Timing] = dict(zip(ready, timed, strict=True))
    result = Benchmark(
        runtime=runtime,
        machine=fingerprint(),
        reference=timings.get("reference"),
        quantized=timings.get("quantized"),
        reference_profile=profile(reference, ready["reference"][1], threads) if judged else None,
        quantized_profile=profile(quantized, ready["quantized"][1], threads) if judged else None,
        error=" ".join(errors) or None,
    )
    if timed:
        log.info("Timed on %s: %s.", timed[0].setting, " against ".join(f"{t.p50_ms:.3g} ms" for t in timed[::-1]))
    if out:
        result.save(out)
    return result
