"""COCO results files: a list of `image_id`, `category_id`, `bbox` (x, y, width, height) and `score`.

Ours add `file_name` and `category`, so that they join any truth by name, `hull`, and for fusion `hidden_from` and an
entry for each frame in which the source failed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from edgefuse.core.classes import class_key
from edgefuse.core.columns import BOTTOM_RIGHT, TOP_LEFT
from edgefuse.core.detections import Detections
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_json

ImageId = int | str
_FAILED = "failed"
_HULL_KEYS = ("length", "beam", "angle")


def image_id(value: Any) -> ImageId:
    """An id as a number where it is one, so that 7, 7.0, "7" and "007" are one image."""
    if isinstance(value, str):
        return int(value) if value.strip().isdecimal() else value
    if isinstance(value, int | float) and value == int(value):
        return int(value)
    raise ValueError(f"{value!r} is not an id")


def stem(file_name: object) -> str:
    """What joins a frame across files: its name with no folder or extension."""
    return PureWindowsPath(str(file_name)).stem


@dataclass(frozen=True)
class FrameName:
    """How a results file tells a frame."""

    image_id: ImageId
    file_name: str | None


@dataclass(frozen=True)
class ResultsFile:
    """`found` holds every box, with its `category_id` as its class; the lists have one item a box."""

    path: str
    found: Detections
    image_ids: list[ImageId]
    file_names: list[str] | None
    names: dict[int, str] | None  # by category id
    failed: tuple[FrameName, ...] = ()  # the frames in which the source failed: its silence there means nothing

    @staticmethod
    def read(path: StrPath) -> ResultsFile:
        entries = read_json(path)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f"{path}: not COCO results, which are a list of image_id, category_id, bbox and score")
        try:
            return _parse(str(path), [_without_nulls(entry) for entry in entries])
        except KeyError as error:
            raise InputError(f"{path}: an entry has no {error}") from error
        except (ValueError, TypeError, OverflowError) as error:
            cause = error if isinstance(error, InputError) else f"each bbox must be 4 numbers, each id whole ({error})"
            raise InputError(f"{path}: {cause}") from error

    @property
    def frames(self) -> list[FrameName]:
        """Each box's frame."""
        file_names: Sequence[str | None] = self.file_names or [None] * len(self.image_ids)
        return [FrameName(*names) for names in zip(self.image_ids, file_names, strict=True)]

    def split(self, frame_of: Sequence[int], frames: int, classes: Mapping[int, int]) -> list[Detections]:
        """The boxes of each frame, with category ids mapped by `classes`; those of other categories are left out."""
        found = self.found
        kinds = np.array([classes.get(kind, -1) for kind in found.classes.tolist()], np.int64)
        members: list[list[int]] = [[] for _ in range(frames)]
        for row in np.flatnonzero(kinds >= 0).tolist():
            members[frame_of[row]].append(row)
        return [
            Detections(
                found.boxes[rows],
                found.scores[rows],
                kinds[rows],
                hidden_from={name: flags[rows] for name, flags in (found.hidden_from or {}).items()},
                hulls=None if found.hulls is None else found.hulls[rows],
            )
            for rows in members
        ]


def _without_nulls(entry: dict[str, Any]) -> dict[str, Any]:
    """A table that is saved as JSON has null for what an entry lacks."""
    return {key: value for key, value in entry.items() if value is not None} if None in entry.values() else entry


def _names_by_id(kinds: Sequence[ImageId], entries: Sequence[dict[str, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for kind, entry in zip(kinds, entries, strict=True):
        if "category" in entry:
            name = str(entry["category"]).strip()
            earlier = names.setdefault(int(kind), name)
            if name != earlier and class_key(name) != class_key(earlier):
                raise InputError(f"category_id {kind} is both '{earlier}' and '{name}'; give each class its own id")
    return names


def _parse(path: str, every_entry: list[dict[str, Any]]) -> ResultsFile:
    has_file_names = bool(every_entry) and "file_name" in every_entry[0]
    failed = [
        FrameName(image_id(entry["image_id"]), str(entry["file_name"]) if has_file_names else None)
        for entry in every_entry
        if entry.get("status") == _FAILED
    ]
    entries = [entry for entry in every_entry if entry.get("status") != _FAILED]

    boxes = np.array([entry["bbox"] for entry in entries], np.float64).reshape(len(entries), 4)
    boxes[:, BOTTOM_RIGHT] += boxes[:, TOP_LEFT]
    kinds = [image_id(entry.get("category_id", 0)) for entry in entries]
    hidden = [entry.get("hidden_from", []) for entry in entries]
    if not all(isinstance(sources, list) for sources in hidden):
        raise InputError("hidden_from must be a list of sources' names")
    has_hulls = bool(entries) and all("hull" in entry for entry in entries)
    found = Detections(
        boxes,
        [entry["score"] for entry in entries],
        kinds,
        hidden_from={name: [name in names for names in hidden] for name in set().union(*hidden)},
        hulls=[[entry["hull"][key] for key in _HULL_KEYS] for entry in entries] if has_hulls else None,
    )
    names = _names_by_id(kinds, entries)
    image_ids = [image_id(entry["image_id"]) for entry in entries]
    file_names = [str(entry["file_name"]) for entry in entries] if has_file_names else None
    return ResultsFile(path, found, image_ids, file_names, names or None, tuple(failed))


def entries_of(found: Detections, image: ImageId, file_name: str | None) -> list[dict[str, Any]]:
    """One frame's part of a results file."""
    entries = []
    for number, (x1, y1, x2, y2, score, kind) in enumerate(found.rows.tolist()):
        box = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
        entry: dict[str, Any] = {"image_id": image, "category_id": int(kind), "bbox": box, "score": score}
        if file_name:
            entry["file_name"] = file_name
        if found.names:
            entry["category"] = found.names[int(kind)]
        if found.hulls is not None and np.isfinite(found.hulls[number]).all():
            entry["hull"] = dict(zip(_HULL_KEYS, found.hulls[number].round(3).tolist(), strict=True))
        blind = [name for name, flags in (found.hidden_from or {}).items() if flags[number]]
        if blind:
            entry["hidden_from"] = blind
        entries.append(entry)
    return entries


def failure_entry(image: ImageId, file_name: str | None, reason: str | None) -> dict[str, Any]:
    """Stands for a frame in which the source failed. Other COCO tools read it as a box of no area and no score."""
    entry = {"image_id": image, "category_id": 0, "bbox": [0, 0, 0, 0], "score": 0, "status": _FAILED}
    return entry | {"reason": reason} | ({"file_name": file_name} if file_name else {})
