import hashlib
import json
import pickle
import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest

import octavo
from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.builtin import cifar
from octavo.datasets.dataset import Box
from octavo.datasets.labels.names import read_names
from octavo.datasets.layouts import open_dataset
from octavo.datasets.splits import scoring_part
from tests.datasets.builders import COLOURS, class_folders, flat, labels_of, save, tinted
from tests.tasks.builders import colour_classifier


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path_factory.mktemp("cache")))


def opened(path):
    return open_dataset(path.name, path.parent)


def test_litter_is_neither_an_image_nor_a_class(tmp_path):
    clean = opened(class_folders(tmp_path / "d")).listing
    for name in ("red/._a.png", "__MACOSX/red/a.png", ".ipynb_checkpoints/a.png", "red/.ipynb_checkpoints/a.png"):
        save(tinted(0, 0), tmp_path / "d" / name)
    for name in (".DS_Store", "red/Thumbs.db", "notes.txt", "meta.json", "red/0-0.txt"):
        (tmp_path / "d" / name).write_bytes(b"\0\xff litter")
    assert opened(tmp_path / "d").listing == clean
    assert clean.classes == ("blue", "green", "red")


def test_links_are_followed_but_not_in_circles(tmp_path):
    real = class_folders(tmp_path / "real", each=1)
    (tmp_path / "d").mkdir()
    (tmp_path / "d/été").symlink_to(real / "red")
    (tmp_path / "d/b c").symlink_to(real / "blue")
    (real / "red/loop").symlink_to(real / "red")
    assert labels_of(opened(tmp_path / "d")) == {"0-0.png": "été", "2-0.png": "b c"}


def test_imagenettes_archive_is_scored_on_its_validation_folders(tmp_path):
    synsets = ("n01440764", "n02102040", "n03888257")
    class_folders(tmp_path / "s/imagenette2-320/train", 3, synsets)
    class_folders(tmp_path / "s/imagenette2-320/val", 2, synsets, seed=10)
    rows = "path,noisy_labels_0,noisy_labels_50,is_valid\n" + "train/n01440764/0-0.png,n01440764,n02102040,False\n" * 3
    (tmp_path / "s/imagenette2-320/noisy_imagenette.csv").write_text(rows)
    shutil.make_archive(tmp_path / "set", "gztar", tmp_path / "s")
    part = scoring_part(opened(tmp_path / "set.tar.gz"))
    assert Counter(labels_of(part).values()) == dict.fromkeys(synsets, 2)
    assert all("val/" in sample.name for sample in part.samples)


def test_a_class_may_be_called_train(tmp_path):
    assert opened(class_folders(tmp_path / "d", names=("bus", "car", "train"))).classes == ("bus", "car", "train")


def test_a_synset_at_the_start_of_a_name_is_a_label(tmp_path):
    save(tinted(0, 0), tmp_path / "d/n01498041_stingray.JPEG", format="PNG")
    assert labels_of(opened(tmp_path / "d")) == {"n01498041_stingray.JPEG": "n01498041"}


def cifar_records(count):
    records = np.random.default_rng(0).integers(0, 256, (count, cifar.RECORD), np.uint8)
    records[:, 0] = np.arange(count) % 10
    return records


def test_cifars_binary_batches_give_their_pixels_labels_and_splits(tmp_path):
    folder, records = tmp_path / "d/cifar-10-batches-bin", cifar_records(12)
    folder.mkdir(parents=True)
    (folder / "data_batch_1.bin").write_bytes(records[:10].tobytes())
    (folder / "test_batch.bin").write_bytes(records[10:].tobytes())
    part = scoring_part(opened(tmp_path / "d"))
    assert list(labels_of(part).values()) == ["airplane", "automobile"]
    planes = np.asarray(images.read(part.path(part.samples[1]))).transpose(2, 0, 1)
    assert np.array_equal(planes.ravel(), records[11, 1:])
    (folder / "test_batch.bin").write_bytes(records.tobytes()[:-1])
    with pytest.raises(OctavoError, match="cut off"):
        opened(tmp_path / "d")


def test_pickled_cifar_is_opened_only_with_the_published_hash(tmp_path, monkeypatch):
    records, batch = cifar_records(3), tmp_path / "cifar-10-batches-py/test_batch"
    batch.parent.mkdir()
    batch.write_bytes(pickle.dumps({"labels": [3, 5, 3], "data": records[:, 1:]}))
    with pytest.raises(OctavoError, match="published CIFAR-10"):
        opened(batch.parent)
    monkeypatch.setitem(cifar.PUBLISHED, "test_batch", hashlib.md5(batch.read_bytes()).hexdigest())
    assert sorted(labels_of(opened(batch.parent)).values()) == ["cat", "cat", "dog"]


