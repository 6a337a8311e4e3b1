"""Pascal VOC, parquet, YOLO's lists, and images of more than 8 bits."""

import io
import json

import numpy as np
import png
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile

import octavo
from octavo.core.errors import OctavoError
from octavo.datasets.layouts import open_dataset
from tests.datasets.builders import COLOURS, save, tinted
from tests.tasks.builders import colour_classifier, scaler

XML = """<annotation><size><width>24</width><height>20</height></size>
<object><name>bee</name><bndbox><xmin>6</xmin><ymin>5</ymin><xmax>18</xmax><ymax>15</ymax></bndbox></object>
<object><name>ant</name><difficult>1</difficult><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>6</xmax><ymax>5</ymax></bndbox>
</object></annotation>"""


def voc(folder, xml=XML):
    for name, split in (("a", "train"), ("b", "val")):
        save(tinted(0, 0), folder / "JPEGImages" / f"{name}.jpg")
        for path, text in ((f"Annotations/{name}.xml", xml), (f"ImageSets/Main/{split}.txt", name)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
    return open_dataset(".", folder)


def test_voc_gives_boxes_splits_and_difficult_objects(tmp_path):
    found = voc(tmp_path)
    assert found.classes == ("ant", "bee") and [sample.split for sample in found.samples] == ["train", "val"]
    assert [tuple(box) for box in found.samples[0].boxes] == [
        (1, 0.25, 0.25, 0.5, 0.5, False),
        (0, 0, 0, 0.25, 0.25, True),
    ]


def test_a_broken_xml_file_is_named(tmp_path):
    assert "a.xml: expected Pascal VOC's XML" in voc(tmp_path, XML.replace("xmax", "right")).listing.fault


def test_yolo_splits_may_be_lists(tmp_path):
    for name in "abc":
        save(tinted(0, 0), tmp_path / "images" / f"{name}.png")
        (tmp_path / "labels").mkdir(exist_ok=True)
        (tmp_path / "labels" / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "train.txt").write_text("./images/a.png\r\n\r\nimages\\b.png\r\n")
    (tmp_path / "val.txt").write_text("images/c.png")
    (tmp_path / "data.yaml").write_text("train: train.txt\nval: [val.txt]\nnames: [ant]")
    assert [sample.split for sample in open_dataset("data.yaml", tmp_path).samples] == ["train", "train", "val"]


def test_a_hub_data_set_in_parquet_is_scored_by_its_class_names(tmp_path):
    def encoded(colour, seed):
        tinted(colour, seed).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    rows = pa.Table.from_pylist([{"image": encoded(index % 3, index), "label": 2 - index % 3} for index in range(9)])
    features = {"info": {"features": {"label": {"names": COLOURS[::-1]}}}}
    (tmp_path / "set/data").mkdir(parents=True)
    file = tmp_path / "set/data/test-00000-of-00001.parquet"
    pq.write_table(rows.replace_schema_metadata({"huggingface": json.dumps(features)}), file)
    model = colour_classifier(tmp_path / "net.onnx")
    assert octavo.evaluate(model, tmp_path / "set", overrides=["classes=red,green,blue"]).metrics["top1"] == 100
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(OctavoError, match="no whole parquet file"):
        open_dataset("set", tmp_path)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("kind", "value", "divide"), [("png", 1234, 65535), ("tif", 1234, 65535), ("tif", 0.0123, 1), ("tif", -271.5, 1)]
)
def test_deep_pixels_reach_the_model_with_their_values(tmp_path, channels, kind, value, divide):
    pixels, path = np.full((20, 20, channels), value, np.uint16 if divide > 1 else np.float32), tmp_path / f"a.{kind}"
    if kind == "png":
        png.from_array(pixels.reshape(20, -1), "L;16" if channels == 1 else "RGB;16").save(path)
    else:
        tifffile.imwrite(path, pixels.squeeze(), photometric="minisblack" if channels == 1 else "rgb")
    (found,) = octavo.predict(
        scaler(tmp_path / "net.onnx", 1, channels=channels), path, overrides=[f"preprocess.divide={divide}"]
    )
    assert found.outputs[0].mean == pytest.approx(value / divide, rel=1e-5)
