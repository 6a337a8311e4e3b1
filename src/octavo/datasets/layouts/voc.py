"""Pascal VOC's layout: an XML file an image, in Annotations/ or beside it."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import Box, Listing, Record
from octavo.datasets.labels import boxes
from octavo.datasets.layouts.folders import find_splits

SIDES = ("xmin", "ymin", "xmax", "ymax")


class _Annotation(NamedTuple):
    size: tuple[float, float]
    objects: list[tuple[str, Box]]  # each with its class's name, and no number yet


def find(folder: Path, names: list[str]) -> Listing | None:
    """An image without an XML file has no labels, since VOC's own folders hold more images than are annotated."""
    if not any(_file_of(folder / name) for name in names[:: len(names) // 200 + 1]):
        return None
    found = [_read(file, folder / name) if (file := _file_of(folder / name)) else None for name in names]
    if not any(found):
        return None
    classes = sorted({name for each in filter(None, found) for name, _ in each.objects})
    splits, _ = find_splits([name.split("/") for name in names])
    samples = [
        Record(name, None, tuple(box._replace(label=classes.index(of)) for of, box in each.objects), split)
        if each
        else Record(name, split=split)
        for name, each, split in zip(names, found, splits, strict=True)
    ]
    sizes = [each.size if each else None for each in found]
    return Listing(samples=boxes.with_listed_sizes(samples, sizes, folder), classes=tuple(classes), box_form="xyxy")


def _file_of(image: Path) -> Path | None:
    homes = ["Annotations", "annotations", "annotations/xmls", "labels"]
    folders = [image.parent, *(image.parent.parent / home for home in homes)]
    folders += [image.parent.parent.parent / home / image.parent.name for home in homes[:2]]
    return next((file for folder in folders if (file := folder / f"{image.stem}.xml").is_file()), None)


def _read(file: Path, image: Path) -> _Annotation | None:
    """None where the XML is of another kind. A difficult object neither helps nor harms a score, as a crowd doesn't."""
    try:
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            return None
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        if not width or not height:
            width, height = images.read(image).size
        objects = []
        for each in root.iterfind("object"):
            left, top, right, bottom = (float(each.findtext(f"bndbox/{side}") or f"no {side}") for side in SIDES)
            difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
            box = Box(0, left / width, top / height, (right - left) / width, (bottom - top) / height, difficult)
            objects.append(((each.findtext("name") or "").strip(), box))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise OctavoError(
            f"{file}: expected Pascal VOC's XML, with a name and a bndbox of {', '.join(SIDES)} for each object; "
            f"{error}. Mend or remove the file."
        ) from None
    return _Annotation((width, height), objects)
