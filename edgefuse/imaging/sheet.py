"""A contact sheet: close-ups of faint specks from many tiles, packed into one input of the network.

Most specks on a real sea are wave crests. One run dismisses the specks of several tiles, and a tile whose speck may
be a ship is then run whole, so no reported box ever comes from a sheet.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.letterbox import PAD_GREY
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Pixels

CHIP_PX = 128  # a cell of the screen, and half as much again on each side
MIN_TILES = 4
_RECALL_SHARE, _RECALL_FLOOR = 0.4, 0.01  # of the detector's threshold: a close-up may score a ship lower


class Sheet:
    def __init__(self, size: tuple[int, int]) -> None:
        self._rows, self._columns = size[0] // CHIP_PX, size[1] // CHIP_PX
        self._room = self._rows * self._columns
        self._waiting: list[tuple[Window, Pixels]] = []
        self._recalled: set[Window] = set()

    def take(self, window: Window, tile: Pixels, specks: NDArray[np.bool_]) -> bool:
        """Keep a close-up of each true cell of a tile; false if running the tile whole would cost little more."""
        size = np.array(tile.shape[:2])
        if 2 * specks.sum() > self._room or (specks.any() and size.min() < CHIP_PX):
            return False
        for cell in np.argwhere(specks):
            top, left = ((cell + 0.5) * size / specks.shape - CHIP_PX / 2).astype(int).clip(0, size - CHIP_PX)
            self._waiting.append((window, tile[top : top + CHIP_PX, left : left + CHIP_PX].copy()))
        return True

    def is_due(self, last: bool) -> bool:
        return len(self._waiting) >= (1 if last else self._room)

    def draw(self, canvas: Pixels) -> list[Window]:
        """Fill a network's input, and return the tile of each close-up on it."""
        chips, self._waiting = self._waiting[: self._room], self._waiting[self._room :]
        canvas[...] = PAD_GREY
        for number, (_, chip) in enumerate(chips):
            top, left = (CHIP_PX * place for place in divmod(number, self._columns))
            canvas[top : top + CHIP_PX, left : left + CHIP_PX] = chip
        return [window for window, _ in chips]

    def hits(self, tiles: list[Window], candidates: NDArray[np.float32], conf: float) -> list[Window]:
        """Those of a sheet's tiles, not named before, in whose close-ups the network saw anything."""
        found = candidates[candidates[:, 4] > max(_RECALL_SHARE * conf, _RECALL_FLOOR)]
        x, y = ((found[:, :2] + found[:, 2:4]) // (2 * CHIP_PX)).astype(int).T
        places = set((y.clip(0, self._rows - 1) * self._columns + x.clip(0, self._columns - 1)).tolist())
        full = len(found) == len(candidates)  # then some close-ups' boxes may have been crowded out
        new = {tile for place, tile in enumerate(tiles) if full or place in places} - self._recalled
        self._recalled |= new
        return sorted(new)
