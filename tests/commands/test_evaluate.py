import csv
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from PIL import Image

import octavo
from octavo.datasets import images
from octavo.datasets.layouts import open_dataset
from octavo.jobs.evaluate import evaluate
from octavo.measure.result import NotFinite
from octavo.quantizer.model_file import ModelFile
from octavo.runtimes.ort.runtime import OrtRunner
from tests.datasets.builders import class_folders, flat, save, tinted
from tests.graph.builders import build
from tests.tasks.builders import colour_classifier, constant, red_finder, scaler, spec_of

NAMED = ["classes=[red,green,blue]", "preprocess.resize=stretch"]
DETECT = ["task=detect", "decode=yolov7", "preprocess.resize=letterbox"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("form", [{}, {"batch": 5}, {"nhwc": True}])
def test_accuracy_overall_and_by_class(tmp_path, form):
    save(tinted(1, 99), class_folders(tmp_path / "d", each=3) / "red/wrong.png")
    found = octavo.evaluate(colour_classifier(tmp_path / "m.onnx", **form), "d", overrides=NAMED)
    assert (found.samples, found.metrics) == (10, {"top1": 90, "top5": 100})
    assert found.per_class == {"red": 75, "green": 100, "blue": 100}


def test_a_messy_folder_scores_as_its_clean_twin(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    forms = [
        lambda image, folder: save(image.transpose(Image.Transpose.ROTATE_90), folder / "0 turned.png", exif=exif),
        lambda image, folder: save(image.convert("CMYK"), folder / "1.TIF"),
        lambda image, folder: save(image.convert("RGBA"), folder / "2 été.PNG"),
        lambda image, folder: save(image, folder / "3.JPEG", format="PNG"),
    ]
    for colour, name in enumerate(("red", "green", "blue")):
        for index, write in enumerate(forms):
            save(tinted(colour, index), tmp_path / f"clean/{name}/{index}.png")
            write(tinted(colour, index), tmp_path / "messy" / name)
    for litter in ("red/._0.png", "red/Thumbs.db", ".DS_Store", "__MACOSX/red/0.png"):
        (tmp_path / "messy" / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "messy" / litter).write_bytes(b"\0\5\26\7")
    model, other = colour_classifier(tmp_path / "m.onnx"), colour_classifier(tmp_path / "o.onnx", width=8)
    clean, messy = (octavo.evaluate(model, data, reference=other, overrides=NAMED) for data in ("clean", "messy"))
    assert clean == messy
    assert clean.samples == 12 and clean.metrics["sqnr_db"] < 60  # which any changed pixel would move


def test_corrupt_images_are_skipped_named_and_counted_up_to_a_share(tmp_path, caplog):
    model, folder = colour_classifier(tmp_path / "m.onnx"), class_folders(tmp_path / "d")
    (folder / "red/0-0.png").write_bytes(b"<html>")
    found = octavo.evaluate(model, "d", overrides=NAMED)
    assert (found.samples, found.skipped) == (11, 1)
    assert "0-0.png: not an image" in caplog.text
    for path in folder.glob("red/*"):
        path.write_bytes(b"")
    with pytest.raises(octavo.OctavoError, match="of 12 images are corrupt"):
        octavo.evaluate(model, "d", overrides=NAMED)


def test_a_limit_is_a_seeded_sample_of_every_class(tmp_path):
    model = colour_classifier(tmp_path / "m.onnx")
    class_folders(tmp_path / "d", each=20)
    found = [octavo.evaluate(model, "d", limit=15, predictions=f"{n}.csv", overrides=NAMED) for n in range(2)]
    assert (found[0].samples, len(found[0].per_class)) == (15, 3)
    assert (tmp_path / "0.csv").read_text() == (tmp_path / "1.csv").read_text()


def test_predictions_keep_names_as_text(tmp_path):
    class_folders(tmp_path / "d", each=1, names=("=1+1", 'a, "b"', "é"))
    (tmp_path / "names.json").write_text('["=1+1", "a, \\"b\\"", "é"]', "utf-8")
    octavo.evaluate(colour_classifier(tmp_path / "m.onnx"), "d", predictions="p.csv", overrides=["classes=names.json"])
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text("utf-8").splitlines()))
    assert [(row["label"], row["prediction"]) for row in rows] == [("'=1+1",) * 2, ('a, "b"',) * 2, ("é",) * 2]


