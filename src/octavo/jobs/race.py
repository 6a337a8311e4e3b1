"""The work of a race: its entries' files are made, and all are scored and timed together."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from octavo import runtimes
from octavo.config.spec import located
from octavo.core import files
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.graph import metadata
from octavo.jobs.benchmark import timing_feed
from octavo.jobs.calibrate import calibrate
from octavo.jobs.entries import Entry, line_up, target_for
from octavo.jobs.evaluate import as_on_stand_ins
from octavo.jobs.quantize import quantize
from octavo.measure.benchmark import Benchmark
from octavo.measure.evaluation import compare_all
from octavo.measure.labels import Prepared
from octavo.measure.predictor import Predictor
from octavo.measure.race import LeftOut
from octavo.measure.timing import interleave
from octavo.metrics import own_metric
from octavo.models.resolve import Resolved
from octavo.quantizer.backends import backend_of
from octavo.quantizer.calibration.collect import Shared
from octavo.quantizer.engines import check_recipe
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.base import CannotRun, Feed, Runner
from octavo.runtimes.machine import Machine
from octavo.runtimes.site import Site, open_site
from octavo.targets import target_of

log = logging.getLogger(__name__)

HEAT_RUNS = 3
# Integers make a model up to about four times as fast, so a runtime whose float is this far behind can't catch up.
HOPELESS = 6.0
HOPELESS_IN_FLOAT = 1.5  # for a runtime that gets no quantized file, so that only the noise of a short heat matters
SMALLEST_GAP_MS = 1.0  # a smaller one may be just the cost of a call


class Track:
    """One race on one machine. `stack` holds its models and connections, and `stem` starts the path of each file.

    An entry that fails moves from `entries` to `left_out`. Only a fault of the reference ends the race.
    """

    def __init__(self, model: Resolved, stem: Path, host: str | None, stack: ExitStack) -> None:
        self._model, self._host, self._stack = model, host, stack
        self._sites: dict[str, Site] = {}
        self._compiling: dict[Entry, Future[object]] = {}
        self.machine: Machine = self._site(runtimes.DEFAULT).machine
        self.entries = line_up(model.spec, stem, self.machine.cpu_class)
        self.left_out: list[LeftOut] = []

    def check_recipes(self) -> None:
        """A recipe that even the default runtime's target lacks is bad input."""
        for entry in self._quantized():
            if entry.runtime == runtimes.DEFAULT:
                check_recipe(entry.spec, self._model.base, arrays=self._model.example is not None)

    def heat(self, reference: Path) -> None:
        """Times the float model briefly on each runtime, and drops those that can't win.

        A JIT compiles for seconds on one core, so it does that while the others are quantized, and has its heat then.
        """
        for entry in self._floats():
            with self._or_left_out(entry):
                title = runtimes.installed(entry.runtime).title
                self._site(entry.runtime)
                log.info("Trying the float model on %s.", title)
                files.write(entry.path, self._float_file(entry, reference))
                self._load(entry)
        self._drop_hopeless([entry for entry in self._floats() if not entry.has_jit])
        pool = ThreadPoolExecutor(1)
        self._compiling = {each: pool.submit(each.runner.time, each.feed, 1) for each in self.entries if each.has_jit}
        pool.shutdown(wait=False)  # if the race is cut short, closing a runner ends its compiler

    def quantize(
        self, reference: Path, images: Dataset, scratch: Path, metric: own_metric.Function | None, scored: Dataset
    ) -> None:
        """Calibrates on `images`. A search follows the user's `metric`, as it will be judged on `scored`."""
        if self._model.spec.quant.searches:  # a search times its trials, which a compiler would disturb
            self._finish_compiling()
        shared: Shared = {}
        base, statistics = self._model.base, scratch / "statistics.npz"
        # A target that fuses activations needs fewer tensors, so it can share the statistics of one that went before.
        entries = sorted(self._quantized(), key=lambda entry: target_of(entry.spec.quant).fuses_activations)
        for number, entry in enumerate(entries, 1):
            with self._or_left_out(entry):
                self._site(entry.runtime)
                check_recipe(entry.spec, base, arrays=self._model.example is not None)
                log.info("Quantizing for %s (%d of %d).", entry.spec.quant.target, number, len(entries))
                spec = located(entry.spec, base)
                calibrate(reference, spec, images, statistics, shared)
                entry.quantization = quantize(reference, spec, images, statistics, entry.path, base, metric, scored)
                self._load(entry)
        self._finish_compiling()

    def score(self, data: Prepared, metric: own_metric.Function | None) -> None:
        """One pass serves all entries. If a runtime fails on some image, each entry gets a pass of its own."""
        with ExitStack() as stack:
            models: dict[Entry, Predictor] = {}
            for entry in list(self.entries):
                with self._or_left_out(entry):
                    recipe = entry.spec.quant if entry.target else None
                    loaded = Predictor(
                        entry.path, entry.spec, self._model.base, entry.runtime, recipe, data.dataset, quantized=True
                    )
                    models[entry] = stack.enter_context(loaded)
            reference = next(model for entry, model in models.items() if entry.is_reference)

            def score(some: Mapping[Entry, Predictor]) -> None:
                scored = [(model, entry.runtime) for entry, model in some.items()]
                for entry, found in zip(some, compare_all(data, scored, reference, metric), strict=True):
                    found = found.model_copy(update={"precision": some[entry].precision})
                    entry.evaluation = as_on_stand_ins(found) if data.dataset.stand_in else found

            try:
                score(models)
            except CannotRun:
                for entry, model in models.items():
                    with self._or_left_out(entry):
                        score({entry: model})

    def final(self) -> Sequence[Entry]:
        """Times all entries in the same rounds, and gives them fastest first."""
        log.info("Timing %d entries in the same rounds.", len(self.entries))
        timings = interleave([each.runner for each in self.entries], [each.feed for each in self.entries])
        for entry, timing in zip(self.entries, timings, strict=True):
            entry.timing = timing
        return sorted(self.entries, key=lambda entry: entry.timing.p50_ms)

    def benchmark(self, entry: Entry) -> Benchmark:
        """A quantized entry's timing beside float's on its runtime, or beside the reference's if that is left out."""
        floats = {each.runtime: each.timing for each in self._floats()}
        before = floats.get(entry.runtime, floats[runtimes.DEFAULT])
        return Benchmark(runtime=entry.runtime, machine=self.machine, reference=before, quantized=entry.timing)

    def own_feed(self, entry: Entry) -> Feed:
        """An input as the entry's file itself takes it."""
        if ModelFile(entry.path).is_onnx:
            return entry.feed
        with runtimes.load(entry.path, threads=1) as runner:
            return runner.for_host(entry.feed)[1]

    def _finish_compiling(self) -> None:
        compiling, self._compiling = self._compiling, {}
        for entry, first_run in compiling.items():
            with self._or_left_out(entry):
                first_run.result()
        if any(entry in self.entries for entry in compiling):
            self._drop_hopeless(self._floats())

    def _drop_hopeless(self, floats: Sequence[Entry]) -> None:
        """Each of these entries that is far behind leaves the race, with its runtime's quantized file."""
        timings = interleave([each.runner for each in floats], [each.feed for each in floats], HEAT_RUNS)
        times = [min(timing.rounds_ms) for timing in timings]  # a busy machine only ever adds time
        # A coarser type than float32 may yet fail the gate, so it sets no pace.
        best = min(ms for ms, timing in zip(times, timings, strict=True) if timing.precision in (None, "f32"))
        for entry, ms in zip(floats, times, strict=True):
            has_target = any(each.runtime == entry.runtime for each in self._quantized())
            if ms > max(best * (HOPELESS if has_target else HOPELESS_IN_FLOAT), best + SMALLEST_GAP_MS):
                slow = f"Dropped early: its float takes {ms:.3g} ms, and another runtime's {best:.3g}."
                # The reference stays, as the yardstick.
                for each in [each for each in self.entries if each.runtime == entry.runtime and not each.is_reference]:
                    self._leave_out(each, slow)

    def _floats(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.target]

    def _quantized(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.target]

    def _site(self, runtime: str) -> Site:
        if runtime not in self._sites:
            runtimes.installed(runtime)  # files are scored here, even if they are timed on a host
            self._sites[runtime] = self._stack.enter_context(open_site(runtime, self._host))
        return self._sites[runtime]

    def _feed(self, runner: Runner) -> Feed:
        return timing_feed(runner.inputs, 1, self._model.spec.preprocess.size, self._model.example)

    def _float_file(self, entry: Entry, reference: Path) -> bytes:
        """The float model as the runtime's own library takes it."""
        target = target_for(entry.runtime, self.machine.cpu_class)
        if target is None or target.is_onnx:
            return reference.read_bytes()
        with runtimes.load(reference, entry.runtime, threads=1) as runner:
            content = runner.for_host(self._feed(runner))[0]
        described = metadata.read(reference)
        return backend_of(target).stamp(content, described) if described else content

    def _load(self, entry: Entry) -> None:
        entry.runner = self._stack.enter_context(self._site(entry.runtime).load(entry.path, None, 1))
        entry.feed = self._feed(entry.runner)
        if not entry.has_jit:
            entry.runner.time(entry.feed, 1)

    @contextmanager
    def _or_left_out(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except (OctavoError, ImportError) as error:  # the second is a runtime whose install is broken
            if entry.is_reference:
                raise
            self._leave_out(entry, str(error))

    def _leave_out(self, entry: Entry, reason: str) -> None:
        self.entries.remove(entry)
        self.left_out.append(LeftOut(runtime=entry.runtime, target=entry.target_name, reason=reason))
