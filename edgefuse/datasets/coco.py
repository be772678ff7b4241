"""COCO labels: one JSON file for a set of images."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edgefuse.core.classes import class_key
from edgefuse.core.detections import MAX_CLASSES
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_json
from edgefuse.datasets.labels import ImageLabels, Label, stated_size
from edgefuse.datasets.results_file import ImageId, image_id


@dataclass(frozen=True)
class CocoImage:
    id: ImageId
    file_name: str  # "" where the file gives none
    labels: ImageLabels  # each label's kind is its category id


@dataclass(frozen=True)
class CocoFile:
    images: list[CocoImage]  # in order of id, as pycocotools takes them: equal scores then rank alike
    names: dict[int, str]  # by category id, in its order; each class once

    @staticmethod
    def read(path: StrPath) -> CocoFile:
        document = read_json(path)
        if isinstance(document, list):
            raise InputError(
                f"{path}: not COCO truth, but a list, as results and Label Studio's own JSON are; export it as COCO"
            )
        try:
            return _parse(document)
        except KeyError as error:
            raise InputError(f"{path}: not COCO truth: {error} is missing") from error
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{path}: not COCO truth: {error}") from error

    def named(self, image: CocoImage) -> ImageLabels:
        """An image's labels with their classes' names, since two files of a set may number them differently."""
        labels = [replace(label, kind=self.names[int(label.kind)]) for label in image.labels.labels]
        return replace(image.labels, labels=labels)


def _parse(document: Mapping[str, Any]) -> CocoFile:
    annotations = document["annotations"]
    used = {int(image_id(entry["category_id"])) for entry in annotations}
    names, merged_into = _categories(document.get("categories") or [], used)

    labels: dict[ImageId, list[Label]] = {image_id(image["id"]): [] for image in document["images"]}
    if len(labels) < len(document["images"]):
        raise ValueError("two images have one id")
    for number, entry in enumerate(annotations):
        if image_id(entry["image_id"]) not in labels:
            raise ValueError(f"annotation {number} is of image {entry['image_id']}, which is not listed")
        try:
            label = _label(entry, merged_into[int(image_id(entry["category_id"]))])
        except ValueError as error:
            raise ValueError(f"annotation {number}: {error}") from error
        labels[image_id(entry["image_id"])].append(label)

    images = []
    for image in document["images"]:
        width, height = float(image.get("width") or 0), float(image.get("height") or 0)
        own = ImageLabels(labels[image_id(image["id"])], stated_size(width, height))
        images.append(CocoImage(image_id(image["id"]), str(image.get("file_name") or ""), own))
    return CocoFile(sorted(images, key=lambda image: (isinstance(image.id, str), image.id)), names)


def _categories(categories: list[Mapping[str, Any]], used: set[int]) -> tuple[dict[int, str], dict[int, int]]:
    """The classes' names by id, and for each category the id of its class: categories of one name are one class."""
    by_id = {int(image_id(entry["id"])): entry for entry in categories}
    if any(abs(kind) >= MAX_CLASSES for kind in (*by_id, *used)):  # scoring keeps them among floats
        raise ValueError(f"a category's id must be below {MAX_CLASSES:,}")
    every_name = {kind: str(by_id.get(kind, {}).get("name") or kind).strip() for kind in sorted({*by_id, *used})}
    parent_names = {class_key(entry.get("supercategory")) for entry in categories}

    def is_only_a_parent(kind: int) -> bool:
        """Roboflow lists the classes' parent as a category too. Its name is the project's, and may be a class's."""
        key = class_key(every_name[kind])
        return kind not in used and key in parent_names and key != class_key(by_id[kind].get("supercategory"))

    classes = [kind for kind in every_name if not is_only_a_parent(kind)]
    id_of_name: dict[str, int] = {}
    for kind in sorted(classes, key=lambda kind: kind not in used):
        id_of_name.setdefault(class_key(every_name[kind]), kind)
    names = {kind: every_name[kind] for kind in sorted(id_of_name.values())}
    return names, {kind: id_of_name[class_key(every_name[kind])] for kind in classes}


def _label(entry: Mapping[str, Any], kind: int) -> Label:
    ignored = bool(int(entry.get("iscrowd") or 0))
    outlines = entry.get("segmentation")
    # A mask is a mapping, and gives no polygon. An object in several parts has a list of coordinates for each.
    parts = [part for part in outlines if isinstance(part, list)] if isinstance(outlines, list) else []
    coordinates = [float(value) for part in parts for value in part]
    outlined = Label.of_polygon(kind, coordinates, ignored) if len(coordinates) >= 6 else None
    if outlined and not entry.get("bbox"):
        return outlined

    x, y, width, height = (float(value) for value in entry["bbox"])
    label = Label(kind, (x + width / 2, y + height / 2, width, height), outlined.polygon if outlined else None, ignored)
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) and not outlined else None  # CVAT's
    return label.turned(float(rotation or 0))
