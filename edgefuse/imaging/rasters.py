"""Pixels as the sensor gave them, read by window, whatever holds them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.errors import InputError
from edgefuse.core.results import TimeLike, utc
from edgefuse.imaging.georeference import Georeference

MAX_PIXELS = 1 << 33
MAX_BANDS = 512

_MOST_BANDS_OF_A_LINE = 16  # four lines or fewer with more bands than this are an image whose bands come first
_ALPHA_SHARE = 0.9  # of what an alpha band shows is opaque; the rest is its soft edge
_ALPHA_PROBES_A_SIDE = 64


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Calibration(NamedTuple):
    """A file's scale and offset for each band: what was measured is the stored value x scale + offset."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def none(cls, bands: int) -> Calibration:
        return cls((1.0,) * bands, (0.0,) * bands)

    @property
    def is_none(self) -> bool:
        return self == Calibration.none(len(self.scales))

    def of_bands(self, bands: tuple[int, ...]) -> Calibration:
        return Calibration(tuple(self.scales[band] for band in bands), tuple(self.offsets[band] for band in bands))

    def measured(self, stored: NDArray[np.float32]) -> NDArray[np.float32]:
        if self.is_none:
            return stored
        return stored * np.array(self.scales, np.float32) + np.array(self.offsets, np.float32)

    def stored(self, measured: NDArray[np.float64]) -> NDArray[np.float64]:
        return (measured - np.array(self.offsets)) / np.array(self.scales)


