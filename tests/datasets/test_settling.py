"""What is settled once for a whole data set: its masks' folders and values, its boxes' form and sizes, its splits."""

import json

import numpy as np
import pytest
from PIL import Image

from octavo.config.spec import Labels
from octavo.core.errors import OctavoError
from octavo.datasets.dataset import Dataset
from octavo.datasets.labels import boxes, masks
from octavo.datasets.labels.masks import BLACK_AND_WHITE
from octavo.datasets.layouts import open_dataset
from octavo.datasets.splits import scoring_part
from tests.datasets.builders import class_folders, flat, save, tinted


def mask(path, *values):
    save(Image.fromarray(np.resize(np.array(values, np.uint8), (20, 24))), path)


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("images/validation/{}.jpg", "annotations/validation/{}.png"),
        ("img_dir/val/{}.jpg", "ann_dir/val/{}.png"),
        ("VOC/JPEGImages/{}.jpg", "VOC/SegmentationClass/{}.png"),
        ("valid/{}.rf.1.jpg", "valid/{}.rf.1_mask.png"),
        ("val/Images/{}.png", "val/Labels/{}.png"),
        ("train_images/{}.jpg", "train_masks/{}_mask.png"),
        ("leftImg8bit/val/ulm/{}_leftImg8bit.png", "gtFine/val/ulm/{}_gtFine_labelTrainIds.png"),
    ],
)
def test_masks_label_their_images_and_are_never_fed(tmp_path, image, labels):
    for name in "ab":
        save(tinted(0, 0), tmp_path / image.format(name))
        mask(tmp_path / labels.format(name), 0, 1)
    found = {sample.name: sample.mask.name for sample in open_dataset(".", tmp_path).samples}
    assert found == {image.format(name): labels.format(name) for name in "ab"}


def test_a_list_may_pair_each_image_with_its_mask(tmp_path):
    flat(tmp_path / "photos", 2)
    for index in range(2):
        mask(tmp_path / f"truth/{index}.png", 0, 1)
    (tmp_path / "val_list.txt").write_text("photos/0.png truth/0.png\nphotos/1.png truth/1.png\n")
    assert [sample.mask.name for sample in open_dataset(".", tmp_path).samples] == ["truth/0.png", "truth/1.png"]


def test_a_class_may_be_called_mask(tmp_path):
    assert open_dataset(".", class_folders(tmp_path, names=("mask", "none"))).classes == ("mask", "none")


def test_white_is_a_class_only_where_no_mask_has_a_third_value(tmp_path, monkeypatch):
    monkeypatch.setattr("octavo.datasets.labels.masks.SAMPLED", 2)
    flat(tmp_path / "images")
    for index in range(6):
        mask(tmp_path / f"masks/{index}.png", 0, 255)
    assert open_dataset(".", tmp_path).listing.mask_classes == BLACK_AND_WHITE
    mask(tmp_path / "masks/5.png", 0, 1)
    assert open_dataset(".", tmp_path).listing.mask_classes.present == (0, 1)


def test_a_jpeg_mask_is_read_only_if_it_is_black_and_white(tmp_path):
    square = np.pad(np.ones((21, 21), np.uint8), 20)
    save(Image.fromarray(255 * square), path := tmp_path / "mask.jpg")
    assert np.array_equal(masks.read(masks.MaskFile(path)), 255 * square)
    save(Image.fromarray(3 * square), path)
    with pytest.raises(OctavoError, match="compression"):
        masks.read(masks.MaskFile(path))


def test_roboflow_names_the_values_of_its_masks(tmp_path):
    save(tinted(0, 0), tmp_path / "valid/a.jpg")
    mask(tmp_path / "valid/a_mask.png", 0, 1)
    (tmp_path / "valid/_classes.csv").write_text("Pixel Value, Class\n0, background\n1, road\n")
    assert open_dataset(".", tmp_path).listing.mask_classes.names == ("background", "road")


