from pathlib import Path

import pytest

from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset, Listing, Record
from octavo.datasets.labels.classes import UnrelatedLabels, align, readable
from octavo.datasets.labels.names import imagenet
from octavo.datasets.layouts.folders import with_labels


def numbers(labels, classes=(), count=None):
    dataset = Dataset("data", Path(), with_labels([Record(f"{i}.png") for i in range(len(labels))], labels, ()))
    return [sample.label for sample in align(dataset, tuple(classes), count).samples]


IMAGENETTE = ["n01440764", "n02102040", "n03888257"]


@pytest.mark.parametrize("classes", [(), imagenet(), readable(imagenet()), [f"LABEL_{n}" for n in range(1000)]])
def test_a_few_synsets_map_to_the_models_own_indices(classes):
    assert numbers(IMAGENETTE, classes, 1000) == [0, 217, 701]


def test_a_background_class_shifts_the_synsets():
    assert numbers(IMAGENETTE, count=1001) == [1, 218, 702]


def test_names_match_whatever_their_order_case_and_spacing():
    assert numbers(["Sea_Lion", "cat", "tinca"], ["tench, Tinca", "cat", "sea lion", "fox"]) == [2, 1, 0]


def test_an_exact_name_wins_over_a_near_one():
    assert numbers(["a", "A"], ["a", "b", "A"]) == [0, 2]


def test_numbers_are_indices_and_not_sorted_as_text():
    assert numbers(["10", "2"], count=12) == [10, 2]


def test_numbers_that_are_the_models_names_are_names():
    assert numbers(["10", "2"], ["1", "10", "2"]) == [1, 2]


def test_all_classes_of_a_model_without_names_go_in_sorted_order(caplog):
    caplog.set_level("INFO")
    assert numbers(["dog", "cat"], count=2) == [1, 0]
    assert "sorted order" in caplog.text


@pytest.mark.parametrize(
    ("labels", "classes", "count", "error", "cause"),
    [
        (["1", "2", "3"], (), 3, OctavoError, "1-based"),
        (["0", "7"], (), 3, OctavoError, "expected labels from 0 to 2"),
        (["cat", "dgo"], ["cat", "dog"], 2, OctavoError, 'did you mean "dog"'),
        (["cat", "dog"], (), 10, UnrelatedLabels, "-S classes=FILE"),
        (["crane", "goldfish"], (), 1000, OctavoError, '"crane" .* or is several'),
    ],
)
def test_labels_that_may_mean_something_else_are_refused(labels, classes, count, error, cause):
    with pytest.raises(error, match=cause):
        numbers(labels, classes, count)


def numbered(names):
    samples = tuple(Record(f"{label}.png", label=label) for label in range(len(names)))
    return Dataset("data", Path(), Listing(samples=samples, classes=names, numbered=True))


def test_numbers_that_the_matching_names_contradict_are_refused():
    with pytest.raises(OctavoError, match=r'numbered otherwise.*"birds".*did you mean "bird"'):
        align(numbered(("dog", "cat", "birds")), ("cat", "dog", "bird"), 3)


def test_a_strange_name_among_matching_ones_goes_by_its_number_and_is_named(caplog):
    aligned = align(numbered(("cat", "dog", "birds")), ("cat", "dog", "bird"), 3)
    assert [sample.label for sample in aligned.samples] == [0, 1, 2]
    assert '"birds" is the model\'s "bird"' in caplog.text
