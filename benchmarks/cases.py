"""A model with its data, and the ways to quantize and score it."""

import argparse
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.clock import Files, Job
from octavo import runtimes
from octavo.config.spec import Quant, Spec
from octavo.datasets.layouts import open_dataset
from octavo.jobs.calibrate import calibrate
from octavo.jobs.data import Splits, split
from octavo.jobs.export import prepared
from octavo.jobs.quantize import quantize
from octavo.measure.labels import prepare
from octavo.measure.predictor import Predictor, stream
from octavo.models.resolve import resolve
from octavo.runtimes.feeds import random_feed
from octavo.runtimes.machine import fingerprint
from octavo.targets import native_target, target_of

Scores = dict[str, float]

ORT = "onnxruntime"
NATIVE = native_target(fingerprint().cpu_class).name
SHOWN = ("flips", "drift_px", "agreement_map", "sqnr_db")


def parser(description: str) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    found.add_argument("--case", nargs=3, action="append", required=True, metavar=("SPEC", "CALIBRATION", "EVALUATION"))
    found.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="files found here are used again")
    found.add_argument("--limit", type=int, help="score a seeded sample of this many images")
    return found


@dataclass(frozen=True)
class Case:
    name: str
    spec: Spec
    base: Path
    reference: Path
    sets: Splits
    folder: Path

    @classmethod
    def open(cls, model: str, calibration: str, evaluation: str, work: Path) -> "Case":
        resolved = resolve(model)
        sets = split(open_dataset(evaluation, Path()), open_dataset(calibration, Path()), resolved.spec.quant.samples)
        (folder := work / resolved.name).mkdir(parents=True, exist_ok=True)
        return cls(resolved.name, resolved.spec, resolved.base, prepared(resolved), sets, folder)

    def quantized(self, name: str, **recipe: object) -> Path:
        spec = self.spec.model_copy(update={"quant": Quant.model_validate(self.spec.quant.model_dump() | recipe)})
        statistics = self.folder / f"{spec.quant.engine}-{target_of(spec.quant).name}.npz"
        out = self.folder / f"{name}.onnx"
        if not out.exists():
            if not statistics.exists():
                calibrate(self.reference, spec, self.sets.calibration, statistics)
            quantize(self.reference, spec, self.sets.calibration, statistics, out, self.base)
        return out

    def stock(self) -> Path:
        return self.quantized("stock", engine=ORT)

    def scores(self, files: Files, limit: int | None) -> dict[str, Scores]:
        """For each file on its runtime, and for "float", in one pass over the images."""
        files = {"float": (self.reference, ORT), **files}
        with ExitStack() as stack:
            models = [
                stack.enter_context(Predictor(path, self.spec, self.base, on, quantized=name != "float"))
                for name, (path, on) in files.items()
            ]
            data, accumulators = (
                prepare(self.sets.evaluation.first(limit), models[0]),
                [m.task.scoring.accumulator() for m in models],
            )
            for answers in stream(data.dataset, models):
                for accumulator, found in zip(accumulators, answers, strict=True):
                    accumulator.against_reference(found.answer, answers[0].answer)
                    if data.labelled:
                        accumulator.against_label(found.answer, found.sample)
        return {
            name: {metric: statistic.value for metric, statistic in accumulator.statistics().items()}
            for name, accumulator in zip(files, accumulators, strict=True)
        }


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def score(scores: Scores) -> tuple[str, str]:
    """The metric that says how far a file is from float, and its value."""
    metric = next(name for name in SHOWN if name in scores)
    return metric, f"{scores[metric]:.{2 if metric == 'drift_px' else 1}f}"


def on_random_input(batch: int = 1) -> Job:
    def job(_: str, runner: runtimes.Runner):
        return partial(runner.run, random_feed(runner.inputs, batch))

    return job


def heading() -> str:
    machine = fingerprint()
    return f"{machine.cpu} ({machine.cpu_class}), {machine.cores} cores."
