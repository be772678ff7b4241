"""A labelled data set: a `data.yaml`, a COCO file, or a folder as a labelling tool exports it."""

from __future__ import annotations

import difflib
import logging
import os
import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.classes import class_key, shared_classes
from edgefuse.core.columns import HULL_COLUMNS
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_yaml
from edgefuse.core.hulls import hulls_of_corners
from edgefuse.core.schema import parse
from edgefuse.datasets import exports
from edgefuse.datasets.coco import CocoFile
from edgefuse.datasets.labels import ImageLabels, Label, rectangle_of
from edgefuse.datasets.places import (
    beside,
    coco_image,
    label_files,
    listed_images,
    locate,
    strays_beside,
    with_any_suffix,
)
from edgefuse.datasets.text_labels import is_dota, read_dota, read_yolo
from edgefuse.datasets.voc import read_voc
from edgefuse.imaging.folders import IMAGE_SUFFIXES, list_images
from edgefuse.imaging.radiometry import Radiometry
from edgefuse.imaging.reading import open_raster
from edgefuse.imaging.scene import AUTOMATIC, Pixels, check_same_field, read_pixels, with_channels

_KIND, _CENTRE, _SIZE = 0, slice(1, 3), slice(3, 5)  # the columns of `LabelledImage.labels`, which are YOLO's
_LABEL_COLUMNS = 5
_MOST_UNNAMED_CLASSES = 1000
_NEARLY_THE_KEY = 0.7  # of difflib's likeness: pixel_size is this like pixel_m, and no key of Ultralytics' is

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImage:
    """An image and its objects: (N, 5) rows of class, cx, cy, w, h, as fractions of the image's size."""

    path: Path
    labels: NDArray[np.float64]
    infrared: Path | None = None
    radiometry: Radiometry = AUTOMATIC
    outlines: NDArray[np.float64] | None = None  # (N, 4, 2) fractions: turned rectangles; NaN for an upright label
    pixel_m: float | None = None  # ground metres a pixel
    loose_boxes: bool = False  # the labels show where a ship is, but not its size
    min_length_px: float = 0.0  # shorter ships were left unlabelled: they are neither false alarms nor background
    label_shift: tuple[float, float] = (0.0, 0.0)  # x and y pixels that `boxes`, `corners` and `truth` add
    ignored: NDArray[np.float64] | None = None  # like `labels`: crowds and difficult objects, which are not scored

    def files(self, paired: bool) -> list[Path]:
        """The image and, if `paired`, its infrared partner."""
        if paired and self.infrared is None:
            raise InputError(f"{self.path}: has no infrared partner; name their folder under 'infrared' in data.yaml")
        return [self.path, self.infrared] if paired and self.infrared else [self.path]

    def pixels(self, sensor: str | None, paired: bool) -> Pixels:
        """H x W x 3 as the network will see it at inference; if `paired`, with the infrared as a fourth channel."""
        image = with_channels(read_pixels(self.path, 1 if sensor == "sar" else 3, sensor, self.radiometry), 3)
        if not paired:
            return image
        infrared = read_pixels(self.files(paired)[1], 1, sensor, infrared=True)
        check_same_field(image.shape[:2], infrared.shape[:2], str(self.path), str(self.infrared))
        return np.dstack([image, cv2.resize(infrared, image.shape[1::-1])])

    def boxes(self, height: int, width: int) -> NDArray[np.float64]:
        """(N, 4) x1 y1 x2 y2 for the image at this size in pixels."""
        return self._in_pixels(self.labels, height, width)

    def _in_pixels(self, labels: NDArray[np.float64], height: int, width: int) -> NDArray[np.float64]:
        centre, half = labels[:, _CENTRE], labels[:, _SIZE] / 2
        size = np.array([width, height])
        top_left, bottom_right = (centre - half) * size + self.label_shift, (centre + half) * size + self.label_shift
        return np.hstack([top_left.clip(0, size), bottom_right.clip(0, size)])

    def corners(self, height: int, width: int) -> NDArray[np.float64]:
        """(N, 4, 2) turned rectangles in pixels; NaN for an upright label."""
        if self.outlines is None:
            return np.full((len(self.labels), 4, 2), np.nan)
        return self.outlines * [width, height] + self.label_shift

    def truth(self, shape: tuple[int, int]) -> NDArray[np.float64]:
        """(N, 6) rows for scoring: x1, y1, x2, y2, crowd, class. Those of `labels` come first, then the ignored."""
        labels = self.labels if self.ignored is None else np.vstack([self.labels, self.ignored])
        is_crowd = np.arange(len(labels)) >= len(self.labels)
        return np.column_stack([self._in_pixels(labels, *shape), is_crowd, labels[:, _KIND]])

    def truth_with_hulls(self, shape: tuple[int, int]) -> NDArray[np.float64]:
        """(N, 9): `truth`, then each turned rectangle's length, beam and angle; NaN for an upright label."""
        rows = self.truth(shape)
        hulls = np.full((len(rows), HULL_COLUMNS), np.nan)
        hulls[: len(self.labels)] = hulls_of_corners(self.corners(*shape))
        return np.hstack([rows, hulls])

    @property
    def classes(self) -> NDArray[np.int64]:
        return self.labels[:, _KIND].astype(np.int64)


