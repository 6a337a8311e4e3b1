"""The images whose answers changed, from two models with known answers, as headless Chromium shows them."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from octavo.tasks.drawing import MARK, Canvas
from tests.datasets.builders import class_folders
from tests.report.builders import compared
from tests.tasks.builders import colour_classifier, constant
from tests.tasks.test_shapes import SIDE, coco_labels, fixed, stated, table

ELSEWHERE = (0, 44, 20, 60)


def detector(path, *boxes):
    """Each box is left, top, right, bottom and its class."""
    rows = np.zeros_like(table())
    for cell, (left, top, right, bottom, label) in enumerate(boxes):
        rows[0, :4, cell] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        rows[0, 4 + label, cell] = 0.9 - cell / 10
    return fixed(path, stated("detect"), rows=rows)


def marked(picture):
    """Where the picture has the colour of a mark, as shares of its sides: left, top, right and bottom."""
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.get_attribute("src").partition(",")[2]))), int)
    rows, columns = np.nonzero(np.abs(pixels - MARK).sum(axis=2) < 150)
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / len(pixels) if len(rows) else None


BEE = (16, 16, 48, 32, 1)  # as labelled


@pytest.mark.parametrize(
    ("after", "finding", "right"),
    [
        ([], "1. Lost: bee 90%; the float model was right.", "float"),
        ([BEE, (*ELSEWHERE, 0)], "1. Gained: ant 80%; the float model was right.", "float"),
        ([(16, 24, 48, 40, 1)], "1. Moved: bee 90% to bee 90%; the float model was right.", "float"),
        ([(16, 16, 48, 32, 0)], "1. Relabelled: bee 90% to ant 90%; the float model was right.", "float"),
    ],
)
def test_a_changed_object_is_named_and_judged_by_the_labels(show, tmp_path, after, finding, right):
    models = detector(tmp_path / "a.onnx", BEE), detector(tmp_path / "b.onnx", *after)
    figure = show([compared(tmp_path, *models, coco_labels(tmp_path / "coco"))]).locator("figure").first
    assert figure.locator(".finding").inner_text() == finding
    assert figure.locator("small:has(.right)").inner_text() == f"{right} ✓ right"


def test_a_false_object_that_is_lost_is_marked_and_counts_for_the_quantized_model(show, tmp_path):
    models = detector(tmp_path / "a.onnx", BEE, (*ELSEWHERE, 1)), detector(tmp_path / "b.onnx", BEE)
    for image in coco_labels(tmp_path / "coco").glob("*.png"):
        Image.open(image).convert("L").save(image)  # so that only a mark is pink
    tab = show([compared(tmp_path, *models, tmp_path / "coco")])
    figure = tab.locator("figure").first
    assert figure.locator("small:has(.right)").inner_text() == "quantized ✓ right"
    np.testing.assert_allclose(marked(figure.locator("img").first), np.array(ELSEWHERE) / SIDE, atol=0.06)
    assert marked(figure.locator("img").last) is None
    assert tab.locator("th.number", has_text="objects").count() == 1
    assert tab.locator("tr", has_text="bee").locator(".count").inner_text() == "12"


def test_pictures_grow_with_the_window_and_a_click_enlarges_one(show, page, tmp_path):
    models = detector(tmp_path / "a.onnx", BEE), detector(tmp_path / "b.onnx")
    picture = show([compared(tmp_path, *models, coco_labels(tmp_path / "coco"))]).locator("figure img").first
    wide = picture.bounding_box()["width"]
    assert wide > 400
    picture.click()
    assert picture.bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
    picture.click()
    assert picture.bounding_box()["width"] == wide
    page.set_viewport_size({"width": 600, "height": 800})
    assert 250 < picture.bounding_box()["width"] < 300


def test_a_classifiers_picture_is_shown_once_with_nothing_on_it(show, tmp_path):
    models = colour_classifier(tmp_path / "a.onnx", order=(1, 0, 2)), colour_classifier(tmp_path / "b.onnx")
    result = compared(tmp_path, *models, class_folders(tmp_path / "data"), ["classes=[red,green,blue]"])
    figure = show([result]).locator("figure").first
    assert figure.locator("img").count() == 1
    assert figure.locator("small").all_inner_texts() == ["float ✗ wrong", "quantized ✓ right"]
    assert (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(result.evaluation.examples[0].reference_image)))).min(2).max()
        < 200
    )


def test_landmarks_show_their_drift(show, tmp_path):
    points = np.array([[[10, 10], [20, 40], [50, 30]]])
    models = (
        constant(tmp_path / "a.onnx", points),
        constant(tmp_path / "b.onnx", points + np.array([(0, 0), (24, 0), (0, 0)])),
    )
    (folder := tmp_path / "faces").mkdir()
    Image.new("RGB", (SIDE, SIDE)).save(folder / "face.png")
    figure = show([compared(tmp_path, *models, folder, ["task=landmarks"])]).locator("figure").first
    assert "drift by 8.00" in figure.inner_text()
    assert "Point 1, which is ringed, drifts most: 24.00" in figure.inner_text()
    np.testing.assert_allclose(marked(figure.locator("img").last), np.array([20, 40, 44, 40]) / SIDE, atol=0.03)


def test_beside_masks_each_map_is_named_and_the_one_that_decided_comes_first(show, tmp_path):
    """Both masks fill the left half of the labelled box, but the second model's box ends there too."""
    prototypes = np.zeros((1, 32, 16, 16))
    prototypes[0, 0] = np.where(np.arange(16) < 8, 5, -5)
    whole, half = table(1, *[0] * 31), table(1, *[0] * 31)
    half[0, 0], half[0, 2] = 25, 18
    models = [
        fixed(tmp_path / f"{index}.onnx", stated("segment"), rows=rows, prototypes=prototypes)
        for index, rows in enumerate((whole, half))
    ]
    data = coco_labels(tmp_path / "coco", segmentation=[[16, 16, 32, 16, 32, 32, 16, 32]])
    tab = show([compared(tmp_path, *models, data)])
    assert tab.locator(".figures dt").all_inner_texts()[:2] == ["box mAP: fails", "mask mAP: passes"]
    assert "box map goes from 100.0" in tab.inner_text(".summary").lower()


@pytest.mark.parametrize("size", [(12800, 10), (1, 3000)])
def test_a_very_thin_picture_keeps_a_pixel(size):
    assert sorted(Canvas(Image.new("RGB", size), 720).image.size) == [1, 720]
