"""From the paths that a user names to frames: files as they are, folders paired by file stem."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from edgefuse.datasets import Dataset, LabelledImage, beside
from edgefuse.errors import InputError
from edgefuse.imaging.folders import list_images
from edgefuse.imaging.radiometry import Radiometry
from edgefuse.imaging.reading import ImageLike

Files = dict[str, list[Path]]  # for each input of one frame: its file, or its band files


def _by_stem(files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files:
        if found.setdefault(file.stem.casefold(), file) != file:
            raise InputError(f"{found[file.stem.casefold()]} and {file} have one stem, so cannot be told apart")
    return found


def _band_files(text: str) -> list[Path]:
    """`a/B04.tif,B03.tif` is two files; one named with no folder is looked for beside the first."""
    if os.path.exists(text):
        return [Path(text)]
    first, *rest = (Path(part.strip()) for part in text.split(","))
    return [
        first,
        *(first.parent / part if len(part.parts) == 1 and (first.parent / part).exists() else part for part in rest),
    ]


def pair_frames(inputs: Mapping[str, str]) -> list[Files]:
    """A frame whose stem is missing from a folder lacks that input."""
    folders = {name: path for name, path in inputs.items() if os.path.isdir(path)}
    if not folders:
        return [{name: _band_files(path) for name, path in inputs.items()}]
    for name, path in inputs.items():
        if name not in folders and os.path.exists(path):
            raise InputError(
                f"{path} is a file but {next(iter(folders.values()))} a folder; give all files or all folders"
            )
    listed = {name: _by_stem(list_images(path)) for name, path in inputs.items()}
    if len(listed) > 1 and all(
        sum(stem in files for files in listed.values()) == 1 for files in listed.values() for stem in files
    ):
        raise InputError(f"{' and '.join(folders.values())} share no file stem, and frames are paired by stem")
    stems = sorted({stem for files in listed.values() for stem in files})
    return [{name: [files[stem]] for name, files in listed.items() if stem in files} for stem in stems]


def single_frames(name: str, paths: Iterable[str]) -> list[Files]:
    """One frame for each file named, and for each image in each folder."""
    frames = [frame for path in dict.fromkeys(paths) for frame in pair_frames({name: path})]
    _by_stem(frame[name][0] for frame in frames)
    return frames


def calibration_frames(paths: Sequence[str], inputs: Sequence[str]) -> tuple[list[list[ImageLike]], Radiometry]:
    """The frames for a model of these inputs, and the radiometry of their data set.

    A path is a file, a folder or a data.yaml, which stands for its train split. Two inputs take a path each.
    """
    sets = [Dataset(path) for path in paths if path.lower().endswith((".yaml", ".yml"))]
    others = [path for path in paths if not path.lower().endswith((".yaml", ".yml"))]
    frames: list[list[ImageLike]] = [
        [*LabelledImage(image, np.empty((0, 5)), one.infrared_of(image)).files(len(inputs) > 1)]
        for one in sets
        for image in one.images("train")
    ]
    if len(inputs) == 1:
        for path in others:
            frames += (
                [[file] for file in list_images(path, recursive=True)] if os.path.isdir(path) else [[_band_files(path)]]
            )
    elif len(others) == len(inputs):
        paired = pair_frames(dict(zip(inputs, others, strict=True)))
        frames += [[*files.values()] for files in paired if len(files) == len(inputs)]
    elif (
        len(others) == 1
        and (partner := beside(Path(others[0]).absolute(), inputs[1])).is_dir()
        and not partner.samefile(others[0])
    ):
        return calibration_frames([others[0], str(partner)], inputs)
    elif others:
        raise InputError(f"this model takes a data.yaml, or two folders: {' then '.join(inputs)}")
    return frames, sets[0].radiometry if sets else Radiometry()
