"""A contact sheet: the parts of many tiles in which something stands out, packed into one input of the network.

On a real sea most such parts are wave crests. One run dismisses those of several tiles, and a tile whose part may hold
a ship is then run whole, so no reported box ever comes from a sheet.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefuse.imaging.letterbox import PAD_GREY, Placement
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Pixels

MIN_TILES, MIN_SIDE_PX = 4, 256  # of a scene and of a network's input, below which sheets save nothing
_STEP_PX = 32  # the network's coarsest stride; pieces are cut and laid in such squares
_MARGIN_PX = 28  # the least that a piece shows around what stood out
_MOST_OF_A_SHEET = 0.6  # for one tile; beyond it, running the tile whole costs little more
_WAITING_SHEETS = 1.5  # a choice of pieces fills a sheet better
_RECALL_SHARE, _RECALL_FLOOR = 0.4, 0.01  # of the detector's threshold: a piece may score a ship lower

Layout = dict[tuple[int, int], Window]  # the tile that each (row, column) square of a sheet came from


class Sheet:
    def __init__(self, size: tuple[int, int]) -> None:
        self._squares, self._room = (size[0] // _STEP_PX, size[1] // _STEP_PX), size[0] * size[1]
        self._waiting: list[tuple[Window, Pixels]] = []

    def take(self, window: Window, buffer: Pixels, part: Placement, cells: NDArray[np.bool_]) -> bool:
        """Keep a piece of `buffer` for each group of true cells, which cover `part` of it, if that pays."""
        cell_px = np.array([part.width, part.height]) / cells.shape[::-1]
        whole, pieces = np.array(buffer.shape[1::-1]), []
        for group in cv2.connectedComponentsWithStats(cells.view(np.uint8))[2][1:]:
            corner, extent = part[:2] + group[:2] * cell_px, group[2:4] * cell_px
            size = np.minimum(np.ceil((extent + 2 * _MARGIN_PX) / _STEP_PX).astype(int) * _STEP_PX, whole)
            left, top = (corner + (extent - size) / 2).astype(int).clip(0, whole - size)
            pieces.append(buffer[top : top + size[1], left : left + size[0]])
        if sum(map(_area, pieces)) > _MOST_OF_A_SHEET * self._room:
            return False
        self._waiting += [(window, piece.copy()) for piece in pieces]
        return True

    def is_due(self, last: bool) -> bool:
        return sum(_area(piece) for _, piece in self._waiting) > (0 if last else _WAITING_SHEETS * self._room)

    def draw(self, canvas: Pixels) -> Layout:
        """Fill a network's input: the largest piece first, and each in the first place where it fits."""
        canvas[...] = PAD_GREY
        free, layout = np.ones(self._squares, np.bool_), Layout()
        pieces, self._waiting = sorted(self._waiting, key=lambda waiting: -_area(waiting[1])), []
        for window, piece in pieces:
            height, width = piece.shape[:2]
            rows, columns = height // _STEP_PX, width // _STEP_PX
            places = np.argwhere(sliding_window_view(free, (rows, columns)).all((2, 3)))
            if not len(places):
                self._waiting.append((window, piece))
                continue
            row, column = places[0].tolist()
            free[row : row + rows, column : column + columns] = False
            canvas[row * _STEP_PX :, column * _STEP_PX :][:height, :width] = piece
            layout |= {(row + down, column + across): window for down, across in np.ndindex(rows, columns)}
        return layout


def hits(layout: Layout, candidates: NDArray[np.float32], conf: float) -> set[Window]:
    """The tiles of a sheet in whose pieces the network saw anything."""
    found = candidates[candidates[:, 4] > max(_RECALL_SHARE * conf, _RECALL_FLOOR)]
    if len(found) == len(candidates):  # some pieces' boxes may have been crowded out
        return set(layout.values())
    squares = ((found[:, :2] + found[:, 2:4]) // (2 * _STEP_PX)).astype(int).tolist()
    return {layout[row, column] for column, row in squares if (row, column) in layout}


def _area(piece: Pixels) -> int:
    return int(piece.shape[0] * piece.shape[1])
