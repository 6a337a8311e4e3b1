"""A model with its data, and the ways to quantize and score it."""

import argparse
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from octavo.config.spec import Quant, Spec
from octavo.datasets.layouts import open_dataset
from octavo.jobs.calibrate import calibrate
from octavo.jobs.data import Splits, split_once
from octavo.jobs.export import prepared
from octavo.jobs.quantize import quantize
from octavo.measure.evaluation import prepare
from octavo.measure.predictor import Predictor, stream
from octavo.models.resolve import resolve

Scores = dict[str, float]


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
        sets = split_once(
            open_dataset(calibration, Path()), open_dataset(evaluation, Path()), resolved.spec.quant.samples
        )
        (folder := work / resolved.name).mkdir(parents=True, exist_ok=True)
        return cls(resolved.name, resolved.spec, resolved.base, prepared(resolved), sets, folder)

    def quantized(self, name: str, **recipe: object) -> Path:
        spec = self.spec.model_copy(update={"quant": Quant.model_validate(self.spec.quant.model_dump() | recipe)})
        out, statistics = self.folder / f"{name}.onnx", self.folder / f"{spec.quant.engine}.npz"
        if not out.exists():
            if not statistics.exists():
                calibrate(self.reference, spec, self.sets.calibration, statistics)
            quantize(self.reference, spec, self.sets.calibration, statistics, out, self.base)
        return out

    def scores(self, files: Mapping[str, tuple[Path, str]], limit: int | None) -> dict[str, Scores]:
        """For each file on its runtime, and for "float", in one pass over the images."""
        files = {"float": (self.reference, "onnxruntime"), **files}
        with ExitStack() as stack:
            models = [stack.enter_context(Predictor(path, self.spec, self.base, on)) for path, on in files.values()]
            data, tallies = prepare(self.sets.evaluation.first(limit), models[0]), [m.task.tally() for m in models]
            for answers in stream(data.dataset, models):
                for tally, found in zip(tallies, answers, strict=True):
                    tally.against_reference(found.answer, answers[0].answer)
                    if data.labelled:
                        tally.against_label(found.answer, found.sample)
        return {
            name: {metric: statistic.value for metric, statistic in tally.statistics().items()}
            for name, tally in zip(files, tallies, strict=True)
        }


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
