"""Logs each result to MLflow, registers its file, and ends the run with a table."""

from collections.abc import Sequence
from functools import partial

from octavo.jobs.publish import publish
from octavo.jobs.remeasure import SideBySide
from octavo.measure.result import Result
from octavo.metrics import own_metric
from octavo.pipeline import dag
from octavo.pipeline.context import StageContext
from octavo.pipeline.planned import PlannedModels, StageConfig
from octavo.pipeline.workspace import RESULT, Workspace
from octavo.quantizer.model_file import ModelFile
from octavo.report import summary
from octavo.targets import target_of
from octavo.tracking.registry.publishing import Published
from octavo.tracking.store.names import target_alias


def run(workspace: Workspace) -> None:
    planned = PlannedModels.load(workspace.model_list)
    published = publish_all(workspace)
    print()
    summary.show([result for result, _ in published], planned.skipped)
    print(_next_steps(published, planned))


def publish_all(workspace: Workspace) -> list[tuple[Result, Published]]:
    published = []
    for name in PlannedModels.load(workspace.model_list).models:
        folder, model = workspace.result(name), ModelFile(workspace.model(name, "quantize"))
        result = Result.load(folder / RESULT)
        artifacts = [folder / "report.html", *sorted(folder.glob("plots/*.png"))]
        remeasurer = _remeasurer(workspace, name, result)
        published.append((result, publish(result, model, name, artifacts, workspace.root, remeasurer=remeasurer)))
    return published


def _remeasurer(workspace: Workspace, name: str, result: Result) -> SideBySide:
    """With the images, decoder and metric of the model's `evaluate` stage."""
    used = dag.runtimes_for(target_of(result.spec.quant), PlannedModels.load(workspace.model_list).runtimes)
    step = next(f"evaluate-{listed}" for listed, runtime in used.items() if runtime == result.judged_runtime)
    config = StageConfig.load(workspace.config(name, step))
    stage = StageContext(workspace, name, result.judged_runtime, config, workspace.output(name, step))
    images = partial(stage.images, "evaluation")
    named = config.settings.get("metric")
    metric = own_metric.load(named, stage.base(named))
    return SideBySide(
        result, stage.file("export"), ModelFile(stage.file("quantize")), images, stage.base(result.spec.decode), metric
    )


def _next_steps(published: Sequence[tuple[Result, Published]], planned: PlannedModels) -> str:
    if not published:
        return "" if planned.skipped else "There is no model yet. Add one with: octavo add NAME MODEL --data PATH"
    result, best = max(published, key=lambda pair: pair[1].target_champion is not None)
    reference, what = f"{best.name}/{best.version}", "file"
    if best.target_champion:  # the model's champion may be made for another target
        alias = "" if best.champion == best.target_champion else f"@{target_alias(result.spec.quant.target)}"
        reference, what = best.name + alias, "champion"
    change = "quant.calibration=minmax" if published[0][0].spec.quant.per_channel else "quant.per_channel=true"
    commands = {
        f"octavo pull {reference} -o {result.file_name}": f"take the {what}",
        f"dvc exp run -S {change}": "try another recipe",
        "octavo compare": "set the runs side by side",
        "octavo ui": "browse them in MLflow",
    }
    width = max(map(len, commands))
    lines = (f"  {command:{width}}  # {purpose}" for command, purpose in commands.items())
    return "\n".join(["", "The report is reports/octavo.html. Next:", *lines])
