"""One labelled object, as every label format's reader gives it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.detections import MAX_COORDINATE
from edgefuse.core.hulls import corners_of_hulls

Points = NDArray[np.float64]  # (P, 2): x and y


@dataclass(frozen=True, eq=False)
class Label:
    """Coordinates are in pixels from the image's top left corner, unless its `ImageLabels` says otherwise."""

    kind: str | int  # its class's name, or for YOLO's labels its number
    box: tuple[float, float, float, float]  # its centre's x and y, its width and its height
    polygon: Points | None = None  # its outline or turned rectangle, where the label has one
    ignored: bool = False  # a crowd, or marked as difficult: it is not trained on, and not scored

    def __post_init__(self) -> None:
        corners = () if self.polygon is None else self.polygon.flat
        if not all(abs(value) <= MAX_COORDINATE for value in (*self.box, *corners)):
            raise ValueError("it is NaN, infinite or far outside any image")
        if min(self.box[2:]) < 0:
            raise ValueError("its box is inverted")

    @staticmethod
    def of_polygon(kind: str | int, coordinates: Sequence[float] | Points, ignored: bool = False) -> Label:
        """From x1, y1, x2, y2, x3, y3 and so on."""
        points = np.array(coordinates, np.float64).reshape(-1, 2)
        return Label(kind, box_between(*points.min(axis=0).tolist(), *points.max(axis=0).tolist()), points, ignored)

    def turned(self, degrees: float) -> Label:
        """This box turned clockwise about its centre, which is how CVAT stores a turned rectangle."""
        if not degrees:
            return self
        x, y, width, height = self.box
        (corners,) = corners_of_hulls(np.array([[x, y]]), np.array([[width, height, degrees]]))
        return Label.of_polygon(self.kind, corners, self.ignored)

    @property
    def has_area(self) -> bool:
        return min(self.box[2:]) > 0

    def has_area_within(self, extent: tuple[float, float]) -> bool:
        """Whether some of its box lies on an image of this width and height."""
        x, y, width, height = self.box
        return self.has_area and -width / 2 < x < extent[0] + width / 2 and -height / 2 < y < extent[1] + height / 2


def box_between(x1: float, y1: float, x2: float, y2: float) -> tuple[float, float, float, float]:
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1


@dataclass(frozen=True)
class ImageLabels:
    labels: list[Label]
    size: tuple[float, float] | None = None  # the width and height that the coordinates assume; None: the image's own
    in_fractions: bool = False  # of the image's width and height


def stated_size(width: float, height: float) -> tuple[float, float] | None:
    """An image's size as its labels give it. Tools that do not know it write 0 or -1."""
    if width <= 0 or height <= 0:
        return None
    if not (1 <= width <= MAX_COORDINATE and 1 <= height <= MAX_COORDINATE):
        raise ValueError(f"{width:g} x {height:g} is not an image's size in pixels")
    return width, height


def rectangle_of(label: Label, scale: tuple[float, float] = (1.0, 1.0)) -> Points:
    """The four corners of a label's turned rectangle; NaN for an upright label. `scale` makes its units pixels."""
    if label.polygon is None:
        return np.full((4, 2), np.nan)
    if len(label.polygon) == 4:  # drawn as a rectangle, though perhaps stretched or cut by the image's edge since
        return label.polygon
    pixels = label.polygon * scale
    origin = pixels.mean(axis=0)  # OpenCV works in single precision
    return (cv2.boxPoints(cv2.minAreaRect((pixels - origin).astype(np.float32))) + origin) / scale
