"""Label lists whose rows hold a text or several tags, and pictures as labels."""

import numpy as np
import pytest

import octavo
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import open_dataset
from octavo.datasets.splits import pick
from tests.datasets.builders import flat, save, tinted
from tests.tasks.builders import scaler

TEXTS = ["Total: 1,234.50", "007", 'say "hi"', "a  b;c", "", "3.0"]


def listed(folder, text, count=6, given="list.txt"):
    (flat(folder, count) / "list.txt").write_bytes(text.encode())
    return open_dataset(given, folder)


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


@pytest.mark.parametrize(
    ("head", "row", "spelled"),
    [
        ("", "{i}.png\t{text}\n", str),
        ("", "{i}.png {text}\n", str),
        ("", "{i}.png,{text}\n", str),
        ("\ufeffMy lines\r\n\r\nfile;text\r\n", "{i}.png;{text}\r\n", str),
        ("file,text\n", '"{i}.png",{text}\n', quoted),
        ("text,file,width\n", "{text},{i}.png,24\n", quoted),
        ("file\ttext\tsplit\n", "{i}.png\t{text}\tval\n", str),
    ],
)
@pytest.mark.parametrize("given", ["list.txt", "."])
def test_each_row_keeps_its_text(tmp_path, head, row, spelled, given):
    rows = (row.format(i=i, text=spelled(text)) for i, text in enumerate(TEXTS))
    assert [sample.text for sample in listed(tmp_path, head + "".join(rows), given=given).samples] == TEXTS


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["AB", "c d"], ["AB", "c d"]),
        (["007", "12"], ["007", "12"]),
        (["4711", "9021"], ["4711", "9021"]),
        ([2, 0], [2, 0]),
    ],
)
def test_an_own_metric_gets_each_text_and_each_class_number(tmp_path, labels, expected):
    listed(tmp_path, "".join(f"{i}.png\t{label}\n" for i, label in enumerate(labels)), 2)
    targets = []
    octavo.evaluate(
        scaler(tmp_path / "net.onnx", 1),
        tmp_path / "list.txt",
        overrides=["task=generic"],
        metric=lambda _, target: targets.append(target.item()) or 0,
    )
    assert targets == expected


@pytest.mark.parametrize("row", ["{i}.png,{text}\r\n", "{i}.png\t{text}\n", "{text};{i}.png\n"])
@pytest.mark.parametrize("given", ["list.txt", "."])
def test_a_quoted_text_keeps_its_line_breaks(tmp_path, row, given):
    texts = ["one\ntwo\n\n# three\nfour", 'a "b",\nc', "plain"]
    rows = (row.format(i=i, text=quoted(text) if "\n" in text else text) for i, text in enumerate(texts))
    assert [sample.text for sample in listed(tmp_path, "".join(rows), 3, given).samples] == texts


def test_a_stray_quote_swallows_no_row(tmp_path):
    found = listed(tmp_path, '0.png\t"Come\n1.png\there\n2.png\tnow"\n', 3)
    assert [sample.text for sample in found.samples] == ['"Come', "here", 'now"']


def test_a_row_with_two_possible_texts_has_none(tmp_path):
    found = listed(tmp_path, "0.png,stop,0.98\n1.png,go,0.7\n")
    assert not any(sample.text for sample in found.samples) and "2 columns" in found.listing.fault


def tags_of(dataset):
    names = dataset.listing.tag_classes.names
    return [[names[tag] if names else tag for tag in sample.tags] for sample in dataset.samples]


@pytest.mark.parametrize(
    "text",
    [
        "0.png cat dog\n1.png dog\n2.png\n",
        "0.png,cat,dog\n1.png,Dog,\n2.png,,\n",
        "0.png\tdog, cat\n1.png\tdog\n2.png\t\n",
        "image,labels\n0.png,\"['cat', 'dog']\"\n1.png,['dog']\n2.png,[]\n",
        "image,tags\n0.png,cat|dog\n1.png,dog\n2.png,\n",
        "0.png,cat\n0.png,dog\n1.png,dog\n2.png,\n",
        "filename, cat, dog\n0.png, 1, 1\n1.png, 0, 1\n2.png, 0, 0\n",
        "id;file;cat;dog\r\n7;0.png;1,0;1,0\r\n8;1.png;0;1\r\n9;2.png;0;0\r\n",
        "file cat dog\n0.png 1 1\n1.png -1 1\n2.png -1 -1\n",
    ],
)
def test_tags_read_the_same_however_they_were_saved(tmp_path, text):
    assert tags_of(listed(tmp_path, text)) == [["cat", "dog"], ["dog"], []]


@pytest.mark.parametrize("text", ["0.png 0 2\n1.png 2\n", "0.png\t1,0,1\n1.png\t0,0,1\n", "0.png,1,0,1\n1.png,0,0,1\n"])
def test_tags_may_be_numbers_or_flags_without_names(tmp_path, text):
    assert tags_of(listed(tmp_path, text)) == [[0, 2], [2]]


@pytest.mark.parametrize("cell", ["n/a", ""])
def test_a_flag_that_is_neither_set_nor_clear_is_refused(tmp_path, cell):
    rows = [f"{index}.png,{index % 2},1,0\n" for index in range(5)]
    with pytest.raises(OctavoError, match=f'column "cat", received "{cell}"'):
        listed(tmp_path, "".join(["file,cat,dog,fox\n", *rows, f"5.png,{cell},0,1\n"]))


def test_rows_with_one_flag_each_are_classes(tmp_path):
    found = listed(tmp_path, "file,text,logo,face\n0.png,0,1,0\n1.png,1,0,0\n")
    assert [found.classes[sample.label] for sample in found.samples] == ["logo", "text"] and not found.listing.fault


@pytest.mark.parametrize("given", [".", "images", "images/val"])
def test_targets_label_their_images_and_are_not_fed(tmp_path, given):
    flat(tmp_path / "images/val", 2)
    for index in range(2):
        save(tinted(0, index, (48, 40)), tmp_path / f"targets/val/{index}.bmp")
    found = open_dataset(given, tmp_path)
    assert [found.path(sample.target).resolve() for sample in found.samples] == [
        tmp_path / f"targets/val/{index}.bmp" for index in range(2)
    ]
    before = pick(found, None, "test").dataset.digest()
    save(tinted(1, 0, (48, 40)), tmp_path / "targets/val/0.bmp")
    assert pick(found, None, "test").dataset.digest() != before


def test_an_own_metric_gets_the_target_picture(tmp_path):
    for folder in ("images", "targets"):
        save(tinted(0, 0, (16, 16)), tmp_path / "d" / folder / "a.png")
    found = octavo.evaluate(
        scaler(tmp_path / "net.onnx", 255),
        tmp_path / "d",
        overrides=["task=generic"],
        metric=lambda made, target: np.abs(made.transpose(0, 2, 3, 1) - target).max(),
    )
    assert found.metrics["metric"] < 0.01
