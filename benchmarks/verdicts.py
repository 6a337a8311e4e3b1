"""How often the gate passes a file on a small labelled sample, beside that file's drop on all the images.

python -m benchmarks.verdicts --model SPEC DATA SAMPLE_SIZE FILE.onnx [FILE.onnx ...] [--model ...]

Samples are drawn with replacement, so the drop on all the images is the true one by construction.
"""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cases import table
from octavo.datasets.layouts import open_dataset
from octavo.gate.accuracy import drop_check
from octavo.measure.labels import prepare
from octavo.measure.predictor import Predictor, stream
from octavo.measure.result import Evaluation, Scores
from octavo.metrics.statistics import UNKNOWN
from octavo.models.resolve import resolve


def evaluation(task, answers) -> Evaluation:
    """From each image's sample, the float model's answer and the file's."""
    ours, theirs, name = task.scoring.accumulator(), task.scoring.accumulator(), task.scoring.with_labels[0].name
    for sample, expected, found in answers:
        ours.against_reference(found, expected)
        ours.against_label(found, sample)
        theirs.against_label(expected, sample)
    unused = Scores(metrics={name: UNKNOWN})
    drops = {name: theirs.statistics()[name].drop_to(ours.statistics()[name])}
    return Evaluation(
        runtime="",
        samples=len(answers),
        reference=unused,
        quantized=unused,
        drops=drops,
        expected_drops=ours.expected_drops(theirs),
    )


def rows(model: str, data: str, size: str, *files: str, draws: int):
    resolved = resolve(model)
    with ExitStack() as stack:
        models = [
            stack.enter_context(Predictor(Path(path), resolved.spec, resolved.base, quantized=index > 0))
            for index, path in enumerate((resolved.path, *files))
        ]
        images = prepare(open_dataset(data, Path()), models[0], need_labels=True).dataset
        answers = [
            (replace(each[0].sample, feed={}), [found.answer for found in each]) for each in stream(images, models)
        ]
    task, random = models[0].task, np.random.default_rng(0)
    metric = task.scoring.with_labels[0]
    for index, file in enumerate(files, 1):
        own = [(sample, found[0], found[index]) for sample, found in answers]
        whole = evaluation(task, own)
        samples = [evaluation(task, [own[at] for at in random.integers(0, len(own), int(size))]) for _ in range(draws)]
        by_labels = [each.model_copy(update={"expected_drops": {}}) for each in samples]
        passed = (
            np.mean([drop_check(resolved.spec, each, metric).status == "pass" for each in group])
            for group in (by_labels, samples)
        )
        drops = (f"{each[metric.name].value:.2f}" for each in (whole.drops, whole.expected_drops))
        yield [resolved.name, Path(file).stem, *drops, *(f"{share:.0%}" for share in passed)]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--model", nargs="+", action="append", required=True)
    options.add_argument("--draws", type=int, default=100)
    arguments = options.parse_args()
    found = [row for given in arguments.model for row in rows(*given, draws=arguments.draws)]
    print(table(["model", "file", "true drop", "expected drop", "passes by labels alone", "passes"], found))


if __name__ == "__main__":
    main()
