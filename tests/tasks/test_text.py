"""Text readers: a tiny one whose answers are known, and PP-OCRv4's on rendered lines."""

import itertools
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from matplotlib import font_manager
from onnx import helper
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import octavo
from octavo.core.errors import OctavoError
from octavo.metrics.text import ErrorRate
from octavo.models.resolve import resolve
from tests.browser import browser, page  # noqa: F401
from tests.datasets.builders import save
from tests.report.builders import compared
from tests.tasks.builders import write_model

STEPS = 12
ALPHABET = "a#, "
CLASSES = 'classes=[a,"#",","," "]'
WORDS = ["invoice", "Total", "1,204.50", "Ill1l", "modern", "0O8B", "quay", "rn/m", "42%", "Vivid", "S5s", "(due)"]


def reader(path, blank_last=False, time_first=False):
    """Reads symbol `i` where row `i` of a column is white, and otherwise the blank."""
    nodes = [
        helper.make_node("Sub", ["image", "one"], ["gap"]),
        helper.make_node("Abs", ["gap"], ["distance"]),
        helper.make_node("Squeeze", ["distance", "channel"], ["rows"]),
        helper.make_node("Transpose", ["rows"], ["columns"], perm=[2, 0, 1] if time_first else [0, 2, 1]),
        helper.make_node("MatMul", ["columns", "w"], ["scores"]),
        helper.make_node("Add", ["scores", "bias"], ["logits"]),
    ]
    w, bias = -50 * np.eye(4, 5, 0 if blank_last else 1, "f4"), -5 * np.eye(5, dtype="f4")[-1 if blank_last else 0]
    weights = {"one": np.ones((), "f4"), "channel": np.array([1]), "w": w, "bias": bias}
    shape = [STEPS, 1, 5] if time_first else [1, STEPS, 5]
    return write_model(path, nodes, [1, 1, 4, STEPS], {"logits": shape}, weights)


def line(path, steps):
    """A character of `steps` for each column, where "-" is the blank."""
    rows = [[255 * (step == symbol) for step in steps.ljust(STEPS, "-")] for symbol in ALPHABET]
    return save(Image.fromarray(np.array(rows, np.uint8)), path)


def lines(folder, rows):
    for index, (steps, _) in enumerate(rows):
        line(folder / f"{index}.png", steps)
    (folder / "list.txt").write_text("".join(f"{index}.png\t{text}\n" for index, (_, text) in enumerate(rows)), "utf-8")
    return folder / "list.txt"


@pytest.mark.parametrize("form", [{}, {"blank_last": True}, {"time_first": True}])
def test_a_ctc_head_is_recognised_and_merges_repeats_but_not_across_a_blank(tmp_path, form):
    (found,) = octavo.predict(
        reader(tmp_path / "m.onnx", **form), [line(tmp_path / "x.png", "-aa-a# ,,")], overrides=[CLASSES]
    )
    assert found.text == "aa# ,"
    assert found.confidence == pytest.approx(1 / (1 + np.exp(-5)), abs=1e-4)


@pytest.mark.parametrize(
    "typed",
    ["a\n#\n,\n \n", "\ufeffa\r\n#\r\n\r\n,\r\n   \r\n", "a#, \n", "-\na\n#\n,\n \n"],
    ids=["whole", "no space", "one line", "blank"],
)
def test_an_alphabet_keeps_its_signs_in_each_form(tmp_path, typed):
    (tmp_path / "keys.txt").write_text(typed, "utf-8", newline="")
    image, alphabet = line(tmp_path / "x.png", "a# ,"), f"classes={tmp_path / 'keys.txt'}"
    assert octavo.predict(reader(tmp_path / "m.onnx"), [image], overrides=[alphabet])[0].text == "a# ,"


def test_errors_are_counted_over_all_characters_and_lines(tmp_path):
    data = lines(tmp_path, [("a-a#", "aa#"), ("a#", "a,#"), ("#a", "a"), (",a#", ",,#")])
    found = octavo.evaluate(reader(tmp_path / "m.onnx"), data, overrides=[CLASSES])
    assert found.metrics == {"cer": 30, "line_accuracy": 25}
    assert found.intervals["cer"][0] < 30 < found.intervals["cer"][1]


def test_without_the_right_alphabet_labels_are_refused_but_two_models_are_compared(tmp_path):
    model, data = reader(tmp_path / "m.onnx"), lines(tmp_path / "data", [("a#", "a#"), ("#", "#")])
    with pytest.raises(OctavoError, match="has no alphabet"):
        octavo.evaluate(model, data)
    with pytest.raises(OctavoError, match=r"expected an alphabet of 4 .* received 2"):
        resolve(model, ["classes=a,b"])
    with pytest.raises(OctavoError, match="received 5"):
        resolve(model, ["classes=a,b,c,d,e"])
    data.unlink()
    assert octavo.evaluate(model, data.parent, reference=model).metrics["line_agreement"] == 100


