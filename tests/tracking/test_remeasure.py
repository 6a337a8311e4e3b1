"""A champion's real file, measured again beside a new one."""

import numpy as np
import onnx
import pytest

import octavo
from octavo.commands.store import compare
from octavo.jobs import remeasure
from octavo.measure.timing import interleave
from octavo.pipeline.stages.publish import publish_all
from tests.datasets.builders import class_folders, flat, save, tinted
from tests.pipeline.projects import NET, Project
from tests.runtimes.sshd import board  # noqa: F401
from tests.tasks.builders import colour_classifier, red_finder

LENIENT = ["gate.min_speedup=0", "gate.max_size=9", "gate.max_drop=30", "gate.min_float=0", "quant.samples=8"]
NAMES = "classes=red,green,blue"
MIXED_UP = (1, 0, 2)  # red and green


@pytest.fixture(autouse=True)
def speeds(monkeypatch):
    """No outcome hangs on the timer. Both files are really run, and then each round's ratio is `speeds.ratio`, with
    `speeds.scatter` on each time. `speeds.seen` holds the ratios as they came out.
    """

    class Speeds:
        ratio, scatter, seen, random = 1.0, 0.0, [], np.random.default_rng(0)

    def timed(runners, feeds, runs):
        rounds = np.exp(Speeds.random.normal(0, Speeds.scatter, (2, 20))) * [[Speeds.ratio], [1]]
        Speeds.seen.append(np.median(rounds[0] / rounds[1]))
        timings = interleave(runners, feeds, 1)
        return [timing.model_copy(update={"rounds_ms": tuple(ms)}) for timing, ms in zip(timings, rounds, strict=True)]

    monkeypatch.setattr(remeasure, "interleave", timed)
    return Speeds


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("octavo.measure.timing.ROUND_MS", 0.001)
    monkeypatch.setattr("octavo.jobs.benchmark.int8_gain", lambda site: 2.0)
    monkeypatch.setattr("octavo.report.plots.pngs", lambda result: {})


def register(root, scored_on, *settings, metric=None, host=None, **model):
    """Gives the champion's version afterwards."""
    source, calibration = colour_classifier(root / "net.onnx", **model), flat(root / "calibration", 8)
    options = {
        "eval_data": scored_on,
        "register": "net",
        "overrides": [*LENIENT, *settings],
        "metric": metric,
        "host": host,
    }
    assert octavo.quantize(source, calibration, root / "int8.onnx", **options).verdict.eligible
    return octavo.pull("net", root / "pulled.onnx").version


def labelled(root, each=12):
    return class_folders(root / f"labelled-{each}", each, seed=100)


def measured_again():
    return [row for row in compare() if row.verdict == "measured again"]


def test_a_project_that_retrains_on_more_images_has_the_better_model_as_champion_each_time(root):
    project = Project.make(
        root,
        models={"net": NET | {"data": "data/colours", "classes": ["red", "green", "blue"]}},
        quant={"samples": 8},
        gate={"max_drop": 30, "min_float": 0, "max_size": 9},
    )
    (root / "models").mkdir()
    champions = []
    for each, order, width in [(20, MIXED_UP, 16), (30, (0, 1, 2), 16), (40, (0, 2, 1), 24)]:
        class_folders(root / "data/colours", each)
        colour_classifier(root / "models/net.onnx", order=order, width=width)
        project.run_stages()
        ((result, published),) = publish_all(project.workspace)
        assert result.verdict.eligible
        champions.append(published.champion)

    assert champions == [1, 2, 2]
    rows = compare()
    assert [(row.version, row.verdict == "measured again") for row in rows] == [
        (1, False), (2, False), (1, True), (3, False), (2, True)
    ]  # fmt: skip
    assert (rows[4].data_sha256, rows[4].metrics["top1"]) == (rows[3].data_sha256, 100)
    assert [row.float_weights for row in rows].count(rows[0].float_weights) == 2
    assert octavo.pull("net", "out.onnx").retrained == 3
    assert not publish_all(project.workspace)[0][1].new_run and len(compare()) == 5


def test_files_with_the_same_kernels_never_trade_the_alias_under_scattered_timings(root, speeds):
    speeds.scatter = 0.3
    images = labelled(root)
    assert {register(root, images, NAMES, f"quant.samples={count}") for count in range(3, 9)} == {1}
    assert max(speeds.seen) > 1.05  # so the new file did seem faster
    assert not measured_again()
    speeds.ratio = 2
    assert register(root, images, NAMES, "quant.samples=2") == 7


def test_a_lead_in_speed_that_a_second_load_does_not_repeat_is_no_lead(root, speeds, monkeypatch):
    register(root, labelled(root), NAMES)
    timed = remeasure.interleave

    def lucky_once(*arguments):
        speeds.ratio = 1.0 if speeds.seen else 1.2
        return timed(*arguments)

    monkeypatch.setattr(remeasure, "interleave", lucky_once)
    assert (register(root, labelled(root), NAMES, "quant.samples=4"), speeds.seen) == (1, [1.2, 1.0])


def test_a_champion_keeps_its_own_preprocessing_input_form_and_order_of_classes(root):
    # It takes BGR, and so calls red what the model calls blue.
    register(root, labelled(root), "classes=blue,green,red", "preprocess.channels=bgr", "quant.input=uint8")
    assert register(root, labelled(root, 14), NAMES, order=MIXED_UP) == 1
    assert [row.metrics["top1"] for row in measured_again()] == [100]


