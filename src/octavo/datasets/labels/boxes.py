"""What the four numbers of a labelled box are, and which size of the image they refer to."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from octavo.config.spec import BoxForm, Labels
from octavo.datasets import images
from octavo.datasets.dataset import Box, Keypoints, ListedSize, Listing, Outline, Record

log = logging.getLogger(__name__)

SAMPLED = 100  # the images whose real size is looked up, to see whether the listed ones can be trusted
MARGIN = 0.02  # a box may leave its image by this share
TOO_MANY_OUTSIDE = 0.1  # of the boxes, for a reading to be believed where another puts them all inside

Move = Callable[[float, float], tuple[float, float]]
# For EXIF's orientations that swap width and height: where a point of the stored image lies in the upright one.
TURNS: dict[int, Move] = {
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}


def with_listed_sizes(
    samples: Sequence[Record], sizes: Sequence[tuple[float, float] | None], root: Path
) -> tuple[Record, ...]:
    """Marks the images whose real size is not the one that their labels state."""
    pairs = list(zip(samples, sizes, strict=True))
    if not any(_difference(root / sample.name, size) for sample, size in pairs[:: len(pairs) // SAMPLED + 1]):
        return tuple(samples)
    return tuple(replace(sample, listed_size=_difference(root / sample.name, size)) for sample, size in pairs)


def settle(listing: Listing, source: str) -> Listing:
    """Takes another reading where the layout's own puts many boxes outside their images, and that one puts none."""
    if listing.box_form == "xywh" and _fits_far_better(listing.samples, listing, corners := Labels(boxes="xyxy")):
        log.info("The boxes of %s fit their images only as corners, so they are read so (labels.boxes=xyxy).", source)
        listing = listing.changed(settled=corners.over(listing.settled))
    if resized := [sample for sample in listing.samples if sample.listed_size]:
        sizes = Labels(sizes="real" if _fits_far_better(resized, listing, Labels(sizes="real")) else "listed")
        log.warning(
            "The labels of %s give %d images another size than they have, such as %s. Their boxes are taken to refer "
            "to the %s size, unless labels.sizes says otherwise.",
            source,
            len(resized),
            resized[0].name,
            sizes.sizes,
        )
        listing = listing.changed(settled=sizes.over(listing.settled))
    return listing


def reread(sample: Record, written: BoxForm | None, keys: Labels) -> Record:
    """The sample with its objects where `keys` put them. `written` is the form that its layout read them in."""
    if sample.boxes and written and keys.boxes and keys.boxes != written:
        sample = replace(sample, boxes=tuple(_as_form(box, written, keys.boxes) for box in sample.boxes))
    if not (size := sample.listed_size):
        return sample
    if keys.sizes == "real":
        return _moved(sample, lambda x, y: (x * size.width, y * size.height), size.width * size.height)
    if size.orientation not in TURNS:
        return sample
    # Run lengths can't be turned point by point, so such an object is scored by its box.
    outlines = sample.outlines and tuple(each if each and each.polygons else None for each in sample.outlines)
    return _moved(replace(sample, outlines=outlines), TURNS[size.orientation], 1)


def _difference(path: Path, listed: tuple[float, float] | None) -> ListedSize | None:
    if not listed or not (found := images.stored_size(path)):
        return None
    stored, orientation = found
    width, height = stored[::-1] if orientation in TURNS else stored
    if abs(listed[0] - width) <= 1 and abs(listed[1] - height) <= 1:
        return None
    return ListedSize(listed[0] / width, listed[1] / height, orientation if listed == stored else 1)


def _fits_far_better(samples: Sequence[Record], listing: Listing, other: Labels) -> bool:
    def share_outside(keys: Labels) -> float:
        sampled = samples[:: len(samples) // 2000 + 1]
        found = [box for sample in sampled for box in reread(sample, listing.box_form, keys).boxes or ()]
        return sum(map(_is_outside, found)) / max(len(found), 1)

    return share_outside(listing.settled) > TOO_MANY_OUTSIDE and share_outside(other.over(listing.settled)) < 0.01


def _is_outside(box: Box) -> bool:
    far = max(box.x + box.width, box.y + box.height)
    return min(box.width, box.height) <= 0 or min(box.x, box.y) < -MARGIN or far > 1 + MARGIN


def _as_form(box: Box, written: BoxForm, meant: BoxForm) -> Box:
    """Recovers the four numbers of the file, and reads them anew."""
    x, y, width, height = box[1:5]
    a, b = (x + width / 2, y + height / 2) if written == "cxcywh" else (x, y)
    c, d = (x + width, y + height) if written == "xyxy" else (width, height)
    x, y = (a - c / 2, b - d / 2) if meant == "cxcywh" else (a, b)
    width, height = (c - a, d - b) if meant == "xyxy" else (c, d)
    return box._replace(x=x, y=y, width=width, height=height)


def _moved(sample: Record, move: Move, zoom: float) -> Record:
    """`move` takes and gives shares of the image, and multiplies areas by `zoom`."""

    def box(old: Box) -> Box:
        xs, ys = zip(move(old.x, old.y), move(old.x + old.width, old.y + old.height), strict=True)
        return old._replace(x=min(xs), y=min(ys), width=max(xs) - min(xs), height=max(ys) - min(ys))

    def polygon(values: Sequence[float], size: tuple[int, int]) -> list[float]:
        points = zip(values[::2], values[1::2], strict=False)
        return [value for x, y in points for value in move(x / size[0], y / size[1])]

    def outline(old: Outline | None) -> Outline | None:
        return Outline((1, 1), [polygon(each, old.size) for each in old.polygons]) if old and old.polygons else old

    def keypoints(old: Keypoints) -> Keypoints:
        points = zip(old.points[::3], old.points[1::3], old.points[2::3], strict=True)
        return Keypoints([value for x, y, seen in points for value in (*move(x, y), seen)], old.area * zoom)

    return replace(
        sample,
        boxes=sample.boxes and tuple(map(box, sample.boxes)),
        outlines=sample.outlines and tuple(map(outline, sample.outlines)),
        keypoints=sample.keypoints and tuple(each and keypoints(each) for each in sample.keypoints),
    )