def test_the_same_reader_passes_and_one_that_misreads_a_symbol_fails(tmp_path):
    texts = ["".join(symbols) for symbols in itertools.product("a#,", repeat=5)][::2]
    data = lines(tmp_path / "data", [("-".join(text), text) for text in texts])
    sound, deaf = reader(tmp_path / "a.onnx"), onnx.load(tmp_path / "a.onnx")
    bias = next(weight for weight in deaf.graph.initializer if weight.name == "bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.array([-5, 0, -9, 0, 0], "f4"), "bias"))
    onnx.save(deaf, tmp_path / "b.onnx")
    assert compared(tmp_path, sound, sound, data, [CLASSES]).verdict.status == "pass"
    result = compared(tmp_path, sound, tmp_path / "b.onnx", data, [CLASSES])
    assert [check.key for check in result.verdict.checks if check.status == "fail"] == ["max_drop", "max_line_drop"]
    assert (result.evaluation.examples[0].finding[:7], result.evaluation.examples[0].right) == ("Lost “#", "float")


def test_the_interval_of_a_rise_in_errors_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        lengths = random.integers(5, 30, 100)
        before = random.binomial(lengths, 0.02)
        after = before + random.binomial(lengths, 0.01)
        drop = ErrorRate(before, lengths).drop_to(ErrorRate(after, lengths))
        covered += drop.low <= -1 <= drop.high
    assert 0.9 < covered / 300 < 0.99


@pytest.fixture
def paddle_reader():
    path = Path(sys.prefix) / "ocr/rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"
    if not path.is_file():
        pytest.skip("needs PP-OCRv4's reader, which `make setup` fetches")
    return path


def rendered(folder, count):
    """Lines of the reader's own size, from sharp to so blurred that its answers are close calls."""
    random, font = np.random.default_rng(count), ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 26)
    texts = [" ".join(random.choice(WORDS, 3)) for _ in range(count)]
    for index, text in enumerate(texts):
        ImageDraw.Draw(image := Image.new("RGB", (320, 48), "ivory")).text((4, 8), text, "navy", font)
        save(image.filter(ImageFilter.GaussianBlur(3 * index / count)), folder / f"{index}.png")
    (folder / "list.txt").write_text("".join(f"{index}.png\t{text}\n" for index, text in enumerate(texts)))
    return texts


def read_plainly(model, folder, count):
    alphabet = next(entry.value for entry in onnx.load(model).metadata_props if entry.key == "character")
    symbols, session = ["", *alphabet.split("\n"), " "], onnxruntime.InferenceSession(model)
    for index in range(count):
        pixels = np.asarray(Image.open(folder / f"{index}.png"), np.float32)[..., ::-1]
        (scores,) = session.run(None, {"x": ((pixels / 255 - 0.5) / 0.5).transpose(2, 0, 1)[None]})
        yield "".join(symbols[best] for best, _ in itertools.groupby(scores[0].argmax(axis=1)))


@cache
def edits(a, b):
    if not a or not b:
        return len(a + b)
    return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))


def test_pp_ocr_in_int8_scores_as_a_plain_decoder_does_and_its_changed_lines_are_shown(paddle_reader, page, tmp_path):  # noqa: F811
    texts, out, report = rendered(tmp_path / "lines", 32), tmp_path / "int8.onnx", tmp_path / "report.html"
    rendered(tmp_path / "other", 5)
    result = octavo.quantize(
        paddle_reader, tmp_path / "other", out, eval_data=tmp_path / "lines/list.txt", report=report
    )
    assert (result.spec.task, result.metric, result.evaluation.samples) == ("text", "cer", 32)
    before, after = (list(read_plainly(model, tmp_path / "lines", 32)) for model in (paddle_reader, out))
    for scores, read in ((result.evaluation.reference, before), (result.evaluation.quantized, after)):
        errors = np.array([edits(*pair) for pair in zip(read, texts, strict=True)])
        assert scores.metrics["cer"].value == pytest.approx(100 * errors.sum() / len("".join(texts)))
        assert scores.metrics["line_accuracy"].value == pytest.approx(100 * (errors == 0).mean())
        assert scores.metrics["cer"].value < 25
    changed = {(old, new) for old, new in zip(before, after, strict=True) if old != new}
    page.goto(report.as_uri())
    shown = [tuple(figure.locator(".answer").all_text_contents()) for figure in page.locator("figure").all()]
    assert len(shown) == min(len(changed), 8) > 0
    assert set(shown) <= changed
