"""A model that answers for images, and a stream of its answers in bounded memory."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octavo import runtimes
from octavo.config.spec import Quant, Spec
from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.classes import IMAGENET
from octavo.datasets.dataset import Dataset, Sample
from octavo.datasets.inputs import ImageInput
from octavo.datasets.preprocess import Placement, resize
from octavo.measure.result import JUDGED_RUNTIME
from octavo.runtimes.machine import cores
from octavo.tasks import task_for
from octavo.tasks.base import Outputs

log = logging.getLogger(__name__)

MAX_WORKERS = 8
PIXELS_A_JOB = 1 << 16  # tiny images go to a worker several at a time, since handing one over costs more than it does


def workers() -> int:
    """Even one core has two, so that one decodes while the other waits for a disk or a device."""
    return max(2, min(cores(), MAX_WORKERS))


class Predictor:
    """A loaded model with its preprocessing and decoder. Its outputs are checked before any image is read.

    `recipe` is what Octavo quantized the file by, if it did. Several threads may call `answer` at once.
    """

    def __init__(
        self, path: Path, spec: Spec, base: Path, runtime: str = JUDGED_RUNTIME, recipe: Quant | None = None
    ) -> None:
        self.name = path.name
        self.task = task_for(spec, base)
        # ONNX Runtime takes calls from many threads, and whole images side by side use the cores best.
        shared = runtime == JUDGED_RUNTIME
        self._turn: AbstractContextManager[Any] = nullcontext() if shared else Lock()
        self._runner = runtimes.load(path, runtime, threads=max(1, cores() // workers()) if shared else None)
        try:
            raw = recipe is not None and recipe.input == "uint8" and self._runner.inputs[0].dtype == np.uint8
            self.input = ImageInput.of(self._runner.inputs, spec.preprocess, raw)
            (blank,) = self.outputs([np.full((*self.task.size, 3), spec.preprocess.pad, np.uint8)])
            self.class_count = self.task.class_count(self.task.decode(_finite(blank)))
            self.classes = _classes(spec, self.class_count)
        except BaseException:
            self._runner.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def outputs(self, pixels: Sequence[NDArray[np.uint8]]) -> list[Outputs]:
        """Each image is run alone, unless the model's batch is fixed: in dynamic mode a batch changes the answers."""
        results: list[Outputs] = []
        size, names = self.input.batch, [port.name for port in self._runner.outputs]
        for start in range(0, len(pixels), size):
            batch = pixels[start : start + size]
            feed = {self.input.name: self.input.tensor(batch)}
            with self._turn:
                ran = self._runner.run(feed)
            arrays = {name: value for name, value in zip(names, ran, strict=True) if isinstance(value, np.ndarray)}
            if size > 1 and any(value.shape[:1] != (size,) for value in arrays.values()):
                raise OctavoError(f"{self.name}: its outputs mix the {size} images of its batch. Export it at batch 1.")
            results += [{n: v[i : i + 1] if size > 1 else v for n, v in arrays.items()} for i in range(len(batch))]
        return results

    def answer(self, pictures: Sequence[Image.Image]) -> list["Answered"]:
        resized = [resize(picture, self.input.settings) for picture in pictures]
        return self.answer_resized(resized)

    def answer_resized(self, resized: Sequence[tuple[NDArray[np.uint8], Placement]]) -> list["Answered"]:
        answers = []
        for outputs, (_, placement) in zip(self.outputs([pixels for pixels, _ in resized]), resized, strict=True):
            broken = next((name for name, value in outputs.items() if not _is_finite(value)), None)
            answers.append(Answered(self.task.decode(_finite(outputs) if broken else outputs), placement, broken))
        return answers


@dataclass(frozen=True)
class Answered:
    """`broken` names an output that held NaN or infinity, which were read as zeros."""

    answer: Any
    placement: Placement
    broken: str | None


def stream(dataset: Dataset, predictors: Sequence[Predictor]) -> Iterator[tuple[Sample, list[Answered]]]:
    """Each readable image's answers, in order. Threads read, run and decode a few images ahead of the consumer."""
    height, width = predictors[0].task.size
    step = max(*(predictor.input.batch for predictor in predictors), min(16, PIXELS_A_JOB // (height * width)))
    skipped = images.Skipped(len(dataset))
    pending: deque[Future[_Job]] = deque()

    def finish() -> Iterator[tuple[Sample, list[Answered]]]:
        job = pending.popleft().result()
        for error in job.errors:
            skipped.add(error)
        yield from job.answers

    pool = ThreadPoolExecutor(workers())
    try:
        for start in range(0, len(dataset), step):
            pending.append(pool.submit(_work, dataset, dataset.samples[start : start + step], predictors))
            if len(pending) > 2 * workers():
                yield from finish()
        while pending:
            yield from finish()
    finally:
        pool.shutdown(cancel_futures=True)
    skipped.report()


@dataclass(frozen=True)
class _Job:
    answers: list[tuple[Sample, list[Answered]]]
    errors: list[images.CorruptImage]


def _work(dataset: Dataset, samples: Sequence[Sample], predictors: Sequence[Predictor]) -> _Job:
    readable, errors = [], []
    resized: dict[Any, list[Any]] = {predictor.input.settings: [] for predictor in predictors}
    for sample in samples:
        try:
            picture = images.read(dataset.path(sample))
        except images.CorruptImage as error:
            errors.append(error)
            continue
        readable.append(sample)
        for settings, batch in resized.items():
            batch.append(resize(picture, settings))
    answers = [predictor.answer_resized(resized[predictor.input.settings]) for predictor in predictors]
    return _Job([(sample, list(row)) for sample, *row in zip(readable, *answers, strict=True)], errors)


def _is_finite(value: NDArray[Any]) -> bool:
    """Minus infinity is a sound log-probability."""
    return value.dtype.kind != "f" or bool(value.max(initial=0) < np.inf)


def _finite(outputs: Outputs) -> Outputs:
    return {name: np.nan_to_num(value, posinf=0) for name, value in outputs.items()}


def _classes(spec: Spec, count: int | None) -> tuple[str, ...]:
    """The spec's class names, one for each of the model's classes."""
    assert not isinstance(spec.classes, str), "a resolved spec lists its classes"
    names = spec.classes or ()
    if (len(names), count) == (IMAGENET, IMAGENET + 1):
        log.info("The model has 1,001 classes and 1,000 names: assuming that the first is the background.")
        return ("background", *names)
    if names and count and len(names) != count:
        raise OctavoError(
            f"classes: expected {count:,} names, one for each of the model's classes, received {len(names):,}, "
            f'from "{names[0]}" to "{names[-1]}". Mend the list, or check `decode`.'
        )
    return names
