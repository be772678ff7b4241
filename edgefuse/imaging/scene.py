"""An image as a network sees it: chosen bands, stretched to 8 bits, a window at a time."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.errors import InputError
from edgefuse.imaging import bayer, blindness, radiometry
from edgefuse.imaging.bands import choose_bands
from edgefuse.imaging.health import SHIP_SENSORS, signature_of
from edgefuse.imaging.hot_pixels import COARSEST_PIXEL_M, mend_hot_pixels
from edgefuse.imaging.nodata import Missing as Missing
from edgefuse.imaging.pixels import Pixels as Pixels
from edgefuse.imaging.pixels import packed
from edgefuse.imaging.pixels import with_channels as with_channels
from edgefuse.imaging.radiometry import Radiometry, Stretcher
from edgefuse.imaging.rasters import Raster, Window
from edgefuse.imaging.reading import ImageLike, open_raster
from edgefuse.imaging.sampling import Sampled, pieces
from edgefuse.imaging.survey import Survey, survey

AUTOMATIC = Radiometry()
_WHOLE_PIXELS = 1 << 24  # a larger image is shrunk piece by piece
_MAX_SHAPE_RATIO = 1.1  # 640 x 512 beside 640 x 480 passes; 4:3 beside 16:9 does not


class Scene:
    """Eight-bit pictures of ordinary exposure pass through untouched, unless `settings` say otherwise.

    `infrared` marks a model's second input: near infrared if `sensor` is optical, and else thermal. `pixel_m` is the
    ground scale of a raster that has none. A `known` survey, of an earlier part of a strip, stands for the scene's own.

    `fault` says why the sensor saw nothing, or is None. `judges_blindness` is false where the values cannot tell cloud
    or night from empty sea, so that finding no ship is no evidence of none. `notes` are for the user.
    """

    def __init__(
        self,
        raster: Raster,
        settings: Radiometry = AUTOMATIC,
        sensor: str | None = None,
        *,
        infrared: bool = False,
        pixel_m: float | None = None,
        known: Survey | None = None,
    ) -> None:
        self.raster, self.shape, self.notes = raster, raster.shape, raster.notes
        self.whole = Window(0, 0, self.shape[1], self.shape[0])
        wanted = (settings.polarisation,) if settings.polarisation else settings.bands
        self.bands = choose_bands(raster, wanted, sensor, infrared)
        self._image = Sampled(raster, self.bands)
        is_raw_frame = sensor == "optical" and not infrared and raster.band_count == 1
        if is_raw_frame and bayer.is_mosaic(self._image.sample.raw[..., 0]):
            self._image = Sampled(bayer.Demosaiced(raster), self.bands)
            self.notes += (bayer.NOTE,)

        self.survey = found = known or survey(self._image, settings, sensor, infrared)
        self._image.sample.forget_blocks()
        self.fault, self.judges_blindness = found.fault, found.judges_blindness
        self.notes += found.notes
        self.stretch = found.stretch
        self._nodata, self._blind_levels = found.nodata, found.blind_levels
        self._mends_hot_pixels = sensor in SHIP_SENSORS and max(raster.pixel_m or (pixel_m or 0,)) <= COARSEST_PIXEL_M
        self._stretcher = None
        if self.stretch is not None:
            self._stretcher = Stretcher(self.stretch, raster.calibration.of_bands(self.bands), raster.dtype)

    @cached_property
    def signature(self) -> int:
        """A hash of the raw values (of a sample, in a large scene). A frozen sensor gives the same one again."""
        return signature_of(self._image.sample.raw)

    def read(self, window: Window) -> tuple[Pixels, Missing]:
        """A window's pixels, which may be a view of the caller's array, and where it has no data."""
        part = self._image.read(window)
        if self._stretcher is None:
            pixels, missing = packed(part.raw), None
        else:
            pixels, missing = self._stretcher(part.raw), self._nodata.find(part)
            if missing is not None:
                np.copyto(pixels, self._stretcher.sea, where=missing[..., None])
        return mend_hot_pixels(pixels) if self._mends_hot_pixels else pixels, missing

    def blind_cells(self, window: Window, pixels: Pixels) -> NDArray[np.bool_] | None:
        """A coarse map of a window that `read` gave as `pixels`: true under cloud, night or saturation, or None."""
        if self.fault is not None:
            return np.ones((1, 1), np.bool_)
        return None if self._blind_levels is None else self._blind_levels.cells(pixels)

    def overview(self, longest_side: int) -> tuple[Pixels, Missing]:
        """The whole scene: as it is if it is of ordinary size, else shrunk to `longest_side` in bounded memory."""
        height, width = self.shape
        if height * width <= _WHOLE_PIXELS:
            return self.read(self.whole)
        scale = longest_side / max(height, width)
        out = np.zeros((max(1, round(height * scale)), max(1, round(width * scale)), len(self.bands)), np.uint8)
        for window in pieces(self.shape):
            rows = slice(round(window.top * scale), round((window.top + window.height) * scale))
            columns = slice(round(window.left * scale), round((window.left + window.width) * scale))
            part = out[rows, columns]
            if part.size:
                small = cv2.resize(self.read(window)[0], part.shape[1::-1], interpolation=cv2.INTER_AREA)
                part[...] = small.reshape(part.shape)
        return out, None


def warm_up() -> None:
    """Compile every kernel of this package now, and not on the first frame that needs it."""
    radiometry.warm_up()
    blindness.warm_up()
    scene = Scene(Raster(np.arange(64, dtype=np.uint8).reshape(8, 8) * 4), sensor="optical")
    scene.blind_cells(scene.whole, scene.read(scene.whole)[0])
    _ = scene.signature


def read_pixels(
    image: ImageLike, channels: int, sensor: str | None, settings: Radiometry = AUTOMATIC, *, infrared: bool = False
) -> Pixels:
    """A whole image, through the same radiometry as at inference."""
    with closing(open_raster(image)) as raster:
        scene = Scene(raster, settings, sensor, infrared=infrared)
        return with_channels(scene.read(scene.whole)[0], channels)


def check_same_field(shape_a: tuple[int, ...], shape_b: tuple[int, ...], name_a: str, name_b: str) -> None:
    """Refuse two cameras' frames whose shapes show that they cannot cover the same ground."""
    ratio = shape_a[0] * shape_b[1] / (shape_a[1] * shape_b[0])
    if max(ratio, 1 / ratio) > _MAX_SHAPE_RATIO:
        raise InputError(
            f"{name_a} ({shape_a[1]} x {shape_a[0]}) and {name_b} ({shape_b[1]} x {shape_b[0]}) differ in shape, "
            "so they cannot show the same field; crop them to it"
        )
