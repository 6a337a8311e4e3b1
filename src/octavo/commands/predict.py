"""`octavo predict`: a model's labels, boxes or points for some images."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image, PngImagePlugin

from octavo.commands.destination import check_place
from octavo.commands.opening import open_predictor
from octavo.core.caller import callers_state_kept
from octavo.core.errors import OctavoError
from octavo.core.files import atomic
from octavo.datasets.arrays import is_array_file
from octavo.datasets.dataset import Dataset, Record
from octavo.datasets.files import images_under, printable
from octavo.datasets.images import CorruptImage, Skipped, read
from octavo.measure.labels import prepare, shown_classes
from octavo.measure.predictor import Predictor, stream
from octavo.models.example import arrays_in
from octavo.models.resolve import Resolved, resolve
from octavo.tasks.drawing import Canvas
from octavo.tasks.prediction import Prediction

log = logging.getLogger(__name__)

SMALLEST_DRAWN = 128  # a smaller image is enlarged, to make room for its label
_SIGNED = ("Software", "Octavo")  # in each drawing, so that a later one replaces nothing else


@callers_state_kept()
def predict(
    model: str | Path,
    images: str | Path | Sequence[str | Path],
    *,
    draw: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> list[Prediction]:
    """Labels, boxes or points for each image or folder of images; `draw` is a folder for pictures of them.

    A corrupt image is skipped, unless it was the only one.
    """
    paths, draw = [images] if isinstance(images, str | Path) else images, Path(draw) if draw else None
    if len(paths) == 1 and (arrays := arrays_in(str(paths[0]), Path())):
        return _for_arrays(resolve(model, overrides, arrays=arrays), arrays, draw)
    if paths and all(is_array_file(str(path)) for path in paths):
        return [prediction for path in paths for prediction in predict(model, path, draw=draw, overrides=overrides)]
    with open_predictor(resolve(model, overrides)) as predictor:
        return for_images(predictor, paths, draw)


def for_images(predictor: Predictor, paths: Sequence[str | Path], draw: Path | None = None) -> list[Prediction]:
    files = _files(paths)
    if draw and draw.exists() and not draw.is_dir():
        raise OctavoError(f'--draw: expected a folder, received the file "{draw}".')
    if draw:
        check_place(draw, "--draw")
    classes, skipped = shown_classes(predictor), Skipped(len(files))
    if classes and not predictor.classes:
        log.info("The model names no classes: assuming the usual %d. Name yours with -S classes=FILE.", len(classes))
    taken = {file.resolve() for file in files}
    predictions = []
    for file in files:
        try:
            picture = read(file)
        except CorruptImage as error:
            if len(files) == 1:
                raise
            skipped.add(error)
            continue
        sample = predictor.feeder.sample(Record(printable(str(file))), picture)
        (found,) = predictor.answer([sample])
        if found.broken:
            raise OctavoError(f'the output "{found.broken}" holds NaN or infinity for {file}. Check `preprocess`.')
        predictor.check(found)
        predictions.append(predictor.task.display.explain(found.answer, sample, classes))
        if draw:
            longest = SMALLEST_DRAWN if max(picture.size) < SMALLEST_DRAWN else None
            canvas = Canvas(picture, longest)
            predictor.task.display.draw(canvas, found.answer, predictions[-1], sample.image_framing)
            with atomic(_free_name(draw, file, taken)) as draft:
                canvas.image.save(draft, pnginfo=_signature())
    skipped.report()
    if draw:
        log.info("Drew the answers in %s.", draw)
    return predictions


def _for_arrays(model: Resolved, arrays: Dataset, draw: Path | None) -> list[Prediction]:
    if draw:
        raise OctavoError("--draw: arrays have no picture to draw on. Give images, or leave it out.")
    with open_predictor(model, data=arrays) as predictor:
        data = prepare(arrays.holding(replace(record, label=None) for record in arrays.samples), predictor)
        answers = (found for (found,) in stream(data.dataset, [predictor]))
        return [predictor.task.display.explain(found.answer, found.sample, data.classes) for found in answers]


def _files(paths: Sequence[str | Path]) -> list[Path]:
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise OctavoError(f'no image or folder "{path}". Check the path.')
        files += [path / name for name in images_under(path)] if path.is_dir() else [path]
    if not files:
        raise OctavoError(f"expected at least one image, received none in {', '.join(map(str, paths)) or 'the list'}.")
    return files


def _free_name(folder: Path, image: Path, taken: set[Path]) -> Path:
    """The image's own name as a PNG, numbered where that would replace anything but an earlier run's drawing."""
    path, number = folder / f"{image.stem}.png", 1
    while path.resolve() in taken or (path.exists() and not _is_drawing(path)):
        path = folder / f"{image.stem}-{(number := number + 1)}.png"
    taken.add(path.resolve())
    return path


def _signature() -> PngImagePlugin.PngInfo:
    signature = PngImagePlugin.PngInfo()
    signature.add_text(*_SIGNED)
    return signature


def _is_drawing(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as picture:
        return _SIGNED in picture.info.items()
    return False