def test_flips_need_no_labels_but_something_is_needed(tmp_path):
    model, swapped = colour_classifier(tmp_path / "m.onnx"), colour_classifier(tmp_path / "s.onnx", order=(0, 2, 1))
    flat(tmp_path / "d", 6)
    assert octavo.evaluate(model, "d", reference=swapped).metrics["flips"] == pytest.approx(200 / 3)
    with pytest.raises(octavo.OctavoError, match=r"no labels.*--reference"):
        octavo.evaluate(model, "d")


def test_a_bare_file_is_fed_as_the_other_model_is(tmp_path):
    colour_classifier(tmp_path / "m.onnx"), flat(tmp_path / "d")
    (tmp_path / "spec.yaml").write_text(
        "source: m.onnx\npreprocess: {channels: bgr, mean: 0.2}\nclasses: [a, b, é]", "utf-8"
    )
    for model, reference in (("spec.yaml", "m.onnx"), ("m.onnx", "spec.yaml")):
        assert octavo.evaluate(model, "d", reference=reference).metrics == {"flips": 0, "sqnr_db": 150}


def test_a_generic_model_is_scored_for_each_output(tmp_path):
    model, reference = scaler(tmp_path / "m.onnx", 1.01, 1.1), scaler(tmp_path / "r.onnx", 1, 1)
    found = octavo.evaluate(model, flat(tmp_path / "d"), reference=reference, overrides=["task=generic"])
    assert found.per_output["out0"] - found.per_output["out1"] == pytest.approx(20, abs=0.01)
    assert found.metrics == {"sqnr_db": found.per_output["out1"]}


def test_nan_names_the_output_and_the_image(tmp_path):
    sound, broken = scaler(tmp_path / "m.onnx", 1), scaler(tmp_path / "r.onnx", np.nan)
    with pytest.raises(octavo.OctavoError, match=r'"out0" holds NaN .* 0\.png'):
        octavo.evaluate(sound, flat(tmp_path / "d"), reference=broken, overrides=["task=generic"])
    assert octavo.evaluate(broken, "d", reference=sound, overrides=["task=generic"]).metrics["sqnr_db"] < 0


def test_infinity_counts_against_a_file_only_where_the_reference_has_a_number(tmp_path):
    padded = constant(tmp_path / "p.onnx", [[1.5, 2.5, -np.inf, np.inf]])
    worse = constant(tmp_path / "w.onnx", [[1.5, -np.inf, -np.inf, np.inf]])
    spec, data = spec_of("generic", (64, 64)), open_dataset(str(flat(tmp_path / "d", 3)), tmp_path)
    assert evaluate(padded, ModelFile(padded), spec, data, tmp_path).not_finite is None
    assert evaluate(padded, ModelFile(worse), spec, data, tmp_path).not_finite == NotFinite(
        samples=3, sample="0.png", output="out"
    )


def test_a_sequence_is_scored_and_so_is_a_constant_beside_a_fixed_batch(tmp_path):
    def model(name, factor):
        text = """g (float[2,3,8,8] x) => (seq(float[2,3,8,8]) y, float[3] c) {
            m = Mul(x, k)\n y = SequenceConstruct(x, m, m)\n c = Identity(three) }"""
        onnx.save(build(text, k=np.float32(factor), three=(3,)), tmp_path / name)
        return name

    found = octavo.evaluate(model("m.onnx", 1.1), flat(tmp_path / "d", 3), reference=model("r.onnx", 1))
    assert found.per_output["c"] == 150 and 5 < found.per_output["y"] < 25


def test_landmarks_drift_in_the_inputs_pixels_with_a_users_decoder_too(tmp_path):
    model, reference = (
        constant(tmp_path / "m.onnx", [[13, 14, 30, 30]]),
        constant(tmp_path / "r.onnx", [[10, 10, 30, 30]]),
    )
    (tmp_path / "mine.py").write_text("def first(outputs):\n    return outputs[0][:, :2]\n")
    for decode, drift in (("points", 2.5), ("mine.py:first", 5)):
        overrides = ["task=landmarks", f"decode={decode}"]
        assert octavo.evaluate(model, flat(tmp_path / "d"), reference=reference, overrides=overrides).metrics == {
            "drift_px": drift
        }


