"""Finding the splits and class names of a folder that a labelling tool exported with no data.yaml.

Roboflow       train/, valid/ and test/, each with its images and labels
CVAT, COCO     annotations/instances_SPLIT.json and images/
CVAT, VOC      Annotations/, JPEGImages/ and ImageSets/Main/SPLIT.txt
CVAT, YOLO     obj.names and obj_SPLIT_data/
Label Studio   images/, with result.json, Annotations/, or labels/ and classes.txt
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import read_text
from edgefuse.core.schema import field_name

SPLITS = ("train", "val", "test")
UNSPLIT = "all"  # the one split of an export that has none
_SPLIT_WORDS = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SETTINGS_FILES = ("data.yaml", "data.yml", "dataset.yaml")
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_COCO_FILES = ("*.coco.json", "result.json", "instances*.json", "annotations.json")
IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "labeltxt", "annotations")


def usual_split(name: object) -> str:
    """The name as a key of ours, with val for valid or validation."""
    key = field_name(name)
    return _SPLIT_WORDS.get(key, key)


def settings_file_in(folder: Path) -> Path | None:
    return _named(folder, _SETTINGS_FILES, Path.is_file)


def _named(folder: Path, names: Sequence[str], is_wanted: Callable[[Path], bool]) -> Path | None:
    """The entry of `folder` with the first of these lower-case names, in any letter case."""
    found = [entry for entry in folder.glob("*") if entry.name.lower() in names and is_wanted(entry)]
    return min(found, key=lambda entry: (names.index(entry.name.lower()), entry), default=None)


def is_export(folder: Path) -> bool:
    """Whether a folder is laid out as a data set, and is not just one of images."""
    has_labels = child(folder, *IMAGE_FOLDERS) and child(folder, *LABEL_FOLDERS)
    return bool(settings_file_in(folder) or has_labels or "train" in splits_of(folder))


def splits_of(folder: Path) -> dict[str, list[Path]]:
    """By split, where its images are told: in COCO files, in lists of images, or in folders."""
    annotations, images = child(folder, "annotations"), child(folder, *IMAGE_FOLDERS)
    coco_files = [*coco_files_in(folder), *(coco_files_in(annotations) if annotations else ())]
    if coco_files:
        return _by_split(coco_files)
    lists = folder / "ImageSets" / "Main"
    if lists.is_dir():  # beside each split's list is one for each class, named CLASS_SPLIT.txt
        whole = [file for file in lists.glob("*.txt") if file.stem.lower() in _SPLIT_WORDS]
        if whole:
            return _by_split(whole)
    darknet_folders = [place for place in folder.glob("obj_*_data") if place.is_dir()]
    if darknet_folders:
        return _by_split(darknet_folders)
    for parent in (folder, images or folder):
        named = [place for place in parent.iterdir() if place.is_dir() and place.name.lower() in _SPLIT_WORDS]
        if named:
            return {split: _contents(places) for split, places in _by_split(named).items()}
    return {UNSPLIT: [images or folder]}


def _contents(folders: list[Path]) -> list[Path]:
    """A split's folder may hold masks and previews beside its `images`."""
    return [place for folder in folders for place in coco_files_in(folder) or [child(folder, "images") or folder]]


def _by_split(places: Iterable[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for place in sorted(places):
        words = re.findall(r"[a-z]+", place.stem.lower())
        split = next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), UNSPLIT)
        splits.setdefault(split, []).append(place)
    return splits


def coco_files_in(folder: Path) -> list[Path]:
    return sorted({file for pattern in _COCO_FILES for file in folder.glob(pattern)})


def child(folder: Path, *names: str) -> Path | None:
    """The folder within `folder` that has one of these lower-case names, in any letter case."""
    return _named(folder, names, Path.is_dir)


def listed_names(folders: Iterable[Path]) -> list[str] | None:
    """The class names in the first list of them, one a line, that one of these folders has."""
    for folder in folders:
        if file := _named(folder, _NAME_LISTS, Path.is_file):
            names = [line.strip() for line in read_text(file).rstrip().splitlines()]
            if not names or not all(names):
                raise InputError(f"{file}: expected a class's name on each line")
            return names
    return None
