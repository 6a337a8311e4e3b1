"""Models that give several labels an image."""

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from sklearn.metrics import average_precision_score

import octavo
from octavo.commands.store import compare
from octavo.jobs.report import write_page
from octavo.metrics.tags import RankingPrecision
from octavo.models.resolve import resolve
from tests.browser import browser, page  # noqa: F401
from tests.datasets.builders import save
from tests.report.builders import compared
from tests.tasks.builders import write_model

NAMES = np.array(["red", "green", "blue"])
CLASSES = "classes=red,green,blue"


def tagger(path, sigmoid=True, bias=(-4, -4, -4)):
    """Gives a tag for each colour that is over half its range."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["means"]),
        helper.make_node("Gemm", ["means", "w", "bias"], ["logits"]),
        helper.make_node("Sigmoid" if sigmoid else "Identity", ["logits"], ["out"]),
    ]
    return write_model(
        path, nodes, [1, 3, 8, 8], {"out": [1, 3]}, {"w": 8 * np.eye(3, dtype="f4"), "bias": np.array(bias, "f4")}
    )


@pytest.fixture
def colours(tmp_path):
    """Plain images, and labels that mostly fit them."""
    random = np.random.default_rng(0)
    levels = random.integers(0, 256, (80, 3))
    truth = levels + random.normal(0, 30, levels.shape) > 128
    for index, colour in enumerate(levels.tolist()):
        save(Image.new("RGB", (8, 8), tuple(colour)), tmp_path / "data" / f"{index}.png")
    rows = [f"{index}.png,{','.join(map(str, row.astype(int)))}\n" for index, row in enumerate(truth)]
    (tmp_path / "data/labels.csv").write_text("".join(["file,red,green,blue\n", *rows]))
    return tmp_path / "data/labels.csv", levels, truth


@pytest.mark.parametrize(("sigmoid", "settings"), [(True, []), (False, ["task=tags"])])
def test_each_tag_has_its_own_probability(tmp_path, sigmoid, settings):
    image = save(Image.new("RGB", (8, 8), "yellow"), tmp_path / "x.png")
    (found,) = octavo.predict(tagger(tmp_path / "m.onnx", sigmoid), [image], overrides=[CLASSES, *settings])
    assert found.tags == ("red", "green")
    assert [round(label.score, 2) for label in found.labels] == [0.98, 0.98, 0.02]


def test_logits_alone_are_a_classifiers(tmp_path):
    assert resolve(tagger(tmp_path / "m.onnx", sigmoid=False)).spec.task == "classify"


def test_map_is_scikit_learns(tmp_path, colours):
    data, levels, truth = colours
    found = octavo.evaluate(tagger(tmp_path / "m.onnx"), data, overrides=[CLASSES])
    expected = 100 * average_precision_score(truth, levels, average=None)
    assert found.per_class == pytest.approx(dict(zip(NAMES, expected, strict=True)))
    assert found.intervals["map"][0] < found.metrics["map"] == pytest.approx(expected.mean())


def test_ties_and_weights_count_as_in_scikit_learn():
    random = np.random.default_rng(0)
    scores, truth, weights = (
        random.integers(0, 4, (50, 4)),
        random.random((50, 4)) < 0.4,
        random.integers(0, 3, (1, 50)),
    )
    expected = 100 * average_precision_score(truth, scores, sample_weight=weights[0])
    assert RankingPrecision(scores, truth, len(truth)).weighted(weights)[0] == pytest.approx(expected)


def test_a_file_that_ranks_alike_but_loses_tags_fails_and_the_page_shows_which(tmp_path, colours, page):  # noqa: F811
    data, levels, truth = colours
    models = tagger(tmp_path / "a.onnx"), tagger(tmp_path / "b.onnx", bias=(-4, -4, -9))
    result = compared(tmp_path, *models, data, [CLASSES])
    given = levels > 127.5
    assert result.evaluation.quantized.metrics["tag_agreement"].value == pytest.approx(
        100 * given[:, :2].sum() / given.sum()
    )
    assert [check.key for check in result.verdict.checks if check.status == "fail"] == ["min_tag_agreement"]
    page.goto(write_page([result], tmp_path / "report.html").as_uri())
    assert set(page.locator(".finding").all_inner_texts()) == {"Lost: blue."}
    assert page.locator("tr", has_text="blue").locator(".count").inner_text() == str(truth[:, 2].sum())


def test_it_is_quantized_gated_and_logged(tmp_path, colours, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [CLASSES, "gate.min_speedup=0", "gate.max_size=9", "quant.samples=16"]
    result = octavo.quantize(
        tagger(tmp_path / "m.onnx"), colours[0], "int8.onnx", overrides=settings, register="tagger"
    )
    assert (result.metric, result.verdict.status != "fail") == ("map", True)
    (row,) = compare([])
    assert row.metrics["map"] == result.score.value > 80
