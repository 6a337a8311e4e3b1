"""Judges each model by its gate, and writes the metrics, plots and pages."""

import json
from pathlib import Path

from octavo.core import files
from octavo.datasets.dataset import Dataset
from octavo.jobs.judge import assumption_notes, judge
from octavo.jobs.report import PAGE, write_page, write_plots
from octavo.measure.benchmark import Benchmark
from octavo.measure.result import Evaluation, Quantization, Result
from octavo.pipeline import dag
from octavo.pipeline.context import FINDINGS, SPEC
from octavo.pipeline.planned import Fetched, PlannedModels
from octavo.pipeline.retry import NextExperiment
from octavo.pipeline.workspace import RESULT, Workspace, atomic_folder
from octavo.quantizer.model_file import ModelFile
from octavo.report.plots import overview
from octavo.sources.urls import redact
from octavo.targets import target_of
from octavo.tasks import metric_named


def run(workspace: Workspace) -> None:
    planned = PlannedModels.load(workspace.model_list)
    results = [_result(workspace, planned, name) for name in planned.models]
    models = {name: workspace.model(name, "quantize").relative_to(workspace.folder) for name in planned.models}
    with atomic_folder(workspace.reports / "results") as folders, atomic_folder(workspace.reports / "plots") as plots:
        for result in results:
            result.save(folders / result.name / RESULT)
            write_page([result], folders / result.name / PAGE, models=models)
            for plot in write_plots(result, folders / result.name / "plots"):
                files.write(plots / f"{result.name}-{plot.name}", plot.read_bytes())
        if results:
            files.write(plots / "overview.png", overview(results))
    tradeoff, metrics = workspace.reports / "tradeoff.json", workspace.folder / "metrics.json"
    for path in (workspace.page, tradeoff, metrics):
        files.clear_drafts(path)
    write_page(results, workspace.page, planned.skipped, models)
    points = [{"model": each.name, "size_ratio": each.size_ratio, "speedup": each.speedup.value} for each in results]
    _write_json(tradeoff, points)
    _write_json(metrics, {result.name: _headline(result) | {"verdict": result.verdict.status} for result in results})


def _result(workspace: Workspace, planned: PlannedModels, name: str) -> Result:
    def findings(step: str) -> Path:
        return workspace.output(name, step) / FINDINGS

    entry, fetched = planned.models[name], Fetched.load(workspace.output(name, "export") / SPEC)
    asked = entry.spec
    train, data = None if asked.weights else asked.train, redact(entry.data.source)
    assumed = assumption_notes(fetched.assumed)
    runtimes = dag.runtimes_for(target_of(asked.quant), planned.runtimes)
    benchmarks = [Benchmark.load(findings(f"benchmark-{runtime}")) for runtime in runtimes]
    return judge(
        name,
        fetched.spec.model_copy(
            update={"quant": asked.quant, "gate": asked.gate, "metric": asked.metric, "train": train, "data": data}
        ),
        workspace.model(name, "export"),
        ModelFile(workspace.model(name, "quantize")),
        Dataset.listed(workspace.output(name, "data") / "calibration.json"),
        Dataset.listed(workspace.output(name, "data") / "evaluation.json"),
        [Evaluation.load(findings(f"evaluate-{runtime}")) for runtime in runtimes],
        benchmarks,
        Quantization.load(findings("quantize")),
        NextExperiment(name, next((each.machine.host for each in benchmarks if each.machine.host), None)),
        (*entry.notes, *assumed),
    )


def _headline(result: Result) -> dict[str, float]:
    """Three numbers, since `dvc exp show` gives each a column."""
    drop = result.evaluation.drops.get(result.metric)
    cost = {"drop": drop.value} if drop else {"size_ratio": result.size_ratio}
    numbers = {result.metric: result.score.value, **cost, "speedup": result.speedup.value}
    decimals = max(metric_named(result.metric).decimals, 2)
    return {name: round(value, decimals if name in (result.metric, "drop") else 2) for name, value in numbers.items()}


def _write_json(path: Path, content: object) -> None:
    files.write(path, json.dumps(content, indent=1) + "\n")