LISTS = {
    "plain": ("", "./img/{i}.png, {n}\n"),
    "header": ("file,label\n", "img/{i}.png,{n}\n"),
    "excel": ("\ufeffMy labels;\r\n;\r\nImage;Class ID\r\n", "img\\{i}.PNG;{n},0\r\n;\r\n"),
    "tabs": ("", "img/{i}.png\t{n}\n"),
    "spaces": ("image label\n", "img/{i}.png   {n}\n"),
    "label first": ("label,path\n", '"{n}","img/{i}.png"\n'),
    "label first, spaces": ("", "{n} img/{i}.png\n"),
    "pandas": (",path,width,target\n", "{i},img/{i}.png,24,{n}\n"),
    "bare names": ("# exported\n", "{i}.png {n}\n\n"),
    "another machine": ("", "C:\\Users\\me\\img\\{i}.png,{n}\n"),
}


@pytest.mark.parametrize("form", LISTS)
@pytest.mark.parametrize("given", ["d", "d/labels.csv"])
def test_a_label_list_reads_the_same_however_it_was_saved(tmp_path, form, given):
    flat(tmp_path / "d/img")
    head, row = LISTS[form]
    (tmp_path / "d/labels.csv").write_bytes((head + "".join(row.format(i=i, n=i % 3) for i in range(6))).encode())
    dataset = opened(tmp_path / given)
    assert labels_of(dataset) == {f"{i}.png": i % 3 for i in range(6)}
    assert all(dataset.path(sample).is_file() for sample in dataset.samples)


def test_a_list_takes_names_with_spaces_commas_and_accents(tmp_path):
    save(tinted(0, 0), tmp_path / unicodedata.normalize("NFD", "café 1.png"))
    flat(tmp_path, 3)
    (tmp_path / "l.txt").write_text(
        "café 1.png sea lion\n0.png tench, Tinca\n1.png Sea Lion\n2.png sea lion\n", "utf-8"
    )
    dataset = opened(tmp_path / "l.txt")
    assert list(labels_of(dataset).values()) == ["sea lion", "tench, Tinca", "sea lion", "sea lion"]
    assert dataset.path(dataset.samples[0]).is_file()


def test_a_list_beside_the_images_folder_labels_it(tmp_path):
    flat(tmp_path / "img", 2), flat(tmp_path / "other", 2)
    (tmp_path / "dataset.txt").write_text("./img/0.png, 5\n./img/1.png, 7\n")
    assert labels_of(opened(tmp_path / "img")) == {"0.png": 5, "1.png": 7}
    assert labels_of(opened(tmp_path / "other")) == {"0.png": None, "1.png": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.png,1,2\n1.png,0,1\n", "2 columns could hold the class"),
        ("0.png,1\n1.png,n/a\n2.png,0\n", 'line 2.*"n/a"'),
        ("0.png,1\n1.png,-1\n", 'line 2.*"-1"'),
        ("0.png,a\n1.png,\n", "line 2: expected a class"),
        ("0.png,1\n0.png,2\n", "line 2.*listed as 1 and as 2"),
        ("7.png,1\n8.png,2\n", 'no image "7.png"'),
        ("a,1\n", "no line names an image"),
    ],
)
def test_an_ambiguous_list_names_its_line(tmp_path, text, cause):
    (flat(tmp_path, 3) / "l.csv").write_text(text)
    with pytest.raises(OctavoError, match=cause):
        octavo.evaluate(colour_classifier(tmp_path / "net.onnx"), tmp_path / "l.csv")


def test_a_table_that_is_no_label_list_leaves_a_folders_images_usable(tmp_path):
    (flat(tmp_path / "d", 3) / "people.csv").write_text("file,age,x\n0.png,31,0.5\n1.png,40,0.2\n")
    dataset = opened(tmp_path / "d")
    assert len(dataset) == 3
    assert "people.csv" in dataset.listing.fault


def test_a_list_of_a_few_images_hides_none_of_the_others(tmp_path):
    (flat(tmp_path / "d", 3) / "notes.txt").write_text("1.png is blurry\n")
    assert labels_of(opened(tmp_path / "d")) == {"0.png": None, "1.png": None, "2.png": None}
    (tmp_path / "d/notes.txt").write_text("1.png 7\n")
    assert labels_of(opened(tmp_path / "d")) == {"0.png": None, "1.png": 7, "2.png": None}


def yolo_folder(root):
    for split in ("train", "val"):
        flat(root / "images" / split, 3)
        (root / "labels" / split).mkdir(parents=True)
        (root / "labels" / split / "0.txt").write_bytes(b"1 0.5 0.5 0.5 0.25\r\n\r\n0 0 0 0.5 0 0.5 1\r\n")
        (root / "labels" / split / "1.txt").touch()
    (root / "data.yaml").write_text("path: /gone\ntrain: images/train\nval: images/val\nnames: {0: cat, 1: dog}\n")
    return root


