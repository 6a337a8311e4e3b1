"""Pascal VOC's layout: an XML file an image, in Annotations/ or beside it."""

from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from octavo.config.reading import read_text
from octavo.core.errors import OctavoError
from octavo.datasets import images
from octavo.datasets.dataset import Box, Listing, Record, Split
from octavo.datasets.files import entries, split_named
from octavo.datasets.layouts.folders import find_splits

SIDES = ("xmin", "ymin", "xmax", "ymax")

Objects = list[tuple[str, Box]]  # each with its class's name, and no number yet


def find(folder: Path, names: list[str]) -> Listing | None:
    """An image without an XML file has no labels, since VOC's own folders hold more images than are annotated."""
    if not any(_annotation(folder / name) for name in names[:: len(names) // 200 + 1]):
        return None
    found = [_objects(file, folder / name) if (file := _annotation(folder / name)) else None for name in names]
    if all(objects is None for objects in found):
        return None
    classes = sorted({name for objects in found for name, _ in objects or ()})
    listed, (by_folder, _) = _listed_splits((folder / names[0]).parent), find_splits([n.split("/") for n in names])
    samples = [
        Record(
            name,
            boxes=None if objects is None else tuple(box._replace(label=classes.index(of)) for of, box in objects),
            split=listed.get(PurePosixPath(name).stem, split),
        )
        for name, objects, split in zip(names, found, by_folder, strict=True)
    ]
    return Listing(samples=tuple(samples), classes=tuple(classes))


def _annotation(image: Path) -> Path | None:
    homes = ["Annotations", "annotations", "annotations/xmls", "labels"]
    folders = [image.parent, *(image.parent.parent / home for home in homes)]
    folders += [image.parent.parent.parent / home / image.parent.name for home in homes[:2]]
    return next((file for folder in folders if (file := folder / f"{image.stem}.xml").is_file()), None)


def _objects(file: Path, image: Path) -> Objects | None:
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
    return objects


def _listed_splits(image_folder: Path) -> dict[str, Split]:
    """From ImageSets/Main, by each image's name without its suffix."""
    found: dict[str, Split] = {}
    for file in entries(image_folder.parent / "ImageSets" / "Main"):
        if split := split_named(file.stem):
            found |= {line.split()[0]: split for line in read_text(file).splitlines() if line.strip()}
    return found
