"""TIFF and JPEG 2000 files, read by window through rasterio."""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.errors import InputError, require
from edgefuse.core.files import StrPath
from edgefuse.imaging import block_cache, cut_off, products
from edgefuse.imaging.folders import AUX_FILE_END, RPC_FILE_ENDS, WORLD_FILE_ENDS, side_files
from edgefuse.imaging.georeference import MAX_CONTROL_POINTS, Georeference
from edgefuse.imaging.rasters import Calibration, Raster, Window, is_alpha
from edgefuse.imaging.world_file import read_world_file

_GDAL = {
    # Side files of pixels (.ovr, .msk) can be of any format, some of which name URLs, so GDAL is shown none.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
# For a second opening, which reads tags from side files of text, and is never asked for pixels, masks or overviews.
_GDAL_WITH_SIDE_FILES = _GDAL | {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_PAM_ENABLED": "YES"}
_MAX_BLOCK_BYTES = 2 << 30
_ALPHA_PATCH_PX = 256
_UNITS: dict[str, Literal["amplitude", "power", "db"]] = {
    "db": "db", "decibel": "db", "decibels": "db", "amplitude": "amplitude", "intensity": "power", "power": "power",
}  # fmt: skip


class GdalRaster(Raster):
    """A file of a known `driver`: left to guess, GDAL would follow a virtual raster's links.

    Without `colours`, a file with a colour table gives its numbers.
    """

    def __init__(self, path: StrPath, driver: str, colours: bool = True) -> None:
        self.name = str(path)
        self._rasterio = require("rasterio", "geo")
        errors, gdal_error = self._rasterio.errors, require("rasterio._err", "geo").CPLE_BaseError
        self._gdal_errors: tuple[type[Exception], ...] = (
            errors.RasterioError,
            errors.CRSError,
            gdal_error,
            UnicodeError,
        )
        self._lock = threading.RLock()
        sides = side_files(Path(path))
        with self._reading(), warnings.catch_warnings(), ExitStack() as files:
            warnings.simplefilter("ignore")
            self._file = files.enter_context(self._open(path, driver))
            if driver == "GTiff":
                cut_off.check_tiff_tags(path)
            alpha = self._learn_tags(path, driver, colours, sides)
            self._learn_mask(alpha, sides, files)
            self._claim = block_cache.Claim(self.shape, self._file.block_shapes[0], self._value_bytes())
            files.callback(self._claim.release)
            pages = len(self._file.subdatasets)
            if pages > 1:
                self.notes += (f"only the first of its {pages} pages was read; save each page as a file",)
            self._files = files.pop_all()

    def _open(self, path: StrPath, driver: str) -> Any:
        return self._rasterio.io.DatasetReader(os.path.abspath(path), driver=driver)

    def _learn_tags(self, path: StrPath, driver: str, colours: bool, sides: list[Path]) -> int | None:
        """Returns the number of the alpha band, if there is one."""
        for side in sides:
            if side.name.lower().endswith(AUX_FILE_END):
                cut_off.check_aux_file(side)
        if sides:
            try:
                with self._gdal(_GDAL_WITH_SIDE_FILES), self._open(path, driver) as file:
                    alpha = self._learn_values(file, colours)
                    self._learn_place(file, sides)
                    return alpha
            except self._gdal_errors as error:
                self.notes = (f"its side files could not be used: {error}",)
        alpha = self._learn_values(self._file, colours)
        self._learn_place(self._file, [])
        return alpha

    def _learn_values(self, file: Any, colours: bool) -> int | None:
        dtype = _dtype(file)
        if np.prod(file.block_shapes[0], dtype=float) * dtype.itemsize > _MAX_BLOCK_BYTES:
            raise InputError(f"{self.name}: one block is past the limit of 2 GiB; save the file tiled")
        described = [_band_name(file, band) for band in file.indexes]
        roles = [role.name for role in file.colorinterp]
        alpha = None
        if file.count > 1 and roles[-1] == "alpha" and described[-1].lower() in ("", "alpha"):
            if self._holds_alpha(file.count):
                alpha = file.count
            else:  # GDAL calls any four bands of bytes red, green, blue and alpha, so these names mean nothing
                roles = [""] * file.count
        names = [text or role for text, role in zip(described, roles, strict=True)][: file.count - bool(alpha)]

        self._palette: NDArray[np.uint8] | None = None
        self._top: int | None = None
        if roles[0] == "palette" and colours:
            self._palette = _palette(file, dtype)
            self._describe((*file.shape, 3), np.uint8, None, ("red", "green", "blue"))
            return alpha
        nodata = file.nodata
        if colours and dtype.kind == "u" and file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
            bits = int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize))
            self._top = 2**bits - 1  # zero is white, so values are counted down from this
            nodata = None if nodata is None else self._top - nodata
        self._describe((*file.shape, len(names)), dtype, nodata, names)
        scales, offsets = file.scales[: len(names)], file.offsets[: len(names)]
        if not (np.isfinite([*scales, *offsets]).all() and all(scales)):
            raise InputError(f"{self.name}: its scale and offset tags ({scales}, {offsets}) are not usable numbers")
        self.calibration = Calibration(scales, offsets)
        in_name = "db" if re.search(r"[\W_]db\b", names[0], re.I) else ""
        self.units = _UNITS.get((file.units[0] or in_name).strip().lower())
        return alpha

    def _holds_alpha(self, band: int) -> bool:
        height, width = self._file.shape
        rows, columns = min(height, _ALPHA_PATCH_PX), min(width, _ALPHA_PATCH_PX)
        corners = {(int(share * (width - columns)), int(share * (height - rows))) for share in (0.25, 0.5, 0.75)}
        windows = (self._rasterio.windows.Window(left, top, columns, rows) for left, top in corners)
        with self._gdal(_GDAL):
            return is_alpha(np.vstack([self._file.read(band, window=window) for window in windows]))

    def _learn_place(self, file: Any, sides: list[Path]) -> None:
        tags = file.tags() | file.tags(ns="IMAGERY")
        self.time = products.time_taken(tags, self.name)
        try:
            geo = self._georeference(file, tags, sides)
        except Exception as error:  # of several kinds from rasterio and GDAL; none is worth the ships
            self._lose_coordinates(str(error).removeprefix(f"{self.name}: "))
        else:
            if geo is not None:
                self._place(geo)

    def _georeference(self, file: Any, tags: dict[str, str], sides: list[Path]) -> Georeference | None:
        has_transform = not file.transform.is_identity
        world_files = [side for side in sides if side.name.lower().endswith(WORLD_FILE_ENDS)]
        if file.crs and has_transform:
            taken = [side for side in world_files if os.path.abspath(side) in file.files]  # none if tags give it
            transform = read_world_file(taken[0]) if taken else file.transform
            return Georeference(transform, None, file.crs, self.name, self.shape)
        gcps, crs = file.gcps
        if file.rpcs:  # before control points, which in such a product are often only its corners
            points = products.points_of_rpcs(file.rpcs, self.shape)
            return Georeference(None, points.tolist(), "EPSG:4326", self.name, self.shape)
        if gcps and crs:
            table = np.array([(point.col, point.row, point.x, point.y, point.z or 0) for point in gcps], np.float64)
            if len(table) > MAX_CONTROL_POINTS:
                table = np.random.default_rng(0).permutation(table)[: MAX_CONTROL_POINTS // 2]
            points = table[:, :4]
            if crs.is_geographic:
                points, notes = products.at_sea_level(points, table[:, 4], tags, self.name)
                self.notes += notes
            return Georeference(None, points.tolist(), crs, self.name, self.shape)
        if world_files and file.crs:  # which GDAL has passed over, as it does one with a byte-order mark
            return Georeference(read_world_file(world_files[0]), None, file.crs, self.name, self.shape)
        if has_transform or gcps or world_files:
            raise InputError("it names no coordinate reference system")
        for side in sides:
            if side.name.lower().endswith(RPC_FILE_ENDS):
                raise InputError(f"{side.name} is damaged or cut off")
        return None

    def _learn_mask(self, alpha: int | None, sides: list[Path], files: ExitStack) -> None:
        """Pixels are hidden by an alpha band, a mask within the file or beside it, or a clear colour in its table."""
        self._alpha, self._mask_file = alpha, None
        flags = {flag.name for flag in self._file.mask_flag_enums[0]}
        self._has_own_mask = "per_dataset" in flags and "alpha" not in flags
        for side in sides:
            if side.suffix.lower() == ".msk":
                try:
                    mask_file = files.enter_context(self._open(side, "GTiff"))
                except self._gdal_errors:
                    mask_file = None
                if mask_file is not None and mask_file.shape == self.shape:
                    self._mask_file = mask_file
                else:
                    self.notes += (f"{side.name} was not used: it is no TIFF mask of this image's size",)

    def _value_bytes(self) -> list[int]:
        """The size of a value in each band, and in each mask."""
        bands: int = self._file.count
        masks = self._has_own_mask + (self._mask_file is not None)
        return [_dtype(self._file).itemsize] * bands + [1] * masks

    def _gdal(self, options: dict[str, str]) -> Any:
        return self._rasterio.Env(GDAL_CACHEMAX=block_cache.cache_bytes(), **options)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock, self._gdal(_GDAL):
                yield
        except self._gdal_errors as error:
            raise InputError(f"{self.name}: damaged or cut off: {error.__cause__ or error}") from error

    def read(self, window: Window, bands: tuple[int, ...]) -> NDArray[Any]:
        part = self._rasterio.windows.Window(*window)
        self._claim.cover(window.height)
        with self._reading():
            if self._palette is not None:
                return np.asarray(self._palette[:, list(bands)].take(self._file.read(1, window=part), axis=0))
            interleaved = np.empty((window.height, window.width, len(bands)), self.dtype)
            self._file.read([band + 1 for band in bands], window=part, out=interleaved.transpose(2, 0, 1))
            return interleaved if self._top is None else self._top - interleaved

    def masked(self, window: Window) -> NDArray[np.bool_] | None:
        has_clear_colour = self._palette is not None and not self._palette[:, 3].all()
        if not (self._alpha or self._has_own_mask or self._mask_file or has_clear_colour):
            return None
        part, opacities = self._rasterio.windows.Window(*window), []
        self._claim.cover(window.height)
        with self._reading():
            if self._alpha:
                opacities.append(self._file.read(self._alpha, window=part))
            if self._has_own_mask:
                opacities.append(self._file.read_masks(1, window=part))
            if self._mask_file:
                opacities.append(self._mask_file.read(1, window=part))
            if self._palette is not None:
                opacities.append(self._palette[:, 3].take(self._file.read(1, window=part)))
        return np.logical_or.reduce([opacity == 0 for opacity in opacities])

    def close(self) -> None:
        self._files.close()


def _dtype(file: Any) -> np.dtype[Any]:
    return np.dtype("complex64" if file.dtypes[0] == "complex_int16" else file.dtypes[0])


def _band_name(file: Any, band: int) -> str:
    tags = file.tags(band)
    return str(file.descriptions[band - 1] or tags.get("BANDNAME") or tags.get("POLARIZATION") or "")


def _palette(file: Any, dtype: np.dtype[Any]) -> NDArray[np.uint8]:
    """Red, green, blue and opacity for every number that the file can hold. GDAL makes the nodata number clear."""
    table = np.full((np.iinfo(dtype).max + 1, 4), (0, 0, 0, 255), np.uint8)
    colours = file.colormap(1)
    numbers = [number for number in colours if number < len(table)]
    table[numbers] = [colours[number] for number in numbers]
    return table
