"""Which decoder reads a detector: by the family that `decode` names, and the form of the model's outputs."""

from octavo.config.spec import Spec
from octavo.tasks.detection import detr, grids, heads, rows, tables
from octavo.tasks.detection.box_decoder import BoxDecoder
from octavo.tasks.recogniser import ModelInfo

YOLOS = tuple(heads.FAMILIES)
DETRS = ("detr", "rtdetr")
FINISHED = ("rows", "torchvision", "tensorflow")


def box_decoder(spec: Spec, model: ModelInfo, extras: int = 0) -> BoxDecoder:
    """Each YOLO and DETR is also exported with its last steps in the graph, and then gives finished rows."""
    if spec.decode in FINISHED or rows.are_finished(spec, model, extras):
        return rows.Rows(spec, model, extras)
    if spec.decode in DETRS:
        return detr.Queries(spec, model)
    read = [model.values.get(name) for name in spec.reading.outputs or model.values]
    # Many exports give their raw heads beside the table that the graph decoded.
    form = spec.reading.form or ("table" if any(x is not None and x.ndim == 3 for x in read) else "heads")
    return tables.Table(spec, model, extras) if form == "table" else heads.FAMILIES[spec.decode](spec, model)


def fitting(model: ModelInfo) -> list[str]:
    """The values of `decode` that fit the model's graph, shapes and metadata."""
    if model.anchors:
        return ["yolov5"]
    if "rtdetr" in f"{model.properties.get('head')} {model.properties.get('description')}".lower().replace("-", ""):
        return ["rtdetr"]
    if not model.values or model.size is None:
        return []
    if finished := rows.family(model):
        return ["yolov8" if model.stated_task else finished]
    first = next(iter(model.values.values()))
    if first.ndim == 3 and grids.per_cell(first, model.size, grids.STRIDES[:2]):
        return tables.families(first, model)
    found = detr.family(model) or ("yolov8" if model.stated_task == "detect" else None)
    return [found] if found else []