@pytest.mark.parametrize("given", ["d", "d/images", "d/images/val", "d/data.yaml"])
def test_yolo_labels_are_found_from_any_level(tmp_path, given):
    yolo_folder(tmp_path / "d")
    part = scoring_part(opened(tmp_path / given))
    assert [sample.boxes for sample in part.samples] == [(Box(1, 0.25, 0.375, 0.5, 0.25), Box(0, 0, 0, 0.5, 1)), (), ()]
    assert part.path(part.samples[0]) == tmp_path / "d/images/val/0.png"
    assert part.classes == ("cat", "dog")


@pytest.mark.parametrize(("line", "cause"), [("0 12 10 8 8", "from 0 to 1"), ("0 0,5 0,5 0,2 0,2", "expected numbers")])
def test_a_faulty_yolo_label_names_its_line(tmp_path, line, cause):
    (yolo_folder(tmp_path) / "labels/val/1.txt").write_text(line)
    with pytest.raises(OctavoError, match=f"1.txt, line 1: .*{cause}"):
        opened(tmp_path / "data.yaml")


@pytest.mark.parametrize("given", ["d", "d/val2017", "d/annotations/instances_val2017.json"])
def test_cocos_ids_to_90_become_80_classes(tmp_path, given):
    flat(tmp_path / "d/val2017", 2)
    content = {
        "images": [{"id": 9, "file_name": "0.png", "width": 24, "height": 20}, {"id": 4, "file_name": "1.png"}],
        "annotations": [{"image_id": 9, "category_id": 90, "bbox": [6, 5, 12, 10], "iscrowd": 1}],
        "categories": [{"id": 90, "name": "toothbrush"}, {"id": 1, "name": "person"}],
    }
    (tmp_path / "d/annotations").mkdir()
    (tmp_path / "d/annotations/instances_val2017.json").write_text(json.dumps(content))
    dataset = opened(tmp_path / given)
    assert [sample.boxes for sample in dataset.samples] == [(Box(79, 0.25, 0.25, 0.5, 0.5, True),), ()]
    assert dataset.path(dataset.samples[0]).is_file()


def test_a_missing_or_empty_folder_is_named(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(OctavoError, match=r'no folder or file "photo".*did you mean "photos"'):
        opened(tmp_path / "photo")
    with pytest.raises(OctavoError, match='no images in "photos"'):
        opened(tmp_path / "photos")


def test_the_built_in_sets_need_no_host(tmp_path):
    digits, crops = (open_dataset(f"builtin:{name}", tmp_path) for name in ("digits", "photographs"))
    assert (len(digits), {sample.label for sample in digits.samples}, digits.stand_in) == (1797, set(range(10)), False)
    assert len({crops.path(sample).read_bytes() for sample in crops.samples}) == 128
    assert crops.stand_in


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffred\r\n\r\n green \r\nblue"),
        ("a.txt", "0 red\n1 green\n2 blue\n"),
        ("a.txt", "{0: 'red',\n 1: 'green',\n 2: 'blue'}"),
        ("a.txt", "red, green, blue\n"),
        ("a.csv", "id;name\n0;red\n2;blue\n1;green\n"),
        ("a.csv", 'Class\n"red"\n"green"\n"blue"\n'),
        ("a.json", '["red", "green", "blue"]'),
        ("a.json", '{"green": 1, "red": 0, "blue": 2}'),
        ("a.yaml", "names:\n  0: red\n  1: green\n  2: blue\n"),
    ],
)
def test_class_names_read_the_same_in_any_form(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_names(tmp_path / name) == COLOURS


def test_a_yolo_file_whose_val_leads_nowhere_is_refused(tmp_path):
    flat(tmp_path / "images/train")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/valid\n")
    with pytest.raises(OctavoError, match='val: there are no images at "images/valid"'):
        opened(tmp_path / "data.yaml")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("barcode\nlabel\nbox", ("barcode", "label", "box")),
        ("name\ncat\ndog", ("cat", "dog")),
        ("Our pets\n\nclass name\ncat\ndog", ("cat", "dog")),
    ],
)
def test_a_class_called_label_is_no_header(tmp_path, text, names):
    (tmp_path / "classes.txt").write_text(text)
    assert read_names(tmp_path / "classes.txt") == names


def test_a_list_of_any_kind_of_image_is_not_taken_for_class_names(tmp_path):
    for index in range(3):
        save(tinted(index, 0), tmp_path / f"d/{index}.tif")
    (tmp_path / "d/labels.txt").write_text("0.tif,0\n1.tif,1\n2.tif,1\n")
    assert labels_of(opened(tmp_path / "d")) == {"0.tif": 0, "1.tif": 1, "2.tif": 1}


def test_own_categories_beside_cocos_keep_their_names(tmp_path):
    flat(tmp_path, 1)
    categories = [{"id": number, "name": name} for number, name in enumerate(("person", "bicycle", "helmet"), 1)]
    box = {"image_id": 0, "category_id": 3, "bbox": [1, 1, 4, 4]}
    content = {"images": [{"id": 0, "file_name": "0.png"}], "annotations": [box], "categories": categories}
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    dataset = opened(tmp_path / "boxes.json")
    assert dataset.classes[dataset.samples[0].boxes[0].label] == "helmet"
