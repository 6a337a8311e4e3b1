import pytest

from octavo.config.spec import Labels
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import ClassList
from octavo.datasets.labels.classes import customary_names, readable
from octavo.datasets.labels.names import coco, imagenet
from octavo.datasets.labels.pairing import DataClasses, ModelClasses, UnrelatedLabels, pair
from octavo.datasets.layouts.folders import number


def paired(labels, classes=(), count=None, listed=(), **keys):
    position, own = number(set(labels), listed)
    count = count or len(classes)
    model = ModelClasses(tuple(classes), count, customary_names(count, boxes=False))
    found = pair(DataClasses("data", own, frozenset(position[label] for label in labels)), model, Labels(**keys))
    return [found.numbers[position[label]] for label in labels], found.remark


def numbers(*args, **keys):
    return paired(*args, **keys)[0]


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


def test_all_classes_of_a_model_without_names_go_in_sorted_order():
    found, remark = paired(["dog", "cat"], count=2)
    assert found == [1, 0] and "sorted order" in remark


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


def by_number(names, classes=(), count=None, **keys):
    return paired(names, classes, count, listed=names, **keys)


def test_numbers_that_the_matching_names_contradict_are_refused():
    with pytest.raises(OctavoError, match=r'numbered otherwise.*"birds".*did you mean "bird"'):
        by_number(("dog", "cat", "birds"), ("cat", "dog", "bird"))


@pytest.mark.parametrize("names", [("cat", "dog", "birds"), ("Katze", "Hund", "Vogel")])
def test_a_strange_name_goes_by_its_number_only_with_a_warning(names):
    found, remark = by_number(names, ("cat", "dog", "bird"))
    assert found == [0, 1, 2] and "going by its number" in remark


def test_a_few_classes_that_the_model_does_not_know_are_refused_until_they_are_paired():
    with pytest.raises(OctavoError, match=r'"vehicle" is not one of them.*labels\.map'):
        by_number(("vehicle",), ("person", "bicycle", "car"))
    assert by_number(("vehicle",), ("person", "bicycle", "car"), map={"vehicle": "Car"}) == ([2], None)


def test_fewer_classes_than_a_nameless_model_has_draw_a_warning():
    assert '"red" is its class 0' in by_number(("red", "blue"), count=3)[1]
    assert by_number(("red", "blue"), count=2)[1] is None


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        (["1", "2", "10"], {"offset": -1}, [0, 1, 9]),
        (["1", "2", "10"], {"numbering": "consecutive"}, [0, 1, 2]),
        (["1", "2", "10"], {"numbering": "text", "offset": 1}, [1, 3, 2]),
        (["c1", "c2", "c10"], {"numbering": "consecutive"}, [0, 1, 2]),
        (["c1", "c2", "c10"], {"numbering": "text"}, [0, 2, 1]),
        (["0", "11"], {"numbering": "coco"}, [1, 13]),
        (["1", "2", "10"], {"map": {10: 0}}, [1, 2, 0]),
    ],
)
def test_the_keys_say_how_classes_are_counted(labels, keys, expected):
    assert numbers(labels, count=14, **keys) == expected


@pytest.mark.parametrize(("pairs", "cause"), [({"cta": "cat"}, 'no class "cta"'), ({"cat": "cta"}, "the model has no")])
def test_a_map_with_a_slip_is_refused(pairs, cause):
    with pytest.raises(OctavoError, match=cause):
        numbers(["cat", "dog"], ["cat", "dog"], map=pairs)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (ClassList(names=("ant", "bee"), ids=(1, 18)), 18),
        (ClassList(names=("ant", "bee")), 2),
        (ClassList(present=(1, 2)), 1),
    ],
)
def test_a_detector_that_gives_ids_keeps_0_for_the_background(classes, expected):
    assert (
        pair(DataClasses("data", classes, frozenset([1])), ModelClasses(gives_ids=True), Labels()).numbers[1]
        == expected
    )


def test_cocos_80_classes_get_their_ids_for_such_a_detector():
    data = DataClasses("data", ClassList(names=tuple(coco().values())), frozenset([79]))
    assert pair(data, ModelClasses(gives_ids=True), Labels()).numbers == {79: 90}
