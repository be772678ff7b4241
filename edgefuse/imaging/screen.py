"""A cheap look at a tile before the network's: where the sensor is blind, and whether anything stands out."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.jit import kernel

Pixels = NDArray[np.uint8]

SIGHT_CELL_PX = 16
CONTRAST_CELL_PX = 64
_CLOUD_GREY, _CLOUD_SPREAD, _NIGHT_GREY = 185, 40, 3
# For blocks of 8 and then 4 px: a block stands out by this many deviations of the sea around it and this many grey
# levels; and no sea deviates by the last figure, so that is land, or a ship that fills the view.
_LIMITS = {"sar": ((8, 6.0, 14.0, 20.0), (4, 7.0, 24.0, 255.0)), None: ((8, 5.0, 6.0, 14.0), (4, 6.0, 9.0, 255.0))}
OBVIOUS = 2.5  # times the limits


class Screen:
    """Holds the block means of one tile at a time, in buffers made once."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self._buffers = [
            np.empty((shape[0] >> level) * (shape[1] >> level) * shape[2], np.uint8) for level in (1, 2, 3)
        ]
        self._means: dict[int, Pixels] = {}

    def look(self, tile: Pixels) -> bool:
        """Take in a tile; false if it is too thin to judge."""
        if min(tile.shape[:2]) < SIGHT_CELL_PX:
            return False
        for level, buffer in enumerate(self._buffers, 1):
            height, width = tile.shape[0] // 2, tile.shape[1] // 2
            half = buffer[: height * width * tile.shape[2]].reshape(height, width, -1)
            cv2.resize(tile[: 2 * height, : 2 * width], (width, height), dst=half, interpolation=cv2.INTER_AREA)
            self._means[1 << level] = tile = half
        return True

    def blind_cells(self) -> NDArray[np.bool_]:
        """For an optical tile, the cells of SIGHT_CELL_PX that are opaque cloud (bright, grey, smooth) or night."""
        return _blind(self._means[8], SIGHT_CELL_PX // 8)

    def contrast(self, sensor: str | None, enough: float) -> NDArray[np.float64]:
        """For each cell of about CONTRAST_CELL_PX, its boldest block as a multiple of what the sea's roughness explains.

        Below 1 nothing stands out. It looks no closer once any cell has reached `enough`.
        """
        height, width, _ = self._means[8].shape
        cells = np.zeros((max(1, 8 * height // CONTRAST_CELL_PX), max(1, 8 * width // CONTRAST_CELL_PX)))
        for block_px, deviations, grey, rough in _LIMITS.get(sensor, _LIMITS[None]):
            if _contrast(self._means[block_px], deviations, grey, rough, cells) >= enough:
                break
        return cells


@kernel
def _blind(means: Pixels, side: int) -> NDArray[np.bool_]:
    cells = np.empty((means.shape[0] // side, means.shape[1] // side), np.bool_)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            low, high = 255, 0
            for y in range(row * side, (row + 1) * side):
                for x in range(column * side, (column + 1) * side):
                    for band in range(means.shape[2]):
                        low, high = min(low, int(means[y, x, band])), max(high, int(means[y, x, band]))
            cells[row, column] = high <= _NIGHT_GREY or (low >= _CLOUD_GREY and high - low <= _CLOUD_SPREAD)
    return cells


@kernel
def _contrast(means: Pixels, deviations: float, grey: float, rough: float, cells: NDArray[np.float64]) -> float:
    height, width, bands = means.shape
    rows, columns = cells.shape
    spread, peak = np.empty((bands, rows * columns)), np.empty((bands, rows * columns))
    lines = means.reshape(height, width * bands)
    total, square = np.empty(width * bands, np.int32), np.empty(width * bands, np.int32)
    low, high = np.empty(width * bands, np.uint8), np.empty(width * bands, np.uint8)
    for row in range(rows):
        top, bottom = row * height // rows, (row + 1) * height // rows
        total[:], square[:], low[:], high[:] = 0, 0, 255, 0
        for y in range(top, bottom):  # down the columns first, which the compiler turns into vector code
            for i in range(width * bands):
                value = lines[y, i]
                total[i] += np.int32(value)
                square[i] += np.int32(value) * np.int32(value)
                low[i], high[i] = min(low[i], value), max(high[i], value)
        for column in range(columns):
            left, right = column * width // columns, (column + 1) * width // columns
            count = (bottom - top) * (right - left)
            for band in range(bands):
                first, second, least, most = 0, 0, 255, 0
                for i in range(left * bands + band, right * bands, bands):
                    first, second = first + total[i], second + square[i]
                    least, most = min(least, int(low[i])), max(most, int(high[i]))
                mean = first / count
                spread[band, row * columns + column] = max(second / count - mean * mean, 0.0) ** 0.5
                peak[band, row * columns + column] = max(most - mean, mean - least)
    boldest = 0.0
    for band in range(bands):
        usual = spread[band].mean()  # a ship swells its own cell's deviation, so that is held to the tile's usual one
        for cell in range(rows * columns):
            bold = peak[band, cell] / max(grey, deviations * min(spread[band, cell], usual))
            bold = max(bold, OBVIOUS) if spread[band, cell] > rough else bold
            cells[cell // columns, cell % columns] = max(cells[cell // columns, cell % columns], bold)
            boldest = max(boldest, bold)
    return boldest
