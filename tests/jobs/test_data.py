import os
import shutil
import sys
from pathlib import Path

import pytest

from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import Dataset
from octavo.datasets.layouts import open_dataset
from octavo.jobs import data as job
from octavo.jobs.data import data
from tests.datasets.builders import class_folders, flat, save


def split_once(source, eval_data, base, samples):
    return job.split_once(open_dataset(source, base), eval_data and open_dataset(eval_data, base), samples)


def hashes(dataset):
    return {sample.sha256 for sample in dataset.samples}


def test_sets_are_disjoint_and_hold_every_image(tmp_path):
    class_folders(tmp_path / "d", each=20)
    sets = data("d", tmp_path, samples=16, train=True)
    assert (len(sets.train), len(sets.calibration), len(sets.evaluation)) == (42, 16, 18)
    assert hashes(sets.calibration) <= hashes(sets.train)
    assert len(hashes(sets.train) | hashes(sets.evaluation)) == 60
    assert {sample.label for sample in sets.calibration.samples} == {0, 1, 2}


@pytest.mark.parametrize("train", [True, False])
def test_the_number_of_calibration_images_changes_no_other_set(tmp_path, train):
    class_folders(tmp_path / "d", each=20)
    few, many = (data("d", tmp_path, samples=samples, train=train) for samples in (8, 24))
    assert (few.train, few.evaluation) == (many.train, many.evaluation)
    assert few.calibration.samples == many.calibration.samples[:8]
    assert not hashes(many.calibration) & hashes(many.evaluation)


def test_a_data_sets_own_splits_are_kept(tmp_path):
    class_folders(tmp_path / "d/train", each=6), class_folders(tmp_path / "d/test", each=2, seed=50)
    for sets in (data("d", tmp_path), split_once("d", None, tmp_path, 256)):
        assert {sample.name.split("/")[0] for sample in sets.calibration.samples} == {"train"}
        assert [sample.name.split("/")[0] for sample in sets.evaluation.samples] == ["test"] * 6


def test_a_manifest_is_the_same_in_any_folder_and_opens_after_a_move(tmp_path):
    class_folders(tmp_path / "a/d")
    shutil.copytree(tmp_path / "a", tmp_path / "b é")
    for project in ("a", "b é"):
        data("d", tmp_path / project).evaluation.save(tmp_path / f"{project}.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b é.json").read_bytes()
    assert Dataset.load(tmp_path / "a.json", tmp_path / "b é") == data("d", tmp_path / "b é").evaluation


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are always Unicode")
def test_names_that_are_not_utf8_survive_a_manifest(tmp_path):
    flat(tmp_path / "d" / os.fsdecode(b"caf\xe9"), 4)
    data("d", tmp_path).evaluation.save(tmp_path / "manifest.json")
    loaded = Dataset.load(tmp_path / "manifest.json", tmp_path)
    assert [loaded.path(sample).is_file() for sample in loaded.samples] == [True, True]


def test_overlap_is_found_by_pixels_whatever_the_name_and_format(tmp_path, caplog):
    flat(tmp_path / "calibration", 20), class_folders(tmp_path / "evaluation", seed=100)
    for index in (0, 3):
        save(images.read(tmp_path / f"calibration/{index}.png"), tmp_path / f"evaluation/red/copy{index}.bmp")
    for sets in (
        data("evaluation", tmp_path, calibration="calibration"),
        split_once("calibration", "evaluation", tmp_path, "all"),
    ):
        assert (len(sets.calibration), len(sets.evaluation)) == (20, 12)
        assert sets.evaluation.note.startswith("2 evaluation images overlap")
    assert "overlap" in caplog.text


def test_one_command_scores_on_what_calibration_leaves(tmp_path):
    sets = split_once(str(flat(tmp_path, 30)), None, Path(), 20)
    assert (len(sets.calibration), len(sets.evaluation), sets.evaluation.note) == (20, 10, None)
    assert not hashes(sets.calibration) & hashes(sets.evaluation)


@pytest.mark.parametrize("eval_data", [None, "d"])
def test_scores_on_calibration_images_are_marked(tmp_path, eval_data):
    flat(tmp_path / "d", 20)
    sets = split_once("d", eval_data, tmp_path, 256)
    assert hashes(sets.evaluation) == hashes(sets.calibration)
    assert "calibration images" in sets.evaluation.note


def test_a_corrupt_image_is_named_and_replaced(tmp_path, caplog):
    flat(tmp_path / "d", 21)
    first = split_once("d", None, tmp_path, 20).calibration.samples[0].name
    (tmp_path / "d" / first).write_bytes(b"")
    assert len(split_once("d", None, tmp_path, 20).calibration) == 20
    assert f"{first}: the file is empty" in caplog.text


def test_very_few_calibration_images_draw_a_warning(tmp_path, caplog):
    split_once(str(flat(tmp_path)), None, Path(), 3)
    assert "only 3 images" in caplog.text


def test_training_needs_labels(tmp_path):
    with pytest.raises(OctavoError, match="training needs labels"):
        data(str(flat(tmp_path)), Path(), train=True)


def test_with_val_and_test_but_no_train_half_of_val_is_still_scored(tmp_path):
    class_folders(tmp_path / "d/val", each=4), class_folders(tmp_path / "d/test", each=12, seed=50)
    sets = data("d", tmp_path)
    assert (len(sets.calibration), len(hashes(sets.evaluation) - hashes(sets.calibration))) == (6, 6)
