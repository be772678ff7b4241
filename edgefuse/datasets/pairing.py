"""From the paths that a user names to frames: files as they are, folders paired by file stem."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from edgefuse.core.errors import InputError
from edgefuse.imaging.folders import list_images

Files = dict[str, list[Path]]  # for each input of one frame: its file, or its band files

# A file stem that names a band and nothing else, as B04, band_4, B8A_20m or red do.
_BAND_ALONE = re.compile(r"((b|band|sr_b)?[ _-]?\d{1,2}a?|red|green|blue|nir|[rgb])([_-]\d+m)?", re.IGNORECASE)


@dataclass(frozen=True)
class NamedFrame:
    """`file_names` has, for each input, as much of its file's path as tells it from every other frame's."""

    files: Files
    file_names: Mapping[str, str]

    @cached_property
    def name(self) -> str:
        """The frame's id, and the stem of what is written for it."""
        return self.name_by(next(iter(self.files)))

    def name_by(self, input_name: str) -> str:
        path = PurePosixPath(self.file_names[input_name])
        return "-".join([*path.parent.parts, path.stem])


def _by_stem(files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files:
        if found.setdefault(file.stem.casefold(), file) != file:
            raise InputError(f"{found[file.stem.casefold()]} and {file} have one stem, so cannot be told apart")
    return found


def band_files(text: str) -> list[Path]:
    """`a/B04.tif,B03.tif` is two files; one named with no folder is looked for beside the first."""
    if os.path.exists(text):
        return [Path(text)]
    first, *rest = (Path(part.strip()) for part in text.split(","))
    files = [first]
    for part in rest:
        is_beside_first = len(part.parts) == 1 and (first.parent / part).exists()
        files.append(first.parent / part if is_beside_first else part)
    return files


def pair_frames(inputs: Mapping[str, str], skip: Collection[str] = ()) -> list[Files]:
    """A frame whose stem is missing from a folder lacks that input. `skip` holds real paths to leave out of folders."""
    folders = [path for path in inputs.values() if os.path.isdir(path)]
    if not folders:
        return [{name: band_files(path) for name, path in inputs.items()}]
    for path in inputs.values():
        if os.path.isfile(path):
            raise InputError(f"{path} is a file but {folders[0]} a folder; give all files or all folders")
    listed = {name: _by_stem(_images(path, skip)) for name, path in inputs.items()}
    stems = Counter(stem for files in listed.values() for stem in files)
    if len(listed) > 1 and max(stems.values()) == 1:
        raise InputError(f"{' and '.join(folders)} share no file stem, and frames are paired by stem")
    return [{name: [files[stem]] for name, files in listed.items() if stem in files} for stem in sorted(stems)]


def _images(folder: str, skip: Collection[str]) -> list[Path]:
    real_folder = os.path.realpath(folder)
    images = [file for file in list_images(folder) if os.path.join(real_folder, file.name) not in skip]
    if not images:
        raise InputError(f"{folder}: holds no images but an earlier run's overlays")
    return images


def single_frames(name: str, paths: Iterable[str], skip: Collection[str] = ()) -> list[Files]:
    """One frame for each file named, and for each image in each folder; one that is named twice counts once."""
    frames = (frame for path in paths for frame in pair_frames({name: path}, skip))
    return list({tuple(map(os.path.abspath, frame[name])): frame for frame in frames}.values())


def name_frames(frames: Sequence[Files]) -> list[NamedFrame]:
    """Frames are named by their files. Band files that are named for their bands alone take their folder's name too,
    and as many folders above it as it takes to tell two scenes apart.
    """
    folders = 1
    named = _named(frames, folders)
    while (clash := _first_clash(named)) is not None:
        folders += 1
        longer = _named(frames, folders)
        if longer == named:
            raise InputError(f"{clash[0]} and {clash[1]} have one stem, so their results could not be told apart")
        named = longer
    return named


def _named(frames: Iterable[Files], folders: int) -> list[NamedFrame]:
    return [NamedFrame(files, {name: _file_name(paths, folders) for name, paths in files.items()}) for files in frames]


def _file_name(paths: Sequence[Path], folders: int) -> str:
    if len(paths) == 1 or not _BAND_ALONE.fullmatch(paths[0].stem):
        return paths[0].name
    _root, *parts = Path(os.path.abspath(paths[0])).parts
    return "/".join(parts[-1 - folders :])


def _first_clash(frames: Iterable[NamedFrame]) -> tuple[Path, Path] | None:
    """Two files whose frames have one name. Letter case does not count, as on a memory card or in Windows."""
    taken: dict[str, Path] = {}
    for frame in frames:
        key, file = frame.name.casefold(), next(iter(frame.files.values()))[0]
        if key in taken:
            return taken[key], file
        taken[key] = file
    return None
