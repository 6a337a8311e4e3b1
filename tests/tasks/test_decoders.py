"""Each form of output is built by hand to hold one known box."""

from pathlib import Path

import numpy as np
import pytest

from octavo.core.errors import OctavoError
from octavo.tasks import task_named
from octavo.tasks.detection.boxes import suppress
from octavo.tasks.recogniser import ModelInfo
from tests.tasks.builders import spec_of

SIZE = (64, 96)
GRIDS = [(8, 12), (4, 6), (2, 3)]
CELLS = 96 + 24 + 6
ROW = 96 + 1 * 6 + 2  # stride 16, row 1, column 2
BOX = [24, 16, 56, 32]  # centre 40, 24: the middle of that cell
ANCHORS = [[4, 4, 6, 6, 8, 8], [10, 10, 32, 16, 20, 20], [40, 40, 50, 50, 60, 60]]


def decoder(task, outputs, base=Path(), **keys):
    """The decoder that is settled on these outputs, and they by name."""
    named = outputs if isinstance(outputs, dict) else {f"out{at}": x for at, x in enumerate(outputs)}
    values = {name: np.asarray(x) for name, x in named.items()}
    model = ModelInfo(SIZE, values, classes=len(keys.get("classes", ())))
    return task_named(task).decoder(spec_of(task, SIZE, **keys), model, base), values


def decoded(task, outputs, **keys):
    found, values = decoder(task, outputs, **keys)
    return found.decode(values)


def assert_finds(name, outputs, anchors=None, classes=5):
    found, values = decoder("detect", outputs, decode=name, anchors=anchors)
    assert found.decode(values).rows == pytest.approx(np.array([[*BOX, 0.81, 2]]), abs=0.01)
    assert found.decode(values).classes == classes and found.fault(values) is None


def logit(p):
    return np.log(p / (1 - p))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def table(rows, row, values):
    rows = np.zeros((1, rows, len(values)), "f4")
    rows[0, row] = values
    return rows


@pytest.mark.parametrize("name", ["yolov5", "yolov7"])
def test_anchored_boxes_decoded_in_the_graph(name):
    rows = table(3 * CELLS, 7, [40, 24, 32, 16, 0.9, 0, 0.1, 0.9, 0, 0])
    assert_finds(name, [rows])
    assert_finds(name, [rows, np.zeros((1, 3, 8, 12, 10))])
    assert_finds(name, [rows / ([96, 64, 96, 64] + [1] * 6)])


def anchored_heads():
    heads = [np.full((1, 3, 10, *grid), -20, "f4") for grid in GRIDS]
    heads[1][0, 1, [0, 1, 2, 3, 4, 7], 1, 2] = 0, 0, 0, 0, logit(0.9), logit(0.9)
    return heads


@pytest.mark.parametrize(
    "form",
    [
        lambda head: head.reshape(1, 30, *head.shape[3:]),
        lambda head: head.reshape(1, 30, *head.shape[3:]).transpose(0, 2, 3, 1),
        lambda head: head.transpose(0, 1, 3, 4, 2),
        lambda head: sigmoid(head.reshape(1, 30, *head.shape[3:])),
    ],
    ids=["nchw", "nhwc", "five axes", "after the sigmoid"],
)
def test_raw_heads_with_anchors_in_any_order(form):
    heads = [form(head) for head in anchored_heads()]
    assert_finds("yolov7", heads, ANCHORS)
    assert_finds("yolov7", heads[::-1], ANCHORS)
    assert_finds("yolov7", heads[::-1], ANCHORS[::-1])


def test_raw_heads_without_anchors_ask_for_them():
    with pytest.raises(OctavoError, match=r"anchors: expected a row .* 3 raw heads"):
        decoder("detect", [head.transpose(0, 1, 3, 4, 2) for head in anchored_heads()], decode="yolov5")


def test_yolov8_in_the_graph_and_from_raw_heads():
    rows = table(CELLS, ROW, [40, 24, 32, 16, 0, 0, 0.81, 0, 0]).transpose(0, 2, 1)
    assert_finds("yolov8", [rows])
    assert_finds("yolov8", [rows[:, 4:], rows[:, :4]])
    heads = [np.full((1, 69, *grid), -20, "f4") for grid in GRIDS]
    heads[1][0, [1, 16, 17, 33, 48, 49, 66], 1, 2] = 9, 9, 9, 9, 9, 9, logit(0.81)  # 1, 0.5, 1 and 0.5 cells away
    assert_finds("yolov8", heads)
    assert_finds("yolov8", [part for head in heads for part in (head[:, 64:], head[:, :64])])


