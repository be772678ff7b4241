"""Finding the images in a folder."""

from __future__ import annotations

import os
from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath

_PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".pnm", ".pgm", ".ppm", ".pbm"}
)
IMAGE_SUFFIXES = _PICTURE_SUFFIXES | {".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf", ".jp2", ".j2k", ".npy"}

# Side files: world files, RPCs and acquisition data follow an image's stem; GDAL's tags and mask its whole name.
WORLD_FILE_ENDS = (".tfw", ".tifw", ".j2w", ".wld")
RPC_FILE_ENDS = (".rpb", "_rpc.txt")
AUX_FILE_END = ".aux.xml"
_AFTER_STEM = (*WORLD_FILE_ENDS, *RPC_FILE_ENDS, ".imd")
_AFTER_NAME = (AUX_FILE_END, ".msk")


def list_images(path: StrPath, *, recursive: bool = False) -> list[Path]:
    """The image files of a folder in name order, hidden ones aside; a file stands for itself."""
    place = Path(path)
    if place.is_file():
        return [place]
    if not place.is_dir():
        raise InputError(f"{path}: no such file or folder")
    found = [file for file in _files_in(place, recursive) if file.suffix.lower() in IMAGE_SUFFIXES]
    if not found:
        raise InputError(f"{path}: holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return found


def unread_files(path: StrPath, *, recursive: bool = False) -> list[Path]:
    """The files of a folder that `list_images` passes over, but for hidden ones and its images' side files."""
    files = _files_in(Path(path), recursive) if Path(path).is_dir() else []
    others = [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]
    images = set(files).difference(others) if others else ()
    read_too = {side for image in images for side in side_files(image)}
    return [file for file in others if file not in read_too]


def side_files(path: Path) -> list[Path]:
    """The files beside a TIFF or JPEG 2000 image that hold more of its tags, or its mask."""
    if path.suffix.lower() in _PICTURE_SUFFIXES:
        return []
    starts_and_ends = [(path.stem, end) for end in _AFTER_STEM] + [(path.name, end) for end in _AFTER_NAME]
    names = (start + spelling for start, end in starts_and_ends for spelling in (end, end.upper()))
    return [path.with_name(name) for name in names if os.path.isfile(path.with_name(name))]


def _files_in(folder: Path, recursive: bool) -> list[Path]:
    entries = folder.glob("**/*" if recursive else "*")
    return sorted(entry for entry in entries if not entry.name.startswith(".") and not entry.is_dir())
