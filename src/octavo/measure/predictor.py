"""A model that answers for samples, and a stream of its answers in bounded memory."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from octavo import runtimes
from octavo.config.spec import Quant, Spec
from octavo.core.arrays import Array, Outputs
from octavo.core.errors import OctavoError
from octavo.core.parallel import cores, in_parallel, workers
from octavo.datasets import images
from octavo.datasets.dataset import Content, Dataset, Record
from octavo.datasets.inputs import Feeder, feeder_for
from octavo.datasets.labels.classes import IMAGENET
from octavo.datasets.sample import Sample
from octavo.runtimes.base import Feed
from octavo.targets import target_of
from octavo.tasks import task_named
from octavo.tasks.decoder import Misread
from octavo.tasks.recogniser import ModelInfo

log = logging.getLogger(__name__)

CHECKED = 8  # the first samples, on which a float model's outputs are held to what its decoder expects


@dataclass(frozen=True)
class Answered:
    """A model's answer for a sample. `not_finite` holds those of its `outputs` that have NaN or infinity."""

    sample: Sample
    answer: Any
    outputs: Outputs
    not_finite: Outputs
    broken: str | None  # the first of those that the task can make no sense of

    def less_finite_than(self, reference: "Answered") -> str | None:
        """The first output with NaN or infinity in a place where the reference has a number."""
        for name, values in self.not_finite.items():
            expected = reference.not_finite.get(name)
            if expected is None or np.isnan(values).any():
                return name
            if expected.shape == values.shape and (np.isinf(values) & np.isfinite(expected)).any():
                return name
        return None


