"""The stages that run once for each model: files in, one call into `jobs`, files out.

Each function imports its own job, because every stage is a new process and pays for what it imports.
"""

import shutil

from octavo.config.spec import Spec
from octavo.pipeline.context import FINDINGS, SPEC, STATISTICS, WEIGHTS, StageContext
from octavo.pipeline.planned import Fetched
from octavo.pipeline.workspace import MODEL
from octavo.quantizer.model_file import ModelFile
from octavo.sources.kinds import kind
from octavo.sources.urls import redact
from octavo.targets import target_of


def data(context: StageContext) -> None:
    from octavo.datasets.layouts import open_dataset
    from octavo.jobs.data import split

    config, entry = context.config, context.config.data
    assert entry
    source = open_dataset(entry.source, context.workspace.root, entry.sha256)
    separate = open_dataset(entry.calibration, context.workspace.root) if entry.calibration else None
    sets = split(source, separate, config.samples, train=config.trains, limit=config.limit)
    if sets.train:
        sets.train.save(context.out / "train.json")
    sets.calibration.save(context.out / "calibration.json")
    sets.evaluation.save(context.out / "evaluation.json")


def train(context: StageContext) -> None:
    from octavo.jobs.train import train

    spec = Spec(**context.config.settings)
    train(spec, context.base(spec.source), context.images("train"), context.out / WEIGHTS)


def fetch(context: StageContext) -> None:
    from octavo.models.resolve import resolve_spec

    typed, root = Spec(**context.config.settings), context.workspace.root
    # The user's code may come from an experiment's snapshot, but their other files lie in the project itself.
    paths = {key: value for key in ("weights", "classes") if isinstance(value := getattr(typed, key), str)}
    places = {key: str(root / path) for key, path in paths.items() if kind(path, root) == "file" and path[0] != "~"}
    if context.config.trains:
        places["weights"] = str(context.workspace.output(context.model, "train") / WEIGHTS)
    base = context.base(typed.source) if kind(typed.source, root) == "factory" else root
    resolved = resolve_spec(typed.model_copy(update=places), base, context.model, arrays=context.arrays())
    shutil.copyfile(resolved.path, context.out / MODEL)

    spec = resolved.spec.model_copy(update={"weights": typed.weights and redact(typed.weights)})
    Fetched(spec=spec, sha256=resolved.sha256, assumed=resolved.assumed).save(context.out / SPEC)


def export(context: StageContext) -> None:
    from octavo.graph.load import is_quantized
    from octavo.jobs.export import check_exclusions, export
    from octavo.models.resolve import Resolved

    fetched, path = context.fetched("fetch"), context.file("fetch")
    resolved = Resolved(
        path,
        fetched.spec,
        context.model,
        sha256=fetched.sha256,
        quantized=is_quantized(path),
        example=context.example(path),
    )
    export(resolved, context.out / MODEL)
    check_exclusions(context.out / MODEL, context.quant())
    fetched.save(context.out / SPEC)


def calibrate(context: StageContext) -> None:
    from octavo.jobs.calibrate import calibrate

    calibrate(context.file("export"), context.spec(), context.images("calibration"), context.out / STATISTICS)


def quantize(context: StageContext) -> None:
    from octavo.jobs.quantize import quantize
    from octavo.measure.labels import prepare
    from octavo.measure.predictor import Predictor
    from octavo.metrics import own_metric

    spec, images, scored = context.spec(), context.images("calibration"), context.images("evaluation")
    # Labels that don't fit would stop `evaluate` anyway. This spares the wait.
    with Predictor(context.file("export"), spec, context.base(spec.decode), data=scored) as model:
        prepare(scored, model)
    statistics = context.workspace.output(context.model, "calibrate") / STATISTICS
    out = (context.out / MODEL).with_suffix(target_of(spec.quant).suffix)
    metric = own_metric.load(spec.metric, context.base(spec.metric))
    found = quantize(context.file("export"), spec, images, statistics, out, context.base(spec.decode), metric, scored)
    found.save(context.out / FINDINGS)


def _runtime(context: StageContext, quantized: ModelFile) -> str | None:
    """None stands for the file's own; see `dag.runtimes_for`."""
    return context.runtime if quantized.is_onnx else None


def evaluate(context: StageContext) -> None:
    from octavo.jobs.evaluate import evaluate
    from octavo.metrics import own_metric

    spec, images = context.spec(), context.images("evaluation")
    reference, quantized = context.file("export"), ModelFile(context.file("quantize"))
    metric = own_metric.load(spec.metric, context.base(spec.metric))
    runtime, base = _runtime(context, quantized), context.base(spec.decode)
    evaluation = evaluate(reference, quantized, spec, images, base, runtime, context.config.limit, metric)
    evaluation.save(context.out / FINDINGS)


def benchmark(context: StageContext) -> None:
    from octavo.jobs.benchmark import benchmark

    reference, asked = context.file("export"), context.config.benchmark
    benchmark(
        reference,
        quantized := ModelFile(context.file("quantize")),
        _runtime(context, quantized),
        threads=asked.threads,
        batch=asked.batch,
        runs=asked.runs,
        host=asked.host,
        size=context.spec().preprocess.size,
        example=context.example(reference),
    ).save(context.out / FINDINGS)