def test_a_detector_is_scored_in_the_images_own_pixels(tmp_path):
    (tmp_path / "labels").mkdir()
    save(Image.new("RGB", (256, 192), "red"), tmp_path / "images/a.png")
    save(Image.new("RGB", (256, 192), "blue"), tmp_path / "images/b.png")
    (tmp_path / "labels/a.txt").write_text(f"1 0.5 0.5 0.5 {128 / 192}")
    model = red_finder(tmp_path / "m.onnx")
    assert octavo.evaluate(model, "images", overrides=DETECT).metrics == {"map": 100, "map50": 100}
    red, blue = octavo.predict(model, "images", draw="drawn", overrides=DETECT)
    assert ([box.box for box in red.boxes], blue.boxes) == ([(64, 32, 192, 160)], ())
    assert images.read(tmp_path / "drawn/a.png").getpixel((64, 100)) != (255, 0, 0)
    assert images.read(tmp_path / "drawn/a.png").getpixel((128, 100)) == (255, 0, 0)


def test_a_detector_without_labels_is_scored_by_agreement(tmp_path):
    save(Image.new("RGB", (64, 64), "red"), tmp_path / "d/a.png")
    near = constant(tmp_path / "n.onnx", [[0, 16, 16, 48, 39, 1, 0.9]])  # an IoU of 0.72 meets 5 of 10 thresholds
    found = octavo.evaluate(near, "d", reference=red_finder(tmp_path / "m.onnx"), overrides=DETECT).metrics
    assert (found["agreement"], found["map50"], found["map"]) == (100, 100, 50)


def test_drawing_replaces_no_input_and_no_other_drawing(tmp_path):
    first, second = save(tinted(0, 0), tmp_path / "d/a.png"), save(tinted(2, 0), tmp_path / "d/a.bmp")
    original = first.read_bytes()
    found = octavo.predict(colour_classifier(tmp_path / "m.onnx"), [first, second], draw="d", overrides=NAMED)
    assert [prediction.labels[0].label for prediction in found] == ["red", "blue"]
    assert first.read_bytes() == original
    assert sorted(path.name for path in first.parent.iterdir()) == ["a-2.png", "a-3.png", "a.bmp", "a.png"]


def test_the_model_is_checked_before_any_image_is_looked_for(tmp_path):
    with pytest.raises(octavo.OctavoError, match="classes"):
        octavo.evaluate(colour_classifier(tmp_path / "m.onnx"), "missing", overrides=["classes=[a,b]"])


def test_decoding_overlaps_inference(tmp_path, monkeypatch):
    """The first image's run ends only if another image is read meanwhile."""
    read, run = images.read, OrtRunner.run
    started, running, overlapped = threading.Event(), threading.Event(), threading.Event()

    def reading(path):
        started.set()
        if running.is_set():
            overlapped.set()
        return read(path)

    def inferring(self, feed):
        if started.is_set() and not running.is_set():
            running.set()
            assert overlapped.wait(60)
        return run(self, feed)

    monkeypatch.setattr(images, "read", reading)
    monkeypatch.setattr(OrtRunner, "run", inferring)
    class_folders(tmp_path / "d", each=40)
    assert octavo.evaluate(colour_classifier(tmp_path / "m.onnx"), "d", overrides=NAMED).samples == 120


