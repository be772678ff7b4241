"""What training learns of each image before it starts: its objects, its clutter and its water."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import Rows, centres
from edgefuse.core.hulls import hulls_of_corners
from edgefuse.datasets.dataset import LabelledImage
from edgefuse.imaging.pixels import with_channels
from edgefuse.imaging.reading import open_raster
from edgefuse.training.looks import Image
from edgefuse.training.ship_shapes import level_hulls, likely_hulls

# A table of objects has these columns.
CLASS, X, Y, LENGTH, BEAM, ANGLE, SHAPE_TRUST = range(7)
CENTRE, HULL = slice(X, Y + 1), slice(LENGTH, ANGLE + 1)
OBJECT_COLUMNS = 7

DRAWN, INFERRED, LOOSE = 1.0, 0.3, 0.0  # the trust in an outline, in a hull inferred from a box, and in a loose box
CLUTTER_CELL_PX = 16
_LOOSE_SHRINK = 0.6  # a loose box is nearly twice its ship
_OBJECT_MARGIN_PX = 12  # contrast this near an object is the object's own
_WATER_TOLERANCE, _WATER_ROUGHNESS = 14, 5  # grey levels, in colour from the water beside a ship and in smoothed relief


@dataclass(frozen=True)
class Survey:
    item: LabelledImage
    shape: tuple[int, int]
    pixel_m: float | None
    objects: Rows
    clutter: NDArray[np.float64]  # per cell: contrast that is not a labelled object, the stuff of false alarms
    specks: NDArray[np.float64]  # per cell: that contrast against its surroundings', which is high for a lone speck
    offshore_px: Image | None  # per pixel: how far it is into the water that the ships lie in; None if not known
    water_colour: NDArray[np.float32] | None


def survey(item: LabelledImage, image: Image, *, ships: bool, speckled: bool) -> Survey:
    height, width = image.shape[:2]
    grey = image[..., 0] if image.shape[2] < 3 else with_channels(image[..., :3], 1)[..., 0]
    boxes = item.boxes(height, width)
    offshore_px = water_colour = None
    if ships and len(boxes) and not item.loose_boxes:
        offshore_px, water_colour = _water(image, grey, boxes, speckled)
    objects = _objects(item, grey, boxes, ships)
    return Survey(item, (height, width), _pixel_m(item), objects, *_clutter(grey, boxes), offshore_px, water_colour)


def _pixel_m(item: LabelledImage) -> float | None:
    if item.pixel_m:
        return item.pixel_m
    with closing(open_raster(item.path)) as raster:
        return float(np.mean(raster.pixel_m)) if raster.pixel_m else None


def _objects(item: LabelledImage, grey: Image, boxes: Rows, ships: bool) -> Rows:
    objects = np.empty((len(boxes), OBJECT_COLUMNS))
    objects[:, CLASS], objects[:, CENTRE] = item.classes, centres(boxes)
    objects[:, HULL] = likely_hulls(grey, boxes) if ships else level_hulls(boxes)
    objects[:, SHAPE_TRUST] = INFERRED if ships else DRAWN
    if item.loose_boxes:
        objects[:, [LENGTH, BEAM]] *= _LOOSE_SHRINK
        objects[:, SHAPE_TRUST] = LOOSE
    elif ships:
        corners = item.corners(*grey.shape)
        drawn = np.isfinite(corners).all((1, 2))
        corners = corners[drawn]
        objects[drawn, CENTRE], objects[drawn, HULL] = corners.mean(1), hulls_of_corners(corners)
        objects[drawn, SHAPE_TRUST] = DRAWN
    return objects


def _clutter(grey: Image, boxes: Rows) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    ship_sized = cv2.blur(grey, (7, 7)).astype(np.float32)
    contrast = np.square(ship_sized - cv2.blur(ship_sized, (31, 31)))
    for x1, y1, x2, y2 in (boxes + np.array([-1, -1, 1, 1]) * _OBJECT_MARGIN_PX).clip(0).astype(int):
        contrast[y1:y2, x1:x2] = 0
    cells = [max(1, side // CLUTTER_CELL_PX) for side in grey.shape[::-1]]
    energy = cv2.resize(contrast, cells, interpolation=cv2.INTER_AREA).astype(np.float64).clip(0)
    loneliness = energy / (cv2.blur(energy, (5, 5)).clip(0) + 1)
    return energy**0.75 + 1, loneliness**3 + 1e-6


def _water(image: Image, grey: Image, boxes: Rows, speckled: bool) -> tuple[Image, NDArray[np.float32]]:
    """Water is what is smooth, has the colour of the darkest part beside the ships, and reaches one of them."""
    window = (7, 7) if speckled else (3, 3)
    smooth, smooth_grey = np.atleast_3d(cv2.blur(image, window)), cv2.blur(grey, window)
    beside = np.zeros(grey.shape, bool)
    for x1, y1, x2, y2 in (boxes + np.array([-1, -1, 1, 1]) * _OBJECT_MARGIN_PX).clip(0).astype(int):
        beside[y1:y2, x1:x2] = True
    levels = smooth_grey[beside]
    colour = np.median(smooth[beside][levels <= np.percentile(levels, 40)], axis=0).astype(np.float32)
    alike = np.logical_and.reduce(
        [np.abs(smooth[..., band] - level) <= _WATER_TOLERANCE for band, level in enumerate(colour)]
    )
    relief = cv2.blur(cv2.absdiff(smooth_grey, cv2.blur(smooth_grey, (5, 5))), (3, 3))
    water = cv2.morphologyEx((alike & (relief <= _WATER_ROUGHNESS)).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5)))
    count, pools = cv2.connectedComponents(water)
    reaches_a_ship = np.bincount(pools[beside].astype(int), minlength=count) > 0
    reaches_a_ship[0] = False  # the label of all that is not water
    distance = cv2.distanceTransform(np.take(reaches_a_ship, pools.astype(int)).view(np.uint8), cv2.DIST_L2, 5)
    return distance.clip(0, 255).round().astype(np.uint8), colour
