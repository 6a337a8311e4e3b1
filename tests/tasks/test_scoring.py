import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given
from hypothesis import strategies as st

from octavo.datasets.dataset import Record
from octavo.datasets.sample import Sample
from octavo.metrics.classification import ClassScores, TopK
from octavo.metrics.closeness import Closeness
from octavo.metrics.precision import Matcher


def scenes(seed, count=10):
    """Objects, some of them crowds, and detections near them, twice on them, or nowhere."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        corner, n = rng.uniform(0, 60, (8, 2)), rng.integers(0, 7)
        boxes = np.column_stack([corner, corner + rng.uniform(15, 40, (8, 2))])
        objects = np.column_stack([boxes, rng.random(8) < 0.1, rng.integers(0, 3, 8)])
        found = objects[rng.integers(0, 8, rng.integers(0, 12))]
        found[:, :4] += rng.normal(0, 1.5, (len(found), 4))
        found[:, 4] = rng.random(len(found)).astype("f4")
        yield found, objects[:n]


def by_the_library(pairs):
    def collection(side):
        rows = [(image, row) for image, pair in enumerate(pairs) for row in pair[side].tolist()]
        records = [
            {"id": n, "image_id": image, "category_id": int(c), "bbox": [x, y, r - x, b - y], "area": (r - x) * (b - y)}
            | {"score": value, "iscrowd": int(side and value)}
            for n, (image, (x, y, r, b, value, c)) in enumerate(rows, 1)
        ]
        images, categories = [{"id": n} for n in range(len(pairs))], [{"id": n} for n in range(3)]
        return COCO({"images": images, "categories": categories, "annotations": records})

    run = COCOeval_faster(collection(1), collection(0), "bbox")
    run.evaluate(), run.accumulate(), run.summarize()
    return 100 * run.stats[0], 100 * run.stats[1]


def streamed(pairs):
    matcher = Matcher()
    for pair in pairs:
        matcher.add(*pair)
    return matcher.statistic()


@given(st.integers(0, 1000))
def test_streamed_map_is_the_librarys_map(seed):
    pairs = list(scenes(seed))
    precision = streamed(pairs)
    assert (precision.value, precision.at_half().value) == pytest.approx(by_the_library(pairs))


def test_a_weight_of_zero_leaves_an_image_out():
    pairs = list(scenes(0))
    weights = np.float32([[0] * 3 + [1] * 7])
    assert streamed(pairs).weighted(weights)[0] == pytest.approx(by_the_library(pairs[3:])[0])


def test_top1_top5_and_flips():
    accumulator, scores = TopK(), ClassScores(np.float32([9, 9, 8, 7, 6, 5, 4]))
    for label in (0, 1, 4, 5):
        accumulator.against_label(scores, Sample(Record("a", label), {}))
    (
        accumulator.against_reference(scores, scores),
        accumulator.against_reference(scores, ClassScores(scores.values[::-1])),
    )
    values = {name: statistic.value for name, statistic in accumulator.statistics().items()}
    assert (values["top1"], values["top5"], values["flips"]) == (25, 75, 50)
    assert accumulator.per_class() == {0: 100, 1: 0, 4: 0, 5: 0}


def test_streamed_decibels_are_those_of_all_outputs_at_once():
    rng = np.random.default_rng(0)
    reference = rng.normal(50, 1, (6, 40)) + np.arange(6)[:, None]
    actual, accumulator = reference + rng.normal(0, 0.1, reference.shape), Closeness()
    for row, expected in zip(actual, reference, strict=True):
        accumulator.against_reference({"a": expected, "b": row}, {"a": expected, "b": expected})
    decibels = 10 * np.log10(reference.var() / np.mean((actual - reference) ** 2))
    assert accumulator.per_output() == {"a": 150, "b": pytest.approx(decibels)}
    assert accumulator.statistics()["sqnr_db"].value == pytest.approx(decibels)


def test_log_probabilities_of_minus_infinity_are_left_out_of_the_decibels():
    accumulator = Closeness()
    accumulator.against_reference({"y": np.array([-np.inf, 1.1, -0.9])}, {"y": np.array([-np.inf, 1, -1])})
    assert accumulator.per_output()["y"] == pytest.approx(20)
