"""Fusion, and fitting it, on COCO results files. A source that failed in a frame has no say in that frame."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from edgefuse.core.classes import class_key
from edgefuse.core.columns import COLUMNS, Rows
from edgefuse.core.errors import InputError
from edgefuse.core.progress import Progress
from edgefuse.datasets.results_file import FrameName, ResultsFile, entries_of, stem
from edgefuse.evaluation.truth import Truth
from edgefuse.fusion.fitting import Example, fit
from edgefuse.fusion.fuse import fuse
from edgefuse.fusion.settings import FusionSettings

ENOUGH_FRAMES, ENOUGH_OBJECTS = 20, 100
_FOLDS = 3

log = logging.getLogger(__name__)


def fuse_files(files: Mapping[str, ResultsFile], settings: FusionSettings, **options: Any) -> list[dict[str, Any]]:
    """The fused results file. Frames join by file name and classes by name where every file has them, else by id."""
    frames_of = {name: file.frames for name, file in files.items()}
    key_of = _frame_key([{*frames_of[name], *file.failed} for name, file in files.items()])
    first_named: dict[Hashable, FrameName] = {}
    for frames in frames_of.values():
        for frame in frames:
            first_named.setdefault(key_of(frame), frame)
    numbers = {key: number for number, key in enumerate(first_named)}
    frame_numbers = {name: [numbers[key_of(frame)] for frame in frames] for name, frames in frames_of.items()}
    classes, class_names = _common_classes(files)
    _warn_if_apart("image", {name: set(own) for name, own in frame_numbers.items()})
    _warn_if_apart("category", {name: set(own.values()) for name, own in classes.items()})

    lists = {name: file.split(frame_numbers[name], len(numbers), classes[name]) for name, file in files.items()}
    failed = {name: {key_of(frame) for frame in file.failed} for name, file in files.items()}
    _warn_of_failures(files)
    entries = []
    for key, frame in first_named.items():
        working = {name: lists[name][numbers[key]] for name in files if key not in failed[name]}
        if not working:
            continue
        fused = fuse(working, settings, **options)
        for entry, item in zip(entries_of(fused, frame.image_id, frame.file_name), fused.to_list(), strict=True):
            named = {"category": class_names[entry["category_id"]]} if entry["category_id"] in class_names else {}
            entries.append(entry | named | {"sources": item["sources"], "evidence": item["evidence"]})
    return entries


def _frame_key(files: Sequence[set[FrameName]]) -> Callable[[FrameName], Hashable]:
    """What joins a frame across files: as little of its name as tells each file's frames apart."""
    if not all(frame.file_name for frames in files for frame in frames):
        return lambda frame: frame.image_id
    names = [{str(frame.file_name) for frame in frames} for frames in files]
    for shorten in (stem, _without_suffix):
        if all(len(set(map(shorten, own))) == len(own) for own in names):
            keys = {name: shorten(name) for own in names for name in own}
            return lambda frame: keys[str(frame.file_name)]
    return lambda frame: frame.file_name


def _without_suffix(file_name: object) -> str:
    return str(PureWindowsPath(str(file_name)).parent / stem(file_name))


def _common_classes(files: Mapping[str, ResultsFile]) -> tuple[dict[str, dict[int, int]], dict[int, str]]:
    """Each file's category ids in the fused file, and their names. A class keeps its first id, if that is free."""
    classes = {name: {kind: kind for kind in file.found.classes.tolist()} for name, file in files.items()}
    if not all(file.names for file in files.values() if len(file.found)):
        return classes, {}
    id_of_class: dict[str, int] = {}
    names: dict[int, str] = {}
    for source, file in files.items():
        for kind, name in (file.names or {}).items():
            free_id = max(names) + 1 if kind in names else kind
            classes[source][kind] = id_of_class.setdefault(class_key(name), free_id)
            names.setdefault(classes[source][kind], name)
    return classes, names


def _warn_if_apart(what: str, sources: Mapping[str, set[int]]) -> None:
    for name, own in sources.items():
        others = set[int]().union(*(other for key, other in sources.items() if key != name))
        if own and others and not own & others:
            log.warning("'%s' has no %s in common with the other sources, so none of its boxes is paired", name, what)


def _warn_of_failures(files: Mapping[str, ResultsFile]) -> None:
    for name, file in files.items():
        if file.failed:
            log.warning("'%s' failed in %d of its frames, and has no say in them", name, len(file.failed))


def examples_of(truth: Truth, files: Mapping[str, ResultsFile]) -> list[Example]:
    """One for each of the truth's images."""
    lists = {name: truth.join(file) for name, file in files.items()}
    failed = {name: set(truth.numbers_of(file.failed, file.path).values()) for name, file in files.items()}
    _warn_of_failures(files)
    return [
        Example({name: lists[name][number] for name in files if number not in failed[name]}, rows)
        for number, rows in enumerate(truth.rows)
    ]


def fit_and_test(
    examples: Sequence[Example], progress: Progress | None = None, by_centres: bool = False
) -> tuple[FusionSettings, dict[str, list[Rows]]]:
    """Settings fitted on every frame, and what each source finds alone and fusion before and after fitting.

    "After" is cross-validated: each third of the frames is fused by settings fitted on the rest. The thirds are runs
    of consecutive frames, since neighbours in a video would flatter the result.
    """
    objects = sum(len(example.truth) for example in examples)
    if len(examples) < ENOUGH_FRAMES or objects < ENOUGH_OBJECTS:
        log.warning(
            "too little data (%d objects in %d frames): the fit may be worse than none; use %d in %d or more",
            objects, len(examples), ENOUGH_OBJECTS, ENOUGH_FRAMES,
        )  # fmt: skip
    settings = fit(examples, by_centres)
    nothing = np.empty((0, COLUMNS))

    def fused(example: Example, own: FusionSettings | None) -> Rows:
        return fuse(example.sources, own).rows if example.sources else nothing

    found = {
        f"{name} alone": [example.sources[name].rows if name in example.sources else nothing for example in examples]
        for name in settings.sources
    }
    found["fused, before fitting"] = [fused(example, None) for example in examples]
    after = []
    try:
        for done, fold in enumerate(np.array_split(np.arange(len(examples)), min(_FOLDS, len(examples))), 1):
            fitted = fit([*examples[: fold[0]], *examples[fold[-1] + 1 :]], by_centres)
            after += [fused(examples[number], fitted) for number in fold.tolist()]
            if progress:
                progress("cross-validating", done, _FOLDS)
        found["fused, after (held out)"] = after
    except InputError as error:
        log.warning("too little data to test the fit on held-out frames: without them, %s", error)
    return settings, found
