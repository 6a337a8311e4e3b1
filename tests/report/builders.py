"""Results for two models whose difference is known."""

from octavo.datasets.layouts import open_dataset
from octavo.gate.accuracy import judged_metrics
from octavo.gate.evidence import Evidence
from octavo.gate.speed import Speed
from octavo.gate.verdict import decide
from octavo.jobs.evaluate import evaluate
from octavo.models.resolve import resolve
from octavo.quantizer.model_file import ModelFile
from tests.tracking.builders import around, model_file, result_for


def compared(folder, before, after, data, overrides=()):
    """The result for `after`, as if it were the quantized file of `before`."""
    spec = resolve(before, overrides).spec
    evaluation = evaluate(before, ModelFile(after), spec, open_dataset(str(data), folder), folder)
    verdict = decide(spec, Evidence(evaluation, Speed(around(2, 0.1), "x86-avx2"), 0.25))
    metric = judged_metrics(spec, evaluation)[0].name
    found = {"spec": spec, "evaluations": (evaluation,), "verdict": verdict, "metric": metric}
    return result_for(model_file(folder)).model_copy(update=found)
