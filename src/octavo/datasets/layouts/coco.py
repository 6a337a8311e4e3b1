"""COCO's layout: one JSON file of images, annotations and categories."""

import logging
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from octavo.config.reading import parse_json, validate
from octavo.core.errors import OctavoError
from octavo.datasets import images, names
from octavo.datasets.dataset import Box, Listing, Record
from octavo.datasets.files import entries, find_listed, relative, split_named

log = logging.getLogger(__name__)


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


class _Category(BaseModel):
    id: int
    name: str | int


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
    return [path for path in files if not re.match("captions|person_keypoints|image_info", path.name) and _fits(path)]


def _fits(path: Path) -> bool:
    """Goes by the keys at either end, since the file may be very large or something else."""
    with path.open("rb") as file:
        ends = file.read(1 << 16)
        file.seek(max(0, path.stat().st_size - (1 << 16)))
        ends += file.read()
    return b'"file_name"' in ends and (b'"annotations"' in ends or b'"category_id"' in ends)


def _read(path: Path, root: Path) -> Listing:
    content = validate(_File, parse_json(path), f"{path} (as COCO annotations)")
    position, classes = _classes(content)
    annotations: dict[Any, list[_Annotation]] = defaultdict(list)
    for annotation in content.annotations:
        annotations[str(annotation.image_id)].append(annotation)
    samples = []
    for image, place in zip(content.images, find_listed([i.file_name for i in content.images], path), strict=True):
        if place:
            width, height = (image.width, image.height) if image.width and image.height else images.read(place).size
            boxes = tuple(
                Box(position[a.category_id], x / width, y / height, w / width, h / height, a.iscrowd)
                for a in annotations[str(image.id)]
                for x, y, w, h in [a.bbox]
            )
            samples.append(Record(relative(place, root), boxes=boxes))
    if 0 < len(samples) < len(content.images):
        log.warning("%s lists %d images, of which %d are here.", path.name, len(content.images), len(samples))
    return Listing(samples=tuple(samples), classes=classes, numbered=True)


def _classes(content: _File) -> tuple[dict[int, int], tuple[str, ...]]:
    """Each category id's class number, and the names. COCO's own ids run to 90 for 80 classes, even in a subset."""
    listed = {annotation.category_id: "" for annotation in content.annotations}
    listed |= {category.id: str(category.name).strip() for category in content.categories}
    standard = names.coco()
    if (
        set(listed) <= set(standard)
        and sum(name.lower() in ("", standard[n]) for n, name in listed.items()) > len(listed) / 2
    ):
        listed = standard | {number: name for number, name in listed.items() if name}
    ids = sorted(listed)
    return {number: index for index, number in enumerate(ids)}, tuple(listed[n] or str(n) for n in ids)