class Raster:
    """An H x W or H x W x bands array, with what a file would say of it.

    `transform` is an affine transform (a, b, c, d, e, f) in rasterio's order, and `gcps` are rows of column, row, x,
    y; either is in `crs`. `band_names`, such as "B04" or "VV", let bands be chosen by name. `time` is when the image
    was taken. Of a masked array, the masked pixels have no data.
    """

    geo: Georeference | None = None
    pixel_m: tuple[float, float] | None = None  # true metres on the ground, across and down the middle pixel
    time: datetime | None = None
    units: Literal["amplitude", "power", "db"] | None = None
    notes: tuple[str, ...] = ()  # what of the file could not be used
    has_lost_coordinates = False
    in_memory = False
    owns_pixels = False  # whether it holds them all, and so no caller or file can change them
    _hidden: NDArray[np.bool_] | None = None

    def __init__(
        self,
        pixels: NDArray[Any],
        *,
        transform: Sequence[float] | None = None,
        gcps: Sequence[Sequence[float]] | None = None,
        crs: object = None,
        nodata: float | None = None,
        band_names: Sequence[str] = (),
        time: TimeLike | None = None,
        name: str = "array",
    ) -> None:
        self.name, self.time, self.in_memory = name, utc(time), True
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "uifc":
            raise InputError(f"{name}: expected an H x W or H x W x bands image, found {pixels.dtype} {pixels.shape}")
        self.pixels = np.atleast_3d(np.ma.getdata(pixels))
        self._describe(self.pixels.shape, pixels.dtype, nodata, band_names)
        if np.ma.is_masked(pixels):
            self._hidden = np.asarray(np.atleast_3d(np.ma.getmaskarray(pixels)).any(axis=2))
        elif self.band_count == 4 and not band_names and pixels.dtype == np.uint8 and is_alpha(self.pixels[..., 3]):
            fourth = self.pixels[..., 3]
            self._hidden = hidden_by(fourth) if fourth.any() else None  # all zeros is a camera's padding
            self.pixels = self.pixels[..., :3]
            self._describe(self.pixels.shape, pixels.dtype, nodata, ())
        if transform is not None or gcps is not None:
            self._place(Georeference(transform, gcps, crs, name, self.shape))

    def _describe(self, shape: tuple[int, ...], dtype: Any, nodata: float | None, band_names: Sequence[str]) -> None:
        height, width, self.band_count = shape
        if 0 in shape:
            raise InputError(f"{self.name}: the image is empty: its shape is {shape}")
        if self.band_count > MAX_BANDS or (height <= 4 and self.band_count > _MOST_BANDS_OF_A_LINE):
            raise InputError(f"{self.name}: shape {shape} is not H x W x bands; move the bands to the last axis")
        if height * width > MAX_PIXELS:
            raise InputError(f"{self.name}: {width} x {height} pixels is past the limit of {MAX_PIXELS:,}")
        if len(band_names) not in (0, self.band_count):
            raise InputError(f"{self.name}: has {self.band_count} bands, but {len(band_names)} band names")
        self.shape, self.dtype, self.nodata = (height, width), np.dtype(dtype), nodata
        self.band_names = tuple(band_names)
        self.is_complex = self.dtype.kind == "c"
        self.calibration = Calibration.none(self.band_count)

    def _describe_like(self, other: Raster, shape: tuple[int, ...]) -> None:
        """Take over all that another raster says of its values."""
        self.name, self.time, self.units, self.notes = other.name, other.time, other.units, other.notes
        self._describe((*shape[:2], other.band_count), other.dtype, other.nodata, other.band_names)
        self.calibration = other.calibration

    def _place(self, geo: Georeference) -> None:
        """Keep coordinates that lead to a place on Earth. Any others cost only themselves."""
        self.pixel_m = geo.pixel_m()
        if self.pixel_m is None:
            self._lose_coordinates(f"they lead to no longitude and latitude in {geo.projection.name}")
        else:
            self.geo = geo

    def _lose_coordinates(self, cause: str) -> None:
        self.has_lost_coordinates = True
        self.notes += (f"its coordinates cannot be used, so ships have only pixels: {cause}",)

    def with_pixels(self, pixels: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> Raster:
        """Other H x W x bands pixels of the same sensor, with no coordinates. `missing` (H x W) marks any gaps."""
        other = Raster.__new__(Raster)
        other._describe_like(self, pixels.shape)
        other.pixels, other._hidden, other.in_memory = np.atleast_3d(pixels), missing, True
        return other

    def read(self, window: Window, bands: tuple[int, ...]) -> NDArray[Any]:
        """A window's height x width x bands, numbered from 0. It may be a view, and is never written to."""
        return crop(self.pixels, window, bands)

    def masked(self, window: Window) -> NDArray[np.bool_] | None:
        """Where a mask or an alpha band hides a window's pixels. None, for every window, if the image has neither."""
        return None if self._hidden is None else crop(self._hidden[..., None], window, (0,))[..., 0]

    def close(self) -> None:
        """Release the file, if there is one."""


def crop(pixels: NDArray[Any], window: Window, bands: tuple[int, ...]) -> NDArray[Any]:
    part = pixels[window.top : window.top + window.height, window.left : window.left + window.width]
    in_order = bands == tuple(range(bands[0], bands[-1] + 1))
    return part[..., bands[0] : bands[-1] + 1] if in_order else part.take(bands, axis=2)


def is_alpha(band: NDArray[Any]) -> bool:
    """Whether a band's values are those of an alpha band: nearly all clear or opaque. A measured band's are neither."""
    probes = band[:: len(band) // _ALPHA_PROBES_A_SIDE + 1, :: band.shape[1] // _ALPHA_PROBES_A_SIDE + 1]
    shown = probes[probes != 0]
    return bool(np.isin(shown, (255, 65535)).sum() >= _ALPHA_SHARE * len(shown))


def hidden_by(alpha: NDArray[Any]) -> NDArray[np.bool_] | None:
    return None if alpha.all() else alpha == 0


class BandStack(Raster):
    """One image delivered as one file a band. Each band is named after its file."""

    def __init__(self, parts: Sequence[Raster]) -> None:
        first = parts[0]
        for part in parts:
            if part.band_count != 1:
                raise InputError(f"{part.name}: a band file must hold one band, not {part.band_count}")
            if part.shape != first.shape or part.dtype != first.dtype or not Georeference.same(part.geo, first.geo):
                raise InputError(f"{part.name}: its size, type or grid is not that of {first.name}")
        self.name, self._parts = ",".join(part.name for part in parts), parts
        self.geo, self.pixel_m, self.time, self.units = first.geo, first.pixel_m, first.time, first.units
        self.notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
        names = [PurePath(part.name).stem for part in parts]
        self._describe((*first.shape, len(parts)), first.dtype, first.nodata, names)
        self.calibration = Calibration(
            tuple(part.calibration.scales[0] for part in parts), tuple(part.calibration.offsets[0] for part in parts)
        )

    def read(self, window: Window, bands: tuple[int, ...]) -> NDArray[Any]:
        return np.concatenate([self._parts[band].read(window, (0,)) for band in bands], axis=2)

    def masked(self, window: Window) -> NDArray[np.bool_] | None:
        masks = [mask for mask in (part.masked(window) for part in self._parts) if mask is not None]
        return np.logical_or.reduce(masks) if masks else None

    def close(self) -> None:
        for part in self._parts:
            part.close()
