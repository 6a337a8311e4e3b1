"""An image whose answer changed, as the report shows it."""

import base64
import io
from collections.abc import Sequence

from octavo.datasets.dataset import Dataset, Record
from octavo.measure.predictor import Answered, Predictor
from octavo.measure.result import Example
from octavo.tasks.changes import mark_change
from octavo.tasks.drawing import Canvas

LONGEST = 720  # pixels a side: enough to enlarge on a laptop, and about 70 kB a photograph
LONGEST_IF_TINY = 360


def example(
    data: Dataset,
    record: Record,
    change: float,
    models: tuple[Predictor, Predictor],
    classes: Sequence[str],
    labelled: bool,
) -> Example:
    """`models` are the float one and the quantized one. A sample that is no image gets no pictures."""
    content, display = data.read(record), models[0].task.display
    answers = [model.answer([model.sample(data, record, content)])[0] for model in models]
    before, after = (display.explain(found.answer, found.sample, classes) for found in answers)
    sample, canvases = answers[0].sample, None
    if picture := sample.picture:
        longest = LONGEST if 4 * max(picture.size) >= LONGEST else LONGEST_IF_TINY
        canvases = Canvas(picture, longest, captions=False), Canvas(picture, longest, captions=False)
        for canvas, found, prediction in zip(canvases, answers, (before, after), strict=True):
            display.draw(canvas, found.answer, prediction, found.sample.image_framing)
    marked = mark_change(before, after, canvases, sample, labelled)
    scores = _scores_by_pixel(models[0], answers) if labelled and (record.mask or record.target) else ""
    return Example(
        name=record.name,
        change=change,
        truth=display.label_in_words(record, classes) if labelled else None,
        reference=before.brief(),
        quantized=after.brief(),
        reference_image=_jpeg(canvases[0]) if canvases else "",
        quantized_image=_jpeg(canvases[1]) if canvases else "",
        finding=f"{marked.finding}\n{scores}".strip(),
        right=marked.right,
    )


def _scores_by_pixel(model: Predictor, answers: Sequence[Answered]) -> str:
    """Where each pixel has a label, neither model is simply right, so this gives both their scores on the one image."""
    metric, scores = model.task.scoring.with_labels[0], []
    for found in answers:
        (accumulator := model.task.scoring.accumulator()).against_label(found.answer, found.sample)
        scores.append(metric.show(accumulator.statistics()[metric.name].value))
    return f"By this image's labels, {metric.words} is {scores[0]} for float, and {scores[1]} quantized."


def _jpeg(canvas: Canvas) -> str:
    buffer = io.BytesIO()
    canvas.image.save(buffer, "JPEG", quality=75, subsampling=0)  # subsampling would wash out thin coloured lines
    return base64.b64encode(buffer.getvalue()).decode()