def test_what_is_settled_travels_in_the_manifest_and_counts_in_the_digest(tmp_path):
    flat(tmp_path / "d/images/validation", 1)
    mask(tmp_path / "d/annotations/validation/0.png", 0, 1)
    plain = open_dataset("d", tmp_path)
    (tmp_path / "d/objectInfo150.txt").touch()
    open_dataset("d", tmp_path).save(tmp_path / "manifest.json")
    ade20k = Dataset.load(tmp_path / "manifest.json", tmp_path)
    assert ade20k.listing.settled == Labels(offset=-1)
    assert plain.digest() != ade20k.digest() == plain.read_as(Labels(offset=-1)).digest()


def box_read_from(folder, bbox, listed=(24, 20), **saving):
    save(tinted(0, 0), folder / "0.jpg", **saving)
    image = {"id": 0, "file_name": "0.jpg", "width": listed[0], "height": listed[1]}
    content = {"images": [image], "annotations": [{"image_id": 0, "category_id": 1, "bbox": bbox}]}
    (folder / "boxes.json").write_text(json.dumps(content))
    listing = open_dataset(".", folder).listing
    return boxes.reread(listing.samples[0], listing.box_form, listing.settled).boxes[0][1:5]


@pytest.mark.parametrize(
    ("bbox", "listed"),
    [
        ([12, 5, 12, 5], (24, 20)),
        ([12, 5, 24, 10], (24, 20)),  # corners
        ([0.5, 0.25, 0.5, 0.25], (24, 20)),  # shares
        ([120, 50, 120, 50], (240, 200)),  # the images were scaled down after labelling
        ([12, 5, 12, 5], (20, 24)),  # width and height swapped
    ],
)
def test_boxes_are_read_in_the_way_that_keeps_them_inside_their_images(tmp_path, bbox, listed):
    assert box_read_from(tmp_path, bbox, listed) == pytest.approx((0.5, 0.25, 0.5, 0.25))


def test_boxes_drawn_on_a_sideways_photograph_turn_with_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise
    assert box_read_from(tmp_path, [12, 5, 12, 5], exif=exif) == pytest.approx((0.5, 0.5, 0.25, 0.5))


def test_a_list_that_is_the_data_is_not_parted_by_its_neighbours(tmp_path):
    for split, count in (("train", 4), ("val", 2)):
        flat(tmp_path / split, count)
        (tmp_path / f"{split}.txt").write_text("".join(f"{split}/{index}.png {index}\n" for index in range(count)))
    assert len(scoring_part(open_dataset("train.txt", tmp_path))) == 4


def voc_with(folder, **lists):
    for name in "abcd":
        save(tinted(0, 0), folder / f"JPEGImages/{name}.jpg")
        mask(folder / f"SegmentationClass/{name}.png", 0, 1)
        (folder / "Annotations").mkdir(exist_ok=True)
        (folder / f"Annotations/{name}.xml").write_text("<annotation/>")
    for name, stems in lists.items():
        (path := folder / f"ImageSets/{name.replace('_', '/')}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\r\n".join(stems))
    scored = scoring_part(open_dataset(".", folder)).samples
    return ["".join(sample.name[-5] for sample in scored if sample.has(kind)) for kind in ("boxes", "mask")]


@pytest.mark.parametrize(
    ("lists", "scored"),
    [
        ({"Segmentation_train": "ab", "Segmentation_val": "c", "Segmentation_trainval": "abc"}, ["c", "c"]),
        ({"Main_val": "cd"}, ["cd", "cd"]),
        ({"Main_trainval": "abc", "Main_test": "d"}, ["d", "d"]),
        ({"Main_train": "ab", "Main_val": "cd", "Segmentation_train": "ad", "Segmentation_val": "bc"}, ["cd", "bc"]),
    ],
)
def test_boxes_and_masks_are_each_scored_on_their_own_list(tmp_path, lists, scored):
    assert voc_with(tmp_path, **lists) == scored
