import itertools
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import Dataset
from octavo.datasets.layouts import open_dataset
from octavo.jobs.data import split
from tests.datasets.builders import class_folders, data, flat, save


def hashes(dataset):
    return {sample.sha256 for sample in dataset.samples}


def test_sets_are_disjoint_and_hold_every_image(tmp_path):
    class_folders(tmp_path / "d", each=20)
    sets = data("d", tmp_path, samples=16, train=True)
    assert len(sets.train) > 30 and len(sets.calibration) == 16 and len(sets.train) + len(sets.evaluation) == 60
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
    sets = data("d", tmp_path)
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
    sets = data("evaluation", tmp_path, calibration="calibration")
    assert (len(sets.calibration), len(sets.evaluation)) == (20, 12)
    assert sets.evaluation.note.startswith("2 evaluation images overlap") and "overlap" in caplog.text


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return open_dataset(str(class_folders(tmp_path_factory.mktemp("pool"), each=200)), Path())


def growing(dataset, seed, sizes):
    order = random.Random(seed).sample(dataset.samples, len(dataset))
    return [dataset.holding(order[:size]) for size in sizes]


@pytest.mark.parametrize(
    ("seed", "samples", "limit"), [(0, 256, None), (1, 256, 256), (2, "all", None), (3, 8, 12), (4, 1, None)]
)
def test_more_images_never_leave_fewer_on_either_side(pool, seed, samples, limit):
    sizes = (*range(2, 40), 60, 255, 256, 257, 260, 600)
    splits = [split(each, None, samples, limit=limit) for each in growing(pool, seed, sizes)]
    for size, sets in zip(sizes, splits, strict=True):
        assert sets.calibration and not hashes(sets.calibration) & hashes(sets.evaluation)
        assert len(sets.evaluation) >= max(min(size // 2, 10), min(size // 4, limit or size))
    for fewer, more in itertools.pairwise(splits):
        assert len(more.evaluation) >= len(fewer.evaluation) and len(more.calibration) >= len(fewer.calibration)


@pytest.mark.parametrize("train", [False, True])
def test_as_a_set_grows_no_image_that_was_fitted_to_comes_to_be_scored(pool, train):
    fitted = set()
    for each in growing(pool, 5, (60, 100, 260, 600)):
        sets = split(each, None, 64, train=train)
        fitted |= hashes(sets.train or sets.calibration)
        assert not fitted & hashes(sets.evaluation)


def test_copies_count_once_and_adding_them_never_leaves_fewer_to_score(tmp_path):
    scored = 0
    for copy in range(6):
        flat(tmp_path / f"d/{copy}", 30)
        sets = data("d", tmp_path)
        assert (
            len(hashes(sets.calibration) | hashes(sets.evaluation))
            == 30
            == len(sets.calibration) + len(sets.evaluation)
        )
        assert len(sets.calibration) >= 10 and len(sets.evaluation) >= scored
        scored = len(sets.evaluation)


@pytest.mark.parametrize(
    ("calibrating", "scoring", "expected"),
    [
        (slice(600), slice(100), (256, 100)),
        (slice(260), slice(256), (132, 128)),
        (slice(100), slice(600), (100, 500)),
        (slice(256), slice(260), (130, 130)),
    ],
)
def test_where_two_sources_overlap_at_least_half_is_still_scored(pool, calibrating, scoring, expected):
    sets = split(pool.holding(pool.samples[scoring]), pool.holding(pool.samples[calibrating]), 256)
    assert (len(sets.calibration), len(sets.evaluation)) == expected
    assert not hashes(sets.calibration) & hashes(sets.evaluation)


def test_the_same_images_given_twice_are_shared_openly_whatever_their_format(tmp_path):
    for path in flat(tmp_path / "d", 20).iterdir():
        save(images.read(path), tmp_path / f"copy/{path.stem}.bmp")
    sets = data("d", tmp_path, calibration="copy", samples=8)
    assert len(sets.evaluation) == 20 and hashes(sets.calibration) < hashes(sets.evaluation)


def test_a_model_is_never_scored_on_its_training_images(tmp_path):
    class_folders(tmp_path / "d/train"), class_folders(tmp_path / "d/val")
    sets = data("d", tmp_path, train=True)
    assert (len(sets.train), len(hashes(sets.evaluation) - hashes(sets.train))) == (6, 6)


def test_a_corrupt_image_is_named_and_replaced(tmp_path, caplog):
    flat(tmp_path / "d", 41)
    first = data("d", tmp_path, samples=8).calibration.samples[0].name
    (tmp_path / "d" / first).write_bytes(b"")
    assert len(data("d", tmp_path, samples=8).calibration) == 8
    assert f"{first}: the file is empty" in caplog.text


def test_training_needs_labels(tmp_path):
    with pytest.raises(OctavoError, match="training needs labels"):
        data(str(flat(tmp_path)), Path(), train=True)


def test_with_val_and_test_but_no_train_half_of_val_is_still_scored(tmp_path):
    class_folders(tmp_path / "d/val", each=4), class_folders(tmp_path / "d/test", each=12, seed=50)
    sets = data("d", tmp_path)
    assert (len(sets.calibration), len(hashes(sets.evaluation) - hashes(sets.calibration))) == (6, 6)
