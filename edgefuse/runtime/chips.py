"""A small picture of each ship, for the report and the downlink.

Chips are WebP. Its header takes 30 bytes where JPEG's tables take up to 300, so in 500 bytes a 64 px WebP shows
hatches and wakes that a 48 px JPEG does not.
"""

from __future__ import annotations

import bisect
import functools
import io
import math

import cv2
import numpy as np
import PIL.Image

from edgefuse.core.columns import Rows, centres, sizes
from edgefuse.imaging.pixels import Pixels
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Scene

MAX_CHIP_BYTES = 500
_FIELD = 1.4  # a chip's side, in its box's longer sides: room for a quay, a neighbour or the start of a wake
_MIN_FIELD_PX = 32  # a speck means nothing without the water around it
# The largest side in pixels and the WebP quality, from the most bytes to the fewest. The last fits even pure noise.
_ENCODINGS = ((64, 90), (64, 80), (64, 65), (64, 45), (64, 30), (48, 40), (48, 20), (32, 30), (24, 20), (16, 10))
_MAX_SIDE_PX = _ENCODINGS[0][0]


def cut_chips(scene: Scene, boxes: Rows) -> list[bytes]:
    """For each row that starts x1, y1, x2, y2, a square WebP of at most MAX_CHIP_BYTES with the box in its middle.

    A chip has the scene's bands, stretch and orientation. It is black beyond the scene's edge, and never enlarged.
    """
    squares = []
    for (x, y), longer_side in zip(centres(boxes).tolist(), sizes(boxes).max(1).tolist(), strict=True):
        side = max(_MIN_FIELD_PX, math.ceil(_FIELD * longer_side))
        squares.append(Window(round(x - side / 2), round(y - side / 2), side, side))
    from_the_top = sorted(squares, key=lambda square: square.top)  # so that no block of a file is decoded twice
    chip_of = {square: _best_that_fits(_read_square(scene, square)) for square in from_the_top}
    return [chip_of[square] for square in squares]


def _part_inside(window: Window, shape: tuple[int, int]) -> Window | None:
    """What a scene of this height and width holds of a window; None if it holds nothing."""
    left, top = max(window.left, 0), max(window.top, 0)
    right, bottom = min(window.left + window.width, shape[1]), min(window.top + window.height, shape[0])
    return Window(left, top, right - left, bottom - top) if right > left and bottom > top else None


def _read_square(scene: Scene, square: Window) -> Pixels:
    """A window, shrunk to the largest chip if it is larger, and black where the scene ends."""
    side = min(square.width, _MAX_SIDE_PX)
    inside = _part_inside(square, scene.shape)
    if inside is None:
        return np.zeros((side, side, 1), np.uint8)
    pixels, _ = scene.read(inside)
    scale = side / square.width
    left, top = int(scale * (inside.left - square.left)), int(scale * (inside.top - square.top))
    width, height = max(1, round(scale * inside.width)), max(1, round(scale * inside.height))
    chip = np.zeros((side, side, pixels.shape[2]), np.uint8)
    shrunk = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    chip[top : top + height, left : left + width] = shrunk.reshape(height, width, -1)
    return chip


def _best_that_fits(square: Pixels) -> bytes:
    @functools.cache
    def encoded(encoding: tuple[int, int]) -> bytes:
        largest_side, quality = encoding
        side = min(largest_side, len(square))
        file = io.BytesIO()
        picture = PIL.Image.fromarray(cv2.resize(square, (side, side), interpolation=cv2.INTER_AREA))
        picture.save(file, "WEBP", quality=quality)
        return file.getvalue()

    first_to_fit = bisect.bisect_left(
        _ENCODINGS, True, hi=len(_ENCODINGS) - 1, key=lambda encoding: len(encoded(encoding)) <= MAX_CHIP_BYTES
    )
    return encoded(_ENCODINGS[first_to_fit])
