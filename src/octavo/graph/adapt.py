"""Makes a file runnable as its spec asks, and finds out what it takes and gives."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from octavo.config.spec import Frozen, Spec
from octavo.core.arrays import Array
from octavo.core.errors import OctavoError
from octavo.graph import anchors, batch, boundary, cut, external, image_input, load, opset, probe, shapes, tidy, walk
from octavo.graph.passes import run_checked
from octavo.graph.variants import with_variants
from octavo.runtimes.ort.errors import reason

MODEL, TRIAL = "model.onnx", "trial.npz"


class Facts(Frozen):
    """What one run showed. `fault` says why the model cannot be run on images."""

    takes_image: bool = False
    channels: int | None = None
    pixels: bool = False  # the input is uint8, so the graph does its own normalising
    sides: tuple[int | None, int | None] = (None, None)
    batch: int = 1
    gained_batch: bool = False  # the source's input has no batch axis, and MODEL's has
    operators: tuple[str, ...] = ()
    last_operators: dict[str, str] = {}  # by output
    likeness: float = 0.0
    normalises: boundary.Normalises | None = None
    outputs: tuple[str, ...] = ()  # their names; the values are in the file TRIAL
    anchors: tuple[tuple[float, ...], ...] | None = None
    fault: str | None = None
    broken: bool = False  # it is an image model, and failed on an image


def adapt(path: Path, spec: Spec, size: tuple[int, int] | None, folder: Path, for_images: bool = False) -> Facts:
    """Writes MODEL into the folder only where the file will not do as it is. `size` is for sides that are free."""
    proto = load.parse(path)
    inlined, quantized = bool(external.locations(proto, path)), load.is_quantized(proto)
    del proto
    model = load.load(path)
    outdated = not opset.loads(opset.OLDEST, model.ir_version)
    freed = shapes.free_negative_sizes(model)
    try:
        tidy.tidy(model)
        batched = for_images and batch.add_axis(model)
        found = _anchors(model, spec, size)
        model, reshaped = _reshape(model, spec, size)
    except (ir.passes.PassError, ValueError) as error:
        raise OctavoError(f"{path} is not a valid ONNX model: {reason(error)}. Export it again.") from error
    original = model
    if not quantized:
        model = shapes.refreshed(model) or model
        model = batch.thaw(model, size) or model
    if inlined or outdated or freed or batched or reshaped or model is not original:
        (folder / MODEL).write_bytes(ir.serde.serialize_model(model).SerializeToString())
    operators = tuple(sorted({node.op_type for node in model.graph.all_nodes()}))
    seen = {"anchors": found, "operators": operators, "last_operators": boundary.last_operators(model)}
    return _facts(model, size, folder).model_copy(update=seen | {"gained_batch": batched})


def trial_outputs(facts: Facts, folder: Path) -> probe.Arrays:
    if not facts.outputs:
        return {}
    with np.load(folder / TRIAL) as saved:
        return dict(zip(facts.outputs, saved.values(), strict=True))


def _anchors(model: ir.Model, spec: Spec, size: tuple[int, int] | None) -> tuple[tuple[float, ...], ...] | None:
    if not spec.outputs or spec.anchors:
        return None
    return anchors.from_tail(model, spec.outputs, size)


def _reshape(model: ir.Model, spec: Spec, size: tuple[int, int] | None) -> tuple[ir.Model, bool]:
    """The cut comes first, since what it removes may be all that blocks another opset."""
    if spec.opset and not (spec.opset >= opset.OLDEST and opset.loads(spec.opset)):
        raise OctavoError(
            f"opset: expected {opset.OLDEST} (the first with per-channel quantization) to {opset.newest()} "
            f"(the last that this ONNX Runtime loads), received {spec.opset}."
        )
    if spec.outputs:
        cut.cut(model, spec.outputs)
    if spec.shapes:
        shapes.fix(model, spec.shapes)
    current = walk.opset(model)
    # The runtime cannot run these as they stand, so there are no outputs to compare.
    unrunnable = 0 < current < 7 or (current > opset.OLDEST and not opset.loads(current))
    if unrunnable:
        opset.convert(model, spec.opset or (opset.OLDEST if current < 7 else opset.newest()))
    elif spec.opset not in (None, current):
        from octavo.graph.prepare import converting

        model, _ = run_checked(model, [converting(spec.opset)], with_variants(model, probe.working_feed(model, size)))
    return model, bool(spec.outputs or spec.shapes or unrunnable or walk.opset(model) != current)


def _facts(model: ir.Model, size: tuple[int, int] | None, folder: Path) -> Facts:
    try:
        image = image_input.find(model)
    except OctavoError as error:
        return Facts(fault=str(error))
    pixels, sides = image.dtype == ir.DataType.UINT8, (image.height, image.width)
    facts = Facts(
        takes_image=True, channels=image.channels, pixels=pixels, sides=sides, normalises=boundary.normalises(model)
    )
    if size is None and None in facts.sides:
        fault = 'the model\'s input has a free height or width. Choose them, as in -S "preprocess.size=[224,224]".'
        return facts.model_copy(update={"fault": fault})
    try:
        results = probe.run(model, feed := probe.feed(model, size))
    except probe.RunError as error:
        fault = (
            f'ONNX Runtime cannot run the model: {error}. Check "shapes:" and preprocess.size, cut before that node '
            'with "outputs:", or export the model again.'
        )
        return facts.model_copy(update={"fault": fault, "broken": True})
    np.savez(folder / TRIAL, *(x.astype(str) if x.dtype.hasobject else x for x in results.values()))
    likeness = _correlation(feed[image.name], next(iter(results.values()), np.zeros(0)))
    return facts.model_copy(update={"outputs": tuple(results), "batch": image.batch or 1, "likeness": likeness})


def _correlation(given: Array, made: Array) -> float:
    if made.shape != given.shape or made.dtype.kind not in "fiu" or not np.isfinite(made).all() or not np.ptp(made):
        return 0.0
    return float(np.corrcoef(given.ravel(), made.ravel())[0, 1])