PEAK = """
import re, sys, octavo
assert octavo.evaluate("m.onnx", "d", reference="m.onnx", limit=int(sys.argv[1]), overrides=["task=generic"]).samples
print(re.search("VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_ten_times_the_images_take_hardly_more_memory(tmp_path):
    scaler(tmp_path / "m.onnx", 1, 2)  # keeping its outputs would take 120 MB
    image = save(tinted(0, 0), tmp_path / "d/first.bmp")
    for index in range(9999):
        image.with_name(f"{index}.bmp").write_bytes(image.read_bytes())
    _, few, many = (int(subprocess.check_output([sys.executable, "-c", PEAK, str(n)])) for n in (1, 1000, 10_000))
    assert many <= 1.2 * few


@pytest.mark.parametrize(
    ("model", "data", "metric", "expected"),
    [("mobilenetv1", "imagenet-val1300", "top1", 57.6), ("yolox_nano", "coco256/images/val2017", "map", 33.9)],
)
def test_real_models_score_what_an_independent_scorer_found(shared, model, data, metric, expected):
    found = octavo.evaluate(shared / f"specs/{model}.yaml", shared / "data" / data)
    assert found.metrics[metric] == pytest.approx(expected, abs=0.2)


def test_no_output_replaces_a_file_that_the_spec_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    colour_classifier(tmp_path / "m.onnx"), flat(tmp_path, 2)
    (tmp_path / "labels.csv").write_text("0.png,0\n1.png,1\n")
    (tmp_path / "m.yaml").write_text("source: ~/m.onnx\ndata: labels.csv\n")
    with pytest.raises(octavo.OctavoError, match="would be lost"):
        octavo.evaluate("m.yaml", None, predictions="labels.csv")
    with pytest.raises(octavo.OctavoError, match="would be lost"):
        octavo.quantize("m.yaml", ".", "m.onnx")


def test_a_drawing_replaces_no_picture_beside_its_input(tmp_path):
    save(tinted(0, 0), tmp_path / "cat.jpg")
    before = save(tinted(1, 0), tmp_path / "cat.png").read_bytes()
    octavo.predict(colour_classifier(tmp_path / "m.onnx"), "cat.jpg", draw=".")
    assert (tmp_path / "cat.png").read_bytes() == before
    assert (tmp_path / "cat-2.png").exists()


def test_a_reference_with_fewer_classes_is_named(tmp_path):
    model = colour_classifier(tmp_path / "m.onnx", order=(None, None, 0, 1, 2))
    flat(tmp_path, 1)
    (tmp_path / "labels.csv").write_text("0.png,4\n")
    with pytest.raises(octavo.OctavoError, match="can't be compared"):
        octavo.evaluate(model, "labels.csv", reference=colour_classifier(tmp_path / "r.onnx"))


def test_a_faulty_box_is_named_though_the_images_lie_in_subfolders(tmp_path):
    for part in "day", "night":
        flat(tmp_path / "d/images" / part, 1)
        (tmp_path / "d/labels" / part).mkdir(parents=True)
        (tmp_path / "d/labels" / part / "0.txt").write_text("0 12 10 6 6\n")
    with pytest.raises(octavo.OctavoError, match="coordinates from 0 to 1"):
        octavo.evaluate(red_finder(tmp_path / "m.onnx"), "d", overrides=DETECT)


@pytest.mark.parametrize("reference", [None, "m.onnx"])
def test_a_score_near_chance_is_called_a_wrong_baseline_and_a_sound_one_is_not(tmp_path, caplog, reference):
    model, data = colour_classifier(tmp_path / "m.onnx"), class_folders(tmp_path / "d")
    octavo.evaluate(model, data, reference=reference, overrides=NAMED)
    assert "baseline" not in caplog.text
    octavo.evaluate(model, data, reference=reference, overrides=["classes=green,red,blue"])
    assert "The baseline looks wrong: the top-1 of m is 33.3%" in caplog.text
    assert "labels.map" in caplog.text and "channels" in caplog.text


def test_agreeing_with_a_reference_that_has_one_answer_is_doubted(tmp_path, caplog):
    model = constant(tmp_path / "m.onnx", [[0, 1, 0]])
    assert octavo.evaluate(model, flat(tmp_path / "d", 30), reference=model).metrics["flips"] == 0
    assert "nearly every image the same answer" in caplog.text


def test_a_written_file_takes_the_keys_of_labels_from_its_references_spec(tmp_path):
    colour_classifier(tmp_path / "m.onnx", order=(1, 0, 2))
    (tmp_path / "spec.yaml").write_text("source: m.onnx\nlabels: {map: {0: 1, 1: 0}}\n")
    octavo.export("spec.yaml", "out.onnx")
    found = octavo.evaluate("out.onnx", class_folders(tmp_path / "d", 4, "012"), reference="spec.yaml")
    assert found.metrics["top1"] == 100


def test_a_reading_that_goes_against_the_models_names_says_so(tmp_path):
    model, data = colour_classifier(tmp_path / "m.onnx"), class_folders(tmp_path / "d")
    with pytest.raises(octavo.OctavoError, match=r"in sorted order: .* first check the order of `classes`"):
        octavo.evaluate(model, data, overrides=[*NAMED, "preprocess.channels=bgr"])
