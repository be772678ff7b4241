"""Pascal VOC labels: an XML file an image."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from edgefuse.core.errors import InputError
from edgefuse.core.files import decimal, read_bytes
from edgefuse.datasets.labels import ImageLabels, Label, box_between, stated_size

_TRUE = ("1", "true")


def read_voc(path: Path) -> ImageLabels:
    data = read_bytes(path)
    if b"<!ENTITY" in data:  # entities can name other files, or swell a few bytes to gigabytes
        raise InputError(f"{path}: not Pascal VOC labels, which declare no XML entities")
    try:
        root = ElementTree.fromstring(data)
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        size = stated_size(_number(root, "size/width", default=0), _number(root, "size/height", default=0))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not Pascal VOC labels: {error}") from error

    first, last = _counted_from(root.findtext("source/database") or "")
    labels = []
    for number, element in enumerate(root.iter("object"), 1):
        try:
            labels.append(_label(element, first, last))
        except ValueError as error:
            raise InputError(f"{path}, object {number}: {error}") from error
    return ImageLabels(labels, size)


def _counted_from(database: str) -> tuple[int, int]:
    """What the writer added to a box's first and last edges. CVAT, Label Studio and LabelImg add nothing."""
    if "roboflow" in database.lower():
        return 1, 1
    if database.startswith("The VOC20"):  # the challenge counts pixels from 1, and its boxes include their last
        return 1, 0
    return 0, 0


def _label(element: Element, first: int, last: int) -> Label:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise ValueError("it has no <name>")
    x1, y1, x2, y2 = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    box = box_between(x1 - first, y1 - first, x2 - last, y2 - last)
    ignored = (element.findtext("difficult") or "").strip().lower() in _TRUE

    polygon = element.find("polygon")  # Roboflow's: x1, y1, x2, y2 and so on
    if polygon is not None and len(polygon) >= 6 and polygon.find("x1") is not None:
        corners = [_number(polygon, f"{axis}{k}") - first for k in range(1, len(polygon) // 2 + 1) for axis in "xy"]
        return Label(name, box, Label.of_polygon(name, corners).polygon, ignored)
    rotation = _number(element, "attributes/attribute[name='rotation']/value", default=0)  # CVAT's
    return Label(name, box, None, ignored).turned(rotation)


def _number(element: Element, tag: str, default: float | None = None) -> float:
    text = (element.findtext(tag) or "").strip()
    if text:
        return decimal(text)
    if default is None:
        raise ValueError(f"it has no <{tag}>")
    return default