class Predictor:
    """A loaded model with its preprocessing and decoder. Its outputs are checked before any sample is read.

    `recipe` is what Octavo quantized the file by, if it did. `data` must be given where it holds arrays. Several
    threads may call `answer` at once.
    """

    def __init__(
        self,
        path: Path,
        spec: Spec,
        base: Path,
        runtime: str = runtimes.DEFAULT,
        recipe: Quant | None = None,
        data: Dataset | None = None,
        quantized: bool = False,
    ) -> None:
        self.name, self.spec = path.name, spec
        self._unchecked = 0 if recipe or quantized else CHECKED
        self.task = task_named(spec.task)
        # Where a runtime takes calls from many threads, whole samples side by side use the cores best.
        shared = runtimes.runtime_named(runtime).thread_safe
        self._turn: AbstractContextManager[Any] = nullcontext() if shared else Lock()
        threads = max(1, cores() // workers()) if shared else None
        self._runner = runtimes.load(path, runtime, threads=threads, target=target_of(recipe) if recipe else None)
        try:
            raw = recipe is not None and recipe.input == "uint8" and self._runner.inputs[0].dtype == np.uint8
            self.feeder = feeder_for(self._runner.inputs, spec.preprocess, raw, bool(data and data.holds_arrays))
            (blank,) = self.outputs([self.feeder.blank() or self._first_feed(data)])
            answers, count = recipe is not None and recipe.output == "answers", len(spec.classes or ()) or None
            model = ModelInfo(spec.preprocess.size, finite(blank), classes=count, answers=answers)
            self.decoder = self.task.decoder(spec, model, base)
            self.class_count = self.task.scoring.class_count(self.decoder.decode(finite(blank)))
            self.classes = _classes(self.decoder.class_names(tuple(spec.classes or ())), self.class_count)
        except BaseException:
            self._runner.close()
            raise

    def _first_feed(self, data: Dataset | None) -> Feed:
        assert data
        return self.sample(data, data.samples[0]).feed

    def sample(self, data: Dataset, record: Record, content: Content | None = None) -> Sample:
        sample = self.feeder.sample(record, data.read(record) if content is None else content)
        return sample.with_files(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    @property
    def precision(self) -> str | None:
        """What the runtime chose for float layers, once the model has run."""
        return self._runner.float_type

    def outputs(self, feeds: Sequence[Feed]) -> list[Outputs]:
        """Each sample is run alone, unless the model's batch is fixed: in dynamic mode a batch changes the answers."""
        results: list[Outputs] = []
        size, names = self.feeder.batch, [port.name for port in self._runner.outputs]
        for start in range(0, len(feeds), size):
            batch = feeds[start : start + size]
            with self._turn:
                ran = dict(zip(names, self._runner.run(self.feeder.join(batch)), strict=True))
            # Sequences come last, so that the users' decoders find each tensor in its place among the tensors.
            arrays = {name: value for name, value in ran.items() if isinstance(value, np.ndarray)}
            if self.task.reads_any_output:
                arrays |= {name: _as_array(value) for name, value in ran.items() if name not in arrays}
            elif size == 1:  # a feed of arrays fills a fixed batch with copies of its one sample
                arrays = {
                    name: x[:1] if x.ndim > 1 and len(x) == _length(batch[0]) else x for name, x in arrays.items()
                }
            results += self._apart(arrays, len(batch)) if size > 1 else [arrays]
        return results

    def answer(self, samples: Sequence[Sample]) -> list[Answered]:
        answers = []
        for sample, outputs in zip(samples, self.outputs([sample.feed for sample in samples]), strict=True):
            not_finite = {name: x for name, x in outputs.items() if x.dtype.kind == "f" and not np.isfinite(x).all()}
            broken = next((name for name, values in not_finite.items() if self._is_broken(values)), None)
            answer = self.decoder.decode(finite(outputs) if broken else outputs)
            answers.append(Answered(sample, answer, outputs, not_finite, broken))
        return answers

    def check(self, found: Answered) -> None:
        """Raises where one of the first answers shows that the model is misread.

        A quantized file is exempt: if it gives nonsense, it must be scored as ruined.
        """
        if self._unchecked and not found.broken:
            self._unchecked -= 1
            if fault := self.decoder.fault(found.outputs):
                read = ", ".join(self.decoder.reading.outputs)
                raise Misread(f"{self.name}: for {found.sample.name}, {read} can't be read as expected. {fault}")

    def check_on(self, data: Dataset) -> None:
        """Checks the first samples now, for where slow work comes before any is scored."""
        for record in data.samples[: self._unchecked]:
            with suppress(images.CorruptImage):  # scoring reports these
                self.check(self.answer([self.sample(data, record)])[0])

    def _apart(self, arrays: Outputs, count: int) -> list[Outputs]:
        """Each sample's part of a batch's outputs. One without the batch axis, such as a constant, goes to all."""
        batched = {name for name, value in arrays.items() if value.shape[:1] == (self.feeder.batch,)}
        if len(batched) < len(arrays) and not self.task.reads_any_output:
            raise OctavoError(
                f"{self.name}: its outputs mix the {self.feeder.batch} images of its batch. Export it at batch 1, "
                'or name the outputs to keep with "outputs:".'
            )
        return [{n: v[i : i + 1] if n in batched else v for n, v in arrays.items()} for i in range(count)]

    def _is_broken(self, values: Array) -> bool:
        """Minus infinity is a sound log-probability for any task."""
        return bool(np.isnan(values).any() or (not self.task.reads_any_output and np.isposinf(values).any()))


def finite(outputs: Outputs) -> Outputs:
    """The outputs with finite numbers in place of NaN and infinity, which a decoder can't take."""
    return {name: np.nan_to_num(x, posinf=0) if x.dtype.kind == "f" else x for name, x in outputs.items()}


def stream(dataset: Dataset, predictors: Sequence[Predictor]) -> Iterator[list[Answered]]:
    """Each readable sample's answers, one for each predictor, in order. Threads work a little ahead of the consumer."""
    step = max(predictor.feeder.samples_a_job() for predictor in predictors)
    jobs = (dataset.samples[start : start + step] for start in range(0, len(dataset), step))
    skipped = images.Skipped(len(dataset))
    for answers, errors in in_parallel(lambda records: _work(dataset, records, predictors), jobs):
        for error in errors:
            skipped.add(error)
        for row in answers:
            for predictor, found in zip(predictors, row, strict=True):
                predictor.check(found)
            yield row
    skipped.report()


def _work(
    dataset: Dataset, records: Sequence[Record], predictors: Sequence[Predictor]
) -> tuple[list[list[Answered]], list[images.CorruptImage]]:
    makers = {predictor.feeder: predictor for predictor in predictors}
    samples: dict[Feeder, list[Sample]] = {feeder: [] for feeder in makers}
    errors = []
    for record in records:
        try:
            content = dataset.read(record)
        except images.CorruptImage as error:
            errors.append(error)
            continue
        for feeder, batch in samples.items():
            sample = makers[feeder].sample(dataset, record, content)
            batch.append(replace(sample, picture=None))  # photographs would fill the memory
    answers = [predictor.answer(samples[predictor.feeder]) for predictor in predictors]
    return [list(row) for row in zip(*answers, strict=True)], errors


def _length(feed: Feed) -> int:
    return next((len(x) for x in feed.values() if x.ndim), 1)


def _as_array(output: Any) -> Array:
    """A sequence of tensors or of maps as one array, and an optional output that is absent as an empty one."""
    items = output if isinstance(output, list) else [] if output is None else [output]
    arrays = [np.asarray(list(item.values()) if isinstance(item, Mapping) else item) for item in items]
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    return np.concatenate([array.ravel() for array in arrays]) if arrays else np.zeros(0, np.float32)


def _classes(names: tuple[str, ...], count: int | None) -> tuple[str, ...]:
    """The spec's class names, one for each of the model's classes."""
    if (len(names), count) == (IMAGENET, IMAGENET + 1):
        log.info("The model has 1,001 classes and 1,000 names: assuming that the first is the background.")
        return ("background", *names)
    if names and count and len(names) != count:
        raise OctavoError(
            f"classes: expected {count:,} names, one for each of the model's classes, received {len(names):,}, "
            f'from "{names[0]}" to "{names[-1]}". Mend the list, or check `decode`.'
        )
    return names
