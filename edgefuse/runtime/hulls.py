"""Length, beam and axis for the ships of any detector that gives upright boxes.

A small network looks at a grey patch around each box. The trainer cuts its patches with the functions here.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import (
    ANGLE,
    BEAM,
    BOTTOM_RIGHT,
    BOX,
    HULL_COLUMNS,
    LENGTH,
    TOP_LEFT,
    Y1,
    Rows,
    centres,
    sizes,
)
from edgefuse.core.model_info import Sensor
from edgefuse.imaging.pixels import Pixels, with_channels
from edgefuse.imaging.rasters import Raster, Window
from edgefuse.imaging.scene import Scene
from edgefuse.models.reference import BUILT_IN_PIPELINE
from edgefuse.runtime.hull_network import BATCH, PATCH_PX, Floats, HullNetwork

Patches = NDArray[np.uint8]  # (N, PATCH_PX, PATCH_PX)

WEIGHTS = BUILT_IN_PIPELINE.parent / "hull" / "hull.weights"
# The network's outputs: the logarithms of length and beam in patch sides, and the cosine and sine of twice the angle,
# which are the same for bow and stern.
LOG_LENGTH, LOG_BEAM, COSINE, SINE = range(4)
SENSOR_HINTS: dict[Sensor | None, float] = {"optical": -1.0, "sar": 1.0}  # any other is 0

_FIELD = 1.35  # a patch's side, in its box's longer sides: a box may cut the ends off its ship
_MARGIN_PX = 5  # added to that, since the box of a speck may be a pixel or two off
_MAX_STEP_PX = 1.7  # bilinear samples further apart than this would pass over thin hulls
_LEAST_ZOOM = 1 / 3  # patches shrunk more than this all look alike, so the network is not told how much
_NOISE_LEVELS = 3.0  # added to a patch's deviation, so that the noise of flat water is not blown up
_PIXELS_WORTH_A_READ = 30_000  # a read of an 8-bit frame costs about as much to start as so many more pixels do


def measure_hulls(scene: Scene, boxes: Rows, sensor: Sensor | None) -> Rows:
    """(N, 3) length, beam and angle, in the scene's pixels, for rows that start x1, y1, x2, y2.

    Of a ship that the scene's edge cuts, the part that shows is measured.
    """
    hulls = np.empty((len(boxes), HULL_COLUMNS))
    from_the_top = np.argsort(boxes[:, Y1], kind="stable")  # so that no block of a file is decoded twice
    for first in range(0, len(boxes), BATCH):
        chosen = from_the_top[first : first + BATCH]
        batch = np.asarray(boxes[chosen, BOX], np.float64)
        inputs = network_inputs(cut_patches(scene, batch), sizes(batch), SENSOR_HINTS.get(sensor, 0.0))
        hulls[chosen] = hulls_of_outputs(_network()(*inputs), sizes(batch))
    return hulls


def warm_up() -> None:
    """Read and check the weights now, so that no frame waits for them or fails on them."""
    measure_hulls(Scene(Raster(np.zeros((PATCH_PX, PATCH_PX), np.uint8))), np.array([[8.0, 8, 24, 24]]), None)


@functools.cache
def _network() -> HullNetwork:
    return HullNetwork(WEIGHTS)


def patch_sides(box_sizes: Rows) -> Rows:
    """(N,): how many of the scene's pixels each box's patch spans."""
    return _FIELD * box_sizes.max(1) + _MARGIN_PX


def cut_patches(scene: Scene, boxes: Rows) -> Patches:
    """The patch of each of one or more boxes. That of a box outside the scene is black."""
    patches = np.zeros((len(boxes), PATCH_PX, PATCH_PX), np.uint8)
    middles, sides = centres(boxes), patch_sides(sizes(boxes))
    reaches = np.ceil(sides / 2)[:, None] + 2  # interpolation looks a little past the patch
    limits = scene.shape[::-1] * 2
    regions = np.hstack([middles - reaches, middles + reaches]).clip(0, limits).astype(int)
    middles -= regions[:, TOP_LEFT]
    for number, grey in enumerate(_greys(scene, regions)):
        if grey.size:
            patches[number] = resample_patch(grey, middles[number].tolist(), float(sides[number]))
    return patches


def _greys(scene: Scene, regions: NDArray[np.int64]) -> Iterator[Pixels]:
    """The pixels of each x1, y1, x2, y2. Many regions of an 8-bit frame are quicker to read as one."""
    top_left, bottom_right = regions[:, TOP_LEFT].min(0), regions[:, BOTTOM_RIGHT].max(0)
    is_cheap_to_read = scene.raster.in_memory and scene.stretch is None
    if is_cheap_to_read and np.prod(bottom_right - top_left) <= len(regions) * _PIXELS_WORTH_A_READ:
        grey = _grey(scene, *top_left.tolist(), *bottom_right.tolist())
        return (grey[y1:y2, x1:x2] for x1, y1, x2, y2 in (regions - np.tile(top_left, 2)).tolist())
    return (_grey(scene, *region) for region in regions.tolist())


def _grey(scene: Scene, x1: int, y1: int, x2: int, y2: int) -> Pixels:
    if x2 <= x1 or y2 <= y1:
        return np.empty((0, 0, 1), np.uint8)
    return with_channels(scene.read(Window(x1, y1, x2 - x1, y2 - y1))[0], 1)


def resample_patch(grey: NDArray[np.uint8], centre: Sequence[float], side: float) -> NDArray[np.uint8]:
    """The square of this side about a point, at PATCH_PX. What lies beyond `grey` takes its mean level."""
    x, y = centre
    step = side / PATCH_PX
    while step > _MAX_STEP_PX and min(grey.shape[:2]) > 1:
        grey = np.asarray(cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        x, y, step = x / 2, y / 2, step / 2
    to_first_sample = step * (PATCH_PX - 1) / 2 + 0.5  # OpenCV counts from a pixel's middle, and boxes from its corner
    to_grey = np.array([[step, 0, x - to_first_sample], [0, step, y - to_first_sample]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(grey, to_grey, (PATCH_PX, PATCH_PX), flags=flags, borderValue=cv2.mean(grey)))


def network_inputs(patches: Patches, box_sizes: Rows, sensor_hint: float | Rows) -> tuple[Floats, Floats]:
    """Patches of one brightness and contrast, and hints of what that and the resampling took out of them."""
    levels = patches.astype(np.float32)
    mean = levels.mean((1, 2))
    levels -= mean[:, None, None]
    deviation = np.sqrt(np.square(levels).mean((1, 2))) + _NOISE_LEVELS
    levels /= deviation[:, None, None]
    sides = patch_sides(box_sizes)
    zoom = np.maximum(PATCH_PX / sides, _LEAST_ZOOM)
    sensor = np.broadcast_to(sensor_hint, len(patches))
    hints = np.column_stack([box_sizes / sides[:, None], np.log(zoom), mean / 255, deviation / 255, sensor])
    return levels, hints.astype(np.float32)


def hulls_of_outputs(outputs: Floats, box_sizes: Rows) -> Rows:
    sides = patch_sides(box_sizes)
    hulls = np.empty((len(outputs), HULL_COLUMNS))
    hulls[:, LENGTH] = sides * np.exp(outputs[:, LOG_LENGTH])
    hulls[:, BEAM] = np.minimum(sides * np.exp(outputs[:, LOG_BEAM]), hulls[:, LENGTH])
    signed_angle = np.degrees(np.arctan2(outputs[:, SINE], outputs[:, COSINE], dtype=np.float64)) / 2
    hulls[:, ANGLE] = (signed_angle + 180) % 180  # without the sum, a tiny negative angle would round to 180
    return hulls


def outputs_of_hulls(hulls: Rows, box_sizes: Rows) -> Floats:
    """The inverse of `hulls_of_outputs`: what the network is taught to say."""
    log_sizes = np.log(hulls[:, [LENGTH, BEAM]] / patch_sides(box_sizes)[:, None])
    doubled = np.radians(2 * hulls[:, ANGLE])
    return np.column_stack([log_sizes, np.cos(doubled), np.sin(doubled)]).astype(np.float32)