@dataclass(frozen=True)
class _SetFacts:
    """The keys of a data.yaml that each of its images carries. See `LabelledImage`."""

    pixel_m: float | None = None
    loose_boxes: bool = False
    min_length_px: float = 0.0
    label_shift: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        if self.pixel_m is not None and self.pixel_m <= 0:
            raise InputError("pixel_m must be above 0")
        if self.min_length_px < 0:
            raise InputError("min_length_px cannot be negative")


@dataclass(frozen=True)
class _Entry:
    """An image, and its labels as they were written."""

    image: Path
    labels: ImageLabels
    source: Path | None  # the file that holds the labels; None if the image has none


class Dataset:
    """Its splits are told by a `data.yaml`, whose paths are relative to the file or to its `path` key, or else are
    found from the layout. `settings` stand in for the file's keys.
    """

    def __init__(self, path: StrPath, settings: object = None) -> None:
        self.path = Path(path)
        if self.path.is_dir():
            self.path = exports.settings_file_in(self.path) or self.path
        self.is_described = bool(settings) or not (self.path.is_dir() or self.path.suffix.lower() == ".json")
        settings = (settings or read_yaml(self.path)) if self.is_described else _discover(self.path.absolute())
        if not isinstance(settings, dict):
            raise InputError(f"{self.path}: expected the keys train, val and names")
        self.settings = _under_usual_keys(settings, self.path)
        self._folder = self.path.absolute() if self.path.is_dir() else self.path.absolute().parent
        self.root = self._folder / str(self.settings.get("path") or ".").replace("\\", "/")
        self.radiometry = parse(Radiometry, self.settings.get("radiometry"), f"{self.path}: radiometry")
        facts = {field.name: self.settings[field.name] for field in fields(_SetFacts) if field.name in self.settings}
        self.facts = parse(_SetFacts, facts, str(self.path))
        self._stated_names = self._names_in_settings() if "names" in self.settings else None
        self._entries: dict[str, list[_Entry]] = {}

    def has(self, split: str) -> bool:
        return bool(self._written_places(split))

    def split_for(self, purpose: str) -> str:
        """`purpose`, such as "val", or where the set has only one split, that one."""
        return purpose if self.has(purpose) or len(self._splits) != 1 else self._splits[0]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The classes: those of the `names` key or of a list beside the labels, or else those that the labels use."""
        if self._listed_names:
            return self._listed_names
        places = [place for split in self._splits for place in self.places(split)]
        declared = [list(CocoFile.read(place).names.values()) for place in places if _is_coco(place)]
        entries = [entry for split in self._splits for entry in self._read(split)]
        kinds = {label.kind for entry in entries for label in entry.labels.labels}
        numbers = [kind for kind in kinds if isinstance(kind, int)]
        if numbers and not self.is_described:
            return tuple(str(number) for number in range(max(numbers) + 1))
        names, _ = shared_classes([*declared, sorted(map(str, kinds))])
        if numbers or not names:
            cause = "'names' must list the classes, numbered from 0" if self.is_described else "holds no labels"
            raise InputError(f"{self.path}: {cause}")
        return names

    def places(self, split: str) -> list[Path]:
        """What a split is made of: folders of images, text files that list images, and COCO files."""
        if not self.has(split):
            raise InputError(f"{self.path}: has no '{split}' split; it has: {', '.join(self._splits) or 'none'}")
        places = []
        for written in self._written_places(split):
            place = locate(written, [self.root, self._folder])
            if place is None:
                raise InputError(f"{self.path}: {split}: {self.root / written}: no such file or folder")
            places += (exports.coco_files_in(place) if place.is_dir() else []) or [place]
        return places

    def images(self, split: str) -> list[Path]:
        return [image for place in self.places(split) for image in self._images_of(place)]

    def split(self, split: str) -> list[LabelledImage]:
        """The labelled images of a split. An image with no label file holds no objects."""
        entries = self._read(split)
        if not any(entry.source for entry in entries):
            folder = str(self.settings.get("labels") or "labels")
            example = beside(entries[0].image, folder).with_suffix(".txt") if entries else "labels/NAME.txt"
            raise InputError(
                f"{self.path}: no labels for '{split}'; expected files such as {example}, "
                "or COCO, Pascal VOC or DOTA labels"
            )
        numbers = {class_key(name): number for number, name in enumerate(self.names)}
        return [self._labelled(entry, numbers) for entry in entries]

    def infrared_of(self, image: Path) -> Path | None:
        """In a paired set, the infrared frame: the same path, with the `infrared` folder in place of `images`."""
        folder = self.settings.get("infrared")
        return with_any_suffix(beside(image, str(folder)), IMAGE_SUFFIXES) if folder else None

    @property
    def _splits(self) -> list[str]:
        return [split for split in (*exports.SPLITS, exports.UNSPLIT) if self.settings.get(split)]

    def _written_places(self, split: str) -> list[str]:
        places = self.settings.get(exports.usual_split(split))
        if not places and self._splits == [exports.UNSPLIT]:
            places = self.settings[exports.UNSPLIT]
        places = places if isinstance(places, list) else [places]
        return [str(place) for place in places if place]

    def _names_in_settings(self) -> tuple[str, ...]:
        names = self.settings["names"]
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not names or not all(isinstance(n, str | int | float) for n in names):
            raise InputError(f"{self.path}: 'names' must list the classes, numbered from 0")
        if any(isinstance(name, bool) for name in names):
            raise InputError(f"{self.path}: YAML takes yes, no, on and off in 'names' for true or false; quote them")
        if parse(int, self.settings.get("nc", len(names)), f"{self.path}: nc") != len(names):
            raise InputError(f"{self.path}: 'nc' is {self.settings['nc']} but 'names' has {len(names)}")
        return tuple(str(name).strip() for name in names)

    @cached_property
    def _listed_names(self) -> tuple[str, ...]:
        near = [self._folder, self._folder / "labels", self._folder / "train"]
        near += [folder.parent for folder in (self._folder, self._folder.parent) if folder.name.lower() == "labels"]
        return self._stated_names or tuple(exports.listed_names(near) or ())

    def _images_of(self, place: Path) -> list[Path]:
        if _is_coco(place):
            return [coco_image(image.file_name, place) for image in CocoFile.read(place).images]
        if place.suffix.lower() == ".txt":
            return listed_images(place, self._folder)
        return list_images(place, recursive=True)

    def _read(self, split: str) -> list[_Entry]:
        if split not in self._entries:
            self._entries[split] = [entry for place in self.places(split) for entry in self._entries_of(place)]
        return self._entries[split]

    def _entries_of(self, place: Path) -> list[_Entry]:
        if _is_coco(place):
            coco = CocoFile.read(place)
            return [_Entry(coco_image(image.file_name, place), coco.named(image), place) for image in coco.images]
        images = self._images_of(place)
        folder = self.settings.get("labels")
        files = label_files(images, str(folder) if folder else None)
        strays = strays_beside([file for file in files if file]) if place.is_dir() else []
        if strays:
            log.warning(
                "%d label files have no image that can be read in %s, such as %s", len(strays), place, strays[0]
            )
        return [_Entry(image, self._labels_in(file), file) for image, file in zip(images, files, strict=True)]

    def _labels_in(self, file: Path | None) -> ImageLabels:
        if file is None:
            return ImageLabels([])
        if file.suffix.lower() == ".xml":
            return read_voc(file)
        if is_dota(file):
            return read_dota(file)
        return read_yolo(file, len(self._listed_names) or _MOST_UNNAMED_CLASSES, "kpt_shape" in self.settings)

    def _labelled(self, entry: _Entry, numbers: dict[str, int]) -> LabelledImage:
        extent, pixels_a_unit = _units_of(entry)
        labels = [label for label in entry.labels.labels if label.has_area_within(extent)]
        if len(labels) < len(entry.labels.labels):
            log.warning("%s: a label of %s has no area in it, and is left out", entry.source, entry.image.name)
        for label in labels:
            if isinstance(label.kind, str) and class_key(label.kind) not in numbers:
                raise InputError(f"{entry.source}: '{label.kind}' is not one of the classes {', '.join(self.names)}")

        def rows_of(chosen: list[Label]) -> NDArray[np.float64]:
            rows = np.empty((len(chosen), _LABEL_COLUMNS))
            for row, label in zip(rows, chosen, strict=True):
                row[_KIND] = numbers[class_key(label.kind)] if isinstance(label.kind, str) else label.kind
                row[_CENTRE], row[_SIZE] = np.reshape(label.box, (2, 2)) / extent
            return rows

        targets = [label for label in labels if not label.ignored]
        return LabelledImage(
            entry.image,
            rows_of(targets),
            self.infrared_of(entry.image),
            self.radiometry,
            np.reshape([rectangle_of(label, pixels_a_unit) for label in targets], (-1, 4, 2)) / extent,
            ignored=rows_of([label for label in labels if label.ignored]),
            **asdict(self.facts),
        )


def _under_usual_keys(written: dict[Any, Any], path: Path) -> dict[str, Any]:
    """Other tools keep keys of their own in a data.yaml, so an unknown one is reported only if it is nearly ours."""
    optional = ["infrared", "labels", "radiometry", "weight", *(field.name for field in fields(_SetFacts))]
    settings: dict[str, Any] = {}
    for spelling, value in written.items():
        key = exports.usual_split(spelling)
        if key in settings:
            raise InputError(f"{path}: '{key}' is given twice, the second time as '{spelling}'")
        if key not in optional and (near := difflib.get_close_matches(key, optional, n=1, cutoff=_NEARLY_THE_KEY)):
            log.warning("%s: the key '%s' is not read; did you mean '%s'?", path, spelling, near[0])
        settings[key] = value
    return settings


def _discover(path: Path) -> dict[str, Any]:
    """The keys that a data.yaml would have."""
    splits = {exports.UNSPLIT: [path]}
    if path.is_dir():
        # A folder of labels stands for the images beside it.
        partners = [beside(path, name, instead_of=exports.LABEL_FOLDERS) for name in ("images", "JPEGImages")]
        images = [partner for partner in partners if partner != path and partner.is_dir()]
        splits = exports.splits_of(images[0] if images and not exports.coco_files_in(path) else path)
    return {split: [str(place) for place in places] for split, places in splits.items()}


def _is_coco(place: Path) -> bool:
    return place.suffix.lower() == ".json"


def _units_of(entry: _Entry) -> tuple[tuple[float, float], tuple[float, float]]:
    """The image's width and height in its labels' units, and the pixels in a unit. It is opened only if need be."""
    one, written = (1.0, 1.0), entry.labels
    has_polygons = any(label.polygon is not None and len(label.polygon) != 4 for label in written.labels)
    if written.size:
        return written.size, one
    if not written.labels or (written.in_fractions and not has_polygons):
        return one, one
    with closing(open_raster(entry.image)) as raster:
        height, width = raster.shape
    return (one, (width, height)) if written.in_fractions else ((width, height), one)


def hold_out(items: Sequence[LabelledImage], share: float) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """(the rest, the held-out share), split by a hash of the file name, so the same on every machine."""
    ranked = sorted(items, key=lambda item: zlib.crc32(os.fsencode(item.path.name)))
    count = max(1, round(share * len(items)))
    return ranked[count:], ranked[:count]
