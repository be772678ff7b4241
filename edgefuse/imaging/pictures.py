"""JPEG, PNG, BMP, WebP and PNM files, decoded whole through Pillow."""

from __future__ import annotations

import io
import warnings
from datetime import datetime
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray
from PIL.ExifTags import IFD, Base

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_bytes
from edgefuse.imaging.products import time_in
from edgefuse.imaging.rasters import Raster, hidden_by

MAX_DECODED_PIXELS = 160_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "PPM")
_PLAIN_MODES = ("L", "RGB", "I", "I;16", "F")
_PNG_DEPTH_AT = 24  # the byte of the header that gives the bits of a sample


class Picture(Raster):
    """At its full depth, and upright by its EXIF tag. Without `colours`, a file with a palette gives its numbers."""

    owns_pixels = True

    def __init__(self, path: StrPath, colours: bool = True) -> None:
        data = read_bytes(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            picture, frames, time = _load(data, path)
            super().__init__(_values(picture, data, path, colours), name=str(path), time=time)
            if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
                self._hidden = hidden_by(_opacity(picture, self.pixels))
        if frames > 1:
            self.notes = (f"only the first of its {frames} frames was read; save each frame as a file",)


def _load(data: bytes, path: StrPath) -> tuple[PIL.Image.Image, int, datetime | None]:
    """The picture, how many frames its file has, and its time. Pillow refuses a cut-off file; OpenCV may not."""
    try:
        picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height > MAX_DECODED_PIXELS:
            raise PIL.Image.DecompressionBombError
        frames = (
            1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
        )  # a camera's further ones are previews
        picture.load()
        time = _time_taken(picture)
        PIL.ImageOps.exif_transpose(picture, in_place=True)
    except PIL.Image.DecompressionBombError:
        raise InputError(
            f"{path}: past the limit of {MAX_DECODED_PIXELS:,} pixels for this format; use a tiled TIFF or .npy"
        ) from None
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path}: not a JPEG, PNG, TIFF, JPEG 2000, BMP, WebP, PNM or .npy image") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: damaged or cut off: {error}") from error
    return picture, frames, time


def _time_taken(picture: PIL.Image.Image) -> datetime | None:
    """A camera's clock keeps local time, so it counts only with its zone."""
    tags = picture.getexif().get_ifd(IFD.Exif)
    zone = tags.get(Base.OffsetTimeOriginal)
    return time_in(f"{tags.get(Base.DateTimeOriginal)}{zone}") if zone else None


def _values(picture: PIL.Image.Image, data: bytes, path: StrPath, colours: bool) -> NDArray[Any]:
    may_be_deep = picture.format == "PPM" or (picture.format == "PNG" and data[_PNG_DEPTH_AT] == 16)
    if may_be_deep and picture.mode in ("RGB", "RGBA"):  # Pillow keeps only the top 8 bits of colour
        colour = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if colour is None:
            raise InputError(f"{path}: damaged or cut off")
        if colour.dtype != np.uint8:
            return cv2.cvtColor(colour, cv2.COLOR_BGR2RGB)
    if picture.mode in _PLAIN_MODES or (picture.mode == "P" and not colours):
        return np.asarray(picture)
    return np.asarray(picture.convert("L" if picture.mode in ("1", "LA") else "RGB"))


def _opacity(picture: PIL.Image.Image, values: NDArray[Any]) -> NDArray[Any]:
    if picture.mode.startswith("I"):  # Pillow would look for the clear grey among values cut to 8 bits
        return np.asarray(values[..., 0] != picture.info["transparency"])
    return np.asarray(picture.convert("RGBA").getchannel("A"))
