"""Fitting an image into a network's input, and its boxes back out, as YOLOv5 was trained to expect."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefuse.core.columns import ANGLE, BEAM, COLUMNS, LENGTH, X1, X2, Y1, Y2, Rows
from edgefuse.core.jit import kernel
from edgefuse.imaging.rasters import Window

PAD_GREY = 114


class Placement(NamedTuple):
    """Where an image lies in a network's input, in whole network pixels."""

    left: int
    top: int
    width: int
    height: int


def place(image_hw: tuple[float, float], network_hw: tuple[int, int], max_zoom: float = math.inf) -> Placement:
    """The largest centred placement that keeps the image's shape, and enlarges it by no more than `max_zoom`."""
    gain = min(network_hw[0] / image_hw[0], network_hw[1] / image_hw[1], max_zoom)
    height, width = (max(1, round(side * gain)) for side in image_hw)
    return Placement((network_hw[1] - width) // 2, (network_hw[0] - height) // 2, width, height)


def letterbox(
    image: NDArray[np.uint8], out: NDArray[np.uint8], at: Placement | None = None, pad: ArrayLike = PAD_GREY
) -> Placement:
    """Resize an H x W x C image straight into `out`, a network's input buffer, and pad the rest."""
    at = at or place(image.shape[:2], out.shape[:2])
    left, top, width, height = at
    if (height, width) != out.shape[:2]:
        out[:top] = out[top + height :] = pad
        out[:, :left] = out[:, left + width :] = pad
    window = out[top : top + height, left : left + width]
    if window.shape == image.shape:
        window[...] = image
    else:
        cv2.resize(image, (width, height), dst=window, interpolation=cv2.INTER_LINEAR)
    return at


def to_image(rows: Rows, at: Placement, window: Window) -> Rows:
    """Detections, with or without hulls, moved from a network's pixels to those of the image whose window it saw.

    Boxes are clipped to the window, and those that lay wholly in the padding are dropped.
    """
    return _to_image(rows, *at, *window)


@kernel
def _to_image(
    rows: Rows, pad_x: int, pad_y: int, placed_width: int, placed_height: int,
    left: int, top: int, width: int, height: int,
) -> Rows:  # fmt: skip
    moved, kept = np.empty(rows.shape), 0
    for row in rows:
        out = moved[kept]
        for column in range(len(row)):
            out[column] = row[column]
        for x in (X1, X2):
            out[x] = left + min(max((row[x] - pad_x) * width / placed_width, 0.0), width)
        for y in (Y1, Y2):
            out[y] = top + min(max((row[y] - pad_y) * height / placed_height, 0.0), height)
        if len(row) > COLUMNS:
            _stretch_hull(out[COLUMNS:], width / placed_width, height / placed_height)
        if out[X2] > out[X1] and out[Y2] > out[Y1]:
            kept += 1
    return moved[:kept]


@kernel
def _stretch_hull(hull: Rows, across: float, down: float) -> None:
    """Unequal gains turn a hull as well as sizing it. Whatever the network gave, the length is the longer side."""
    cosine, sine = math.cos(math.radians(hull[ANGLE])), math.sin(math.radians(hull[ANGLE]))
    length = hull[LENGTH] * math.hypot(cosine * across, sine * down)
    beam = hull[BEAM] * math.hypot(sine * across, cosine * down)
    if beam > length:
        cosine, sine = -sine, cosine
    angle = math.atan2(sine * down, cosine * across)
    hull[LENGTH], hull[BEAM], hull[ANGLE] = max(length, beam), min(length, beam), math.degrees(angle) % 180