@pytest.mark.parametrize(("folders", "keys"), [("012", []), ("123", ["labels.offset=-1"])])
def test_numbered_labels_and_their_keys_reach_a_champion_with_another_order_of_classes(root, folders, keys):
    register(root, labelled(root), "classes=green,red,blue", order=MIXED_UP)
    numbered = class_folders(root / "numbered", 12, folders, seed=100)
    assert register(root, numbered, NAMES, *keys, width=24) == 1
    assert [row.metrics["top1"] for row in measured_again()] == [100]


def test_a_champion_without_names_is_measured_again_with_todays_keys(root):
    register(root, class_folders(root / "few", 12, "123", seed=100), "labels.offset=-1", order=MIXED_UP)
    assert register(root, class_folders(root / "more", 14, "123", seed=100), "labels.offset=-1") == 2
    assert [round(row.metrics["top1"]) for row in measured_again()] == [33]


def test_a_champion_gets_a_class_that_came_later_wrong(root):
    images = labelled(root)
    (images / "blue").rename(root / "blue")
    register(root, images, "classes=red,green,other")
    (root / "blue").rename(images / "blue")
    assert register(root, images, "classes=red,green,other,blue", order=(0, 1, None, 2)) == 2
    assert [round(row.metrics["top1"]) for row in measured_again()] == [67]


def test_a_champion_that_cannot_be_scored_on_todays_labels_stays_and_the_cause_is_given(root, client):
    register(root, labelled(root), NAMES)
    renamed = class_folders(root / "renamed", 12, names=("red", "leaf", "sky"), seed=100)
    assert register(root, renamed, "classes=red,leaf,sky", width=24) == 1
    note = client.get_model_version("net", "2").description
    assert "version 1 can't be scored on today's images" in note and "octavo promote net/2" in note


def test_without_labels_other_float_weights_are_not_ranked_and_the_same_are(root, client, speeds):
    images = labelled(root, 20)
    for path in list(images.glob("*/*.png")):
        path.rename(images / path.name)
    register(root, images)
    speeds.ratio = 2
    assert register(root, images, order=MIXED_UP) == 1
    assert "only labelled data can tell" in client.get_model_version("net", "2").description

    next(images.glob("*.png")).unlink()
    assert register(root, images, "quant.samples=4") == 3
    assert [row.metrics["flips"] for row in measured_again()] == [0]


def test_the_users_own_metric_ranks_a_retraining(root):
    def hits(outputs, label):
        return outputs.argmax() == label[0]

    settings = (NAMES, "gate.max_metric_drop=0.3")
    register(root, labelled(root), *settings, metric=hits, order=MIXED_UP)
    assert register(root, labelled(root, 14), *settings, metric=hits) == 2
    assert [round(row.metrics["metric"], 2) for row in measured_again()] == [0.33]

    def halved(outputs, label):
        return hits(outputs, label) / 2

    register(root, labelled(root, 14), *settings, "quant.samples=4", metric=halved)
    assert measured_again()[-1].metrics["metric"] == 0.5


def test_on_a_host_the_champion_is_timed_there_beside_the_new_file(root, board):  # noqa: F811
    register(root, labelled(root), NAMES, order=MIXED_UP)
    assert register(root, labelled(root), NAMES, host=board.name) == 2
    (again,) = measured_again()
    assert again.machine.startswith(f"{board.name}: ")


def test_a_champion_is_measured_again_on_arrays_unless_it_cannot_take_them(root, client):
    def arrays(count, side=16):
        labels = np.arange(count) % 3
        pixels = (
            np.random.default_rng(count).uniform(0, 0.4, (count, 3, side, side)) + np.eye(3)[labels, :, None, None] / 2
        )
        np.savez(path := root / f"{count}.npz", image=pixels.astype("f4"), labels=labels)
        return path

    def put(model, data):
        octavo.quantize(model, data, root / "int8.onnx", register="net", overrides=[*LENIENT, "task=classify"])
        return octavo.pull("net", root / "pulled.onnx").version

    put(colour_classifier(root / "net.onnx", order=MIXED_UP), arrays(60))
    assert put(colour_classifier(root / "net.onnx"), arrays(90)) == 2
    larger = onnx.load(root / "net.onnx")
    for side in larger.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 20
    assert put(larger, arrays(120, 20)) == 2
    assert "version 2 can't be run on today's data" in client.get_model_version("net", "3").description


def test_a_detector_with_the_users_own_decoder_is_measured_again_by_todays(root):
    (root / "decode.py").write_text("def rows(outputs):\n    return outputs[0][:, [1, 2, 3, 4, 6, 5]]\n")
    for count, settings in ((12, []), (14, ["preprocess.interpolation=nearest"])):
        for number in range(count):
            save(tinted(0, 100 + number, (64, 64)), root / f"boxes/images/val/{number}.png")
            (root / "boxes/labels/val").mkdir(parents=True, exist_ok=True)
            (root / f"boxes/labels/val/{number}.txt").write_text("1 0.5 0.5 0.5 0.5\n")
        overrides = [*LENIENT, "task=detect", "decode=decode.py:rows", "classes=ant,bee", *settings]
        model, images = red_finder(root / "net.onnx"), flat(root / "calibration", 8)
        octavo.quantize(
            model, images, root / "int8.onnx", eval_data=root / "boxes", register="net", overrides=overrides
        )
    assert [(row.version, row.metrics["map"]) for row in measured_again()] == [(1, 100)]