def test_yolox_as_a_grid_as_heads_and_decoded():
    values = [0.5, 0.5, np.log(2), 0, 0.9, 0, 0, 0.9, 0, 0]
    assert_finds("yolox", [table(CELLS, ROW, values)])
    heads = [np.zeros((1, 10, *grid), "f4") for grid in GRIDS]
    heads[1][0, :, 1, 2] = values
    assert_finds("yolox", heads)
    assert_finds("yolox", [part for head in heads for part in (head[:, 5:], head[:, :4], head[:, 4:5])])
    decoded = table(CELLS, ROW, [40, 24, 32, 16, *values[4:]])
    decoded[0, :, :2] = 40, 24
    assert_finds("yolox", [decoded])


@pytest.mark.parametrize(
    "outputs",
    [
        [[[0, *BOX, 2, 0.81]]],
        [[[[*BOX, 0.81, 2], [0.0] * 6]]],
        [[[[*BOX, 0.81]]], [[2]]],
        [[[2]], np.float32([[BOX]]), [[0.81]]],
        [[[1]], np.float32([[BOX, BOX]]), [[0.81, 0.7]], [[2, 1]]],
    ],
)
def test_nms_inside_the_graph(outputs):
    assert_finds("yolov7", outputs, classes=None)


def test_finished_rows_are_still_read_where_a_quantizer_has_blurred_their_classes():
    rows = np.array([[[*BOX, 0.81, 2.4], [0, 0, 0, 0, 0, 0]]], "f4")
    assert decoded("detect", [rows], decode="yolov8", classes=list("abcde")).rows == pytest.approx(
        np.array([[*BOX, 0.81, 2]])
    )


def test_nms_inside_the_graph_may_give_no_rows():
    assert decoded("detect", [np.zeros((0, 7), "f4")], decode="yolov7").rows.shape == (0, 6)


def test_a_sure_model_of_one_class_is_not_taken_for_nms():
    found = decoded("detect", [table(3 * CELLS, 0, [40, 24, 32, 16, 0.81, 1])], decode="yolov5")
    assert found.rows == pytest.approx(np.array([[*BOX, 0.81, 0]]))


def test_another_familys_outputs_are_refused():
    with pytest.raises(OctavoError, match=r"yolov5 can't read outputs of .out0. \[1, 9, 126\]"):
        decoder("detect", [np.zeros((1, 9, CELLS), "f4")], decode="yolov5")


def test_suppression_keeps_the_best_box_of_each_class_and_place():
    rows = np.array([[0, 0, 10, 10, 0.5, 0], [0, 0, 10, 9, 0.9, 0], [0, 0, 10, 10, 0.4, 1], [5, 0, 15, 10, 0.3, 0]])
    assert suppress(rows)[:, 4].tolist() == [0.9, 0.4, 0.3]


def test_openseeface_adds_its_offsets_to_the_hottest_cell():
    maps = np.zeros((1, 3, 28, 28))
    maps[0, :, 9, 18] = 1, 0.5, sigmoid(0.16)
    assert decoded("landmarks", [maps], decode="openseeface") == pytest.approx(np.array([[95 * (18 / 27 + 0.01), 21]]))


def test_points_come_as_pixels_shares_or_heatmaps():
    heat = np.zeros((1, 1, 8, 12))
    heat[0, 0, 1, 4] = 1
    for output in ([[36, 12]], [[0.375, 0.1875]], [[[36, 12, 5]]], heat):
        assert decoded("landmarks", [output], decode="points").tolist() == [[36, 12]]


def test_an_unknown_decoder_gets_the_near_name():
    with pytest.raises(OctavoError, match='did you mean "yolov8"'):
        decoder("detect", [], decode="yolo8")


@pytest.mark.parametrize(("body", "cause"), [("1 / 0", "raised ZeroDivisionError"), ("[[1, 2, 3]]", r"shape \[1, 3\]")])
def test_a_fault_in_the_users_decoder_is_one_message(tmp_path, body, cause):
    (tmp_path / "mine.py").write_text(f"def decode(outputs):\n    return {body}\n")
    with pytest.raises(OctavoError, match=f"decode: .*{cause}"):
        decoded("detect", [np.zeros(1)], base=tmp_path, decode="mine.py:decode")
