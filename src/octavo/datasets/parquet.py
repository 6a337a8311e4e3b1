"""A Hugging Face data set as it is downloaded: parquet files whose rows hold the images.

They are written out once into the cache, in the layouts that Octavo reads anyway: a label list for classes, COCO's JSON
for objects, and `masks/` for maps of class numbers.
"""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from octavo.core.errors import OctavoError
from octavo.datasets.files import files_under, is_image, split_named
from octavo.datasets.generated import cached_folder
from octavo.sources import cache

SUFFIX = ".parquet"
ROWS_AT_ONCE = 64
MOST_FIGURES = 8  # beside the tables, as for a README. With more, it is a folder of images.
IMAGE_COLUMNS = ("image", "img", "pixel_values")
MASK_COLUMNS = ("annotation", "mask", "label", "labels", "segmentation")
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")
CATEGORY_FIELDS = ("category", "categories", "category_id", "label")


def as_images(path: Path) -> Path | None:
    """The folder of images for a parquet file, or for a folder that holds such files and hardly any images."""
    names = files_under(path, lambda name: _is_table(name) or is_image(name)) if path.is_dir() else None
    tables, figures = [path] if path.is_file() and _is_table(path.name) else [], 0
    for name in names or ():
        if _is_table(name):
            tables.append(path / name)
        elif (figures := figures + 1) > MOST_FIGURES:
            return None
    if not tables:
        return None
    stamps = [(str(table.resolve()), table.stat().st_size, table.stat().st_mtime_ns) for table in tables]
    key = cache.entry("images", stamps, cache.made_by((), "datasets/parquet.py")).name
    return cached_folder(f"parquet-{key}", lambda folder: _write(tables, folder))


def _is_table(name: str) -> bool:
    return name.lower().endswith(SUFFIX)


def _write(tables: list[Path], folder: Path) -> None:
    labels: list[tuple[str, str]] = []
    objects: dict[str, dict[str, list[Any]]] = {}
    classes: list[str] = []
    for number, table in enumerate(tables):
        split: str = split_named(table.stem, within=True) or split_named(table.parent.name) or "all"
        features = _features(table)
        for index, row in enumerate(_rows(table)):
            pictures = [key for key, value in row.items() if isinstance(value, dict) and "bytes" in value]
            column = next((key for key in (*IMAGE_COLUMNS, *pictures) if key in row), None)
            if column is None:
                raise OctavoError(f"data: {table} has no column of images. Its columns are {', '.join(row)}.")
            name = f"images/{split}/{number}-{index}.jpg"  # an image is told by its content, whatever its suffix
            _save(row[column], table, folder / name)
            if mask := next((key for key in MASK_COLUMNS if key in pictures and key != column), None):
                _save(row[mask], table, folder / f"masks/{split}/{number}-{index}.png")
            elif label := next((key for key in LABEL_COLUMNS if isinstance(row.get(key), int | str)), None):
                classes = classes or _names(features.get(label))
                if row[label] != -1:  # the hub's mark for a test image
                    labels.append((name, str(row[label])))
            if "objects" in row:
                classes = _names(features.get("objects"))
                part = objects.setdefault(split, {"images": [], "annotations": []})
                part["images"].append({"id": name, "file_name": name})
                part["annotations"] += [each | {"image_id": name} for each in _objects(row["objects"])]
    for split, part in objects.items():
        categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
        (folder / f"{split}.json").write_text(json.dumps(part | {"categories": categories}), "utf-8")
    if classes:
        (folder / "classes.yaml").write_text(json.dumps({"names": classes}), "utf-8")
    if labels and not objects:
        with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("image", "label"), *labels])


def _rows(table: Path) -> Iterator[dict[str, Any]]:
    for batch in _open(table).iter_batches(ROWS_AT_ONCE):
        yield from batch.to_pylist()


def _open(table: Path) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(table)
    except pyarrow.ArrowInvalid as error:
        raise OctavoError(
            f"data: {table} is no whole parquet file ({error}). Download it again, with Git LFS if you cloned it."
        ) from None


def _features(table: Path) -> dict[str, Any]:
    """What the `datasets` library says of each column, such as the names of its classes."""
    stated = (_open(table).schema_arrow.metadata or {}).get(b"huggingface", "{}")
    return dict(json.loads(stated).get("info", {}).get("features", {}))


def _names(feature: Any) -> list[str]:
    """The first list of class names in a feature, however deep it lies."""
    if isinstance(feature, dict) and isinstance(feature.get("names"), list):
        return list(map(str, feature["names"]))
    parts = feature.values() if isinstance(feature, dict) else feature if isinstance(feature, list) else ()
    return next(filter(None, map(_names, parts)), [])


def _save(cell: Any, table: Path, path: Path) -> None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(content, bytes | None) or (content is None and cell and cell.get("path")):
        raise OctavoError(f"data: {table} names its images, but doesn't hold them. Give the folder that they lie in.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content or b"")


def _objects(cell: Any) -> list[dict[str, Any]]:
    """As COCO's annotations. The cell is a list of objects, or a list for each of their fields."""
    if isinstance(cell, dict):
        cell = [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return [
        {"bbox": each["bbox"], "category_id": next((each[key] for key in CATEGORY_FIELDS if key in each), 0)}
        for each in cell or ()
        if "bbox" in each
    ]
