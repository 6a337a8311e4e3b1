"""COCO's layout: one JSON file of images, annotations and categories."""

import logging
import re
from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from octavo.config.reading import parse_json, validate
from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import AREA_OF_A_BOX, Box, ClassList, Keypoints, Listing, Outline, Record
from octavo.datasets.files import entries, find_listed, relative, split_named
from octavo.datasets.labels import boxes, names

log = logging.getLogger(__name__)

SLACK = 1.5  # where no box of a file has a larger number, they are shares of the image, not pixels


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False
    id: int | str | None = None
    area: float | None = None
    segmentation: Any = None
    keypoints: list[float] | None = None


class _Category(BaseModel):
    id: int
    name: str | int
    supercategory: Any = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def find(folder: Path, image_names: list[str]) -> Listing | None:
    """Annotations in the folder or those just below, or else beside it."""
    inside = _candidates([folder, *(path for path in entries(folder) if path.is_dir())][:12])
    above = folder.parent.parent if folder.parent.name.lower() == "images" else folder.parent
    beside = _candidates([above / "annotations", above])
    named = [path for path in beside if folder.name in path.stem]
    known, found = set(image_names), {}
    for path in inside or named or beside:
        listing = _read(path, folder)
        if samples := [sample for sample in listing.samples if sample.name in known]:
            found[path] = listing.model_copy(update={"samples": tuple(samples)})
    if len(found) < 2:
        return next(iter(found.values()), None)
    splits = [split_named(f"{path.parent.name} {path.stem}", within=True) for path in found]
    first = next(iter(found.values()))
    if None in splits or len(set(splits)) < len(splits) or any(f.classes != first.classes for f in found.values()):
        raise OctavoError(f"data: several COCO files fit {folder}: {', '.join(map(str, found))}. Give one as the data.")
    samples = [
        replace(s, split=split) for split, part in zip(splits, found.values(), strict=True) for s in part.samples
    ]
    return first.model_copy(update={"samples": tuple(samples)})


def read(path: Path) -> Listing:
    listing = _read(path, path.parent)
    if not listing.samples:
        raise OctavoError(f"{path}: none of its images lies near it. Keep it beside them, or in annotations/.")
    return listing


def _candidates(folders: list[Path]) -> list[Path]:
    files = (path for folder in folders for path in entries(folder) if path.suffix.lower() == ".json")
    found = [path for path in files if not re.match("captions|image_info", path.name) and _fits(path)]
    return [path for path in found if path not in map(_keypoints_beside, found)]


def _keypoints_beside(path: Path) -> Path | None:
    """COCO keeps the keypoints of its people in a second file."""
    other = path.with_name(path.name.replace("instances", "person_keypoints"))
    return other if other != path and other.is_file() else None


def _fits(path: Path) -> bool:
    """Goes by the keys at either end, since the file may be very large or something else."""
    with path.open("rb") as file:
        ends = file.read(1 << 16)
        file.seek(max(0, path.stat().st_size - (1 << 16)))
        ends += file.read()
    return b'"file_name"' in ends and (b'"annotations"' in ends or b'"category_id"' in ends)


def _read(path: Path, root: Path) -> Listing:
    content = validate(_File, parse_json(path), f"{path} (as COCO annotations)")
    classes = _classes(content)
    position = {number: index for index, number in enumerate(classes.ids)}
    annotations: dict[Any, list[_Annotation]] = defaultdict(list)
    for annotation in content.annotations:
        annotations[str(annotation.image_id)].append(annotation)
    if other := _keypoints_beside(path):
        people = validate(_File, parse_json(other), f"{other} (as COCO annotations)").annotations
        points: dict[Any, list[float] | None] = {each.id: each.keypoints for each in people if each.id is not None}
        for annotation in content.annotations:
            annotation.keypoints = annotation.keypoints or points.get(annotation.id)
    has_outlines = any(annotation.segmentation for annotation in content.annotations)
    has_keypoints = any(annotation.keypoints for annotation in content.annotations)
    in_shares = all(abs(value) <= SLACK for annotation in content.annotations for value in annotation.bbox)
    samples, sizes = [], []
    for image, place in zip(content.images, find_listed([i.file_name for i in content.images], path), strict=True):
        if place:
            width, height = (image.width, image.height) if image.width and image.height else images.read(place).size
            own = annotations[str(image.id)]
            across, down = (1, 1) if in_shares else (width, height)
            objects = tuple(
                Box(position[a.category_id], x / across, y / down, w / across, h / down, a.iscrowd)
                for a in own
                for x, y, w, h in [a.bbox]
            )
            outlines = tuple(_outline(a.segmentation, width, height) for a in own) if has_outlines else None
            keypoints = tuple(_keypoints(a, width, height) for a in own) if has_keypoints else None
            samples.append(Record(relative(place, root), boxes=objects, outlines=outlines, keypoints=keypoints))
            sizes.append(None if in_shares else (width, height))
    if 0 < len(samples) < len(content.images):
        log.warning("%s lists %d images, of which %d are here.", path.name, len(content.images), len(samples))
    return Listing(
        samples=boxes.with_listed_sizes(samples, sizes, root),
        classes=classes.names,
        numbered=True,
        ids=classes.ids,
        present=classes.present,
        box_form="xywh",
    )


def _outline(segmentation: Any, width: float, height: float) -> Outline | None:
    if isinstance(segmentation, dict) and "counts" in segmentation:
        rows, columns = segmentation.get("size") or (height, width)
        return Outline((round(columns), round(rows)), runs=segmentation["counts"])
    if not segmentation or not isinstance(segmentation, list):
        return None
    return Outline((round(width), round(height)), segmentation if isinstance(segmentation[0], list) else [segmentation])


def _keypoints(annotation: _Annotation, width: float, height: float) -> Keypoints | None:
    if not annotation.keypoints or len(annotation.keypoints) % 3:
        return None
    points = [value / side for value, side in zip(annotation.keypoints, cycle((width, height, 1)))]
    area = annotation.area or AREA_OF_A_BOX * annotation.bbox[2] * annotation.bbox[3]
    return Keypoints(points, area / (width * height))


def _classes(content: _File) -> ClassList:
    """The categories in the order of their ids. COCO's own ids run to 90 for 80 classes, even in a subset."""
    listed = {annotation.category_id: "" for annotation in content.annotations}
    # Roboflow lists the project itself first, as the parent of the real categories. It has no objects, and is no class.
    parents = {str(category.supercategory) for category in content.categories if category.id != 0}
    categories = [each for each in content.categories if each.id or 0 in listed or str(each.name) not in parents]
    listed |= {category.id: str(category.name).strip() for category in categories}
    own, standard = set(listed), names.coco()
    alike = sum(name.lower() in ("", standard.get(number)) for number, name in listed.items())
    if own <= set(standard) and alike > len(listed) / 2:
        # Ids without any name may be a model's own, so they only get COCO's places.
        usual = standard if any(listed.values()) else dict.fromkeys(standard, "")
        listed = usual | {number: name for number, name in listed.items() if name}
    ids = sorted(listed)
    present = tuple(index for index, number in enumerate(ids) if number in own)
    return ClassList(names=tuple(listed[n] or str(n) for n in ids), ids=tuple(ids), present=present)
