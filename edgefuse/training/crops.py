"""Training batches: mosaics of turned crops, taken at about the scale at which the model will see each image.

A convolutional network that is trained on small crops runs unchanged on whole frames.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from edgefuse.core.columns import Rows, centres, sizes
from edgefuse.core.hulls import corners_of_hulls, hulls_of_corners
from edgefuse.datasets.dataset import LabelledImage
from edgefuse.tiling.letterbox import PAD_GREY
from edgefuse.training.aiming import Aim, Aiming
from edgefuse.training.infrared import lose_a_camera, with_stand_in_infrared
from edgefuse.training.looks import Image, Random, add_cloud, add_side_lobes, change_look, log_uniform
from edgefuse.training.pasting import Cutout, cut_out, paste_ships
from edgefuse.training.recipe import Recipe
from edgefuse.training.ship_shapes import box_sizes, level_hulls
from edgefuse.training.survey import ANGLE, CENTRE, CLASS, HULL, LENGTH, OBJECT_COLUMNS, SHAPE_TRUST, Survey, survey
from edgefuse.training.targets import CELL_PX, Batch, Targets

_CACHE_BYTES = 4 << 30
_MIN_SIDE_PX = 2.0
_SHORTEST_SHIP_PX = 7.0  # a shorter one is a speck like any whitecap, and to teach it is to teach false alarms
_MIN_VISIBLE = 0.35  # of a cut object's length, or of its box's area
# Shares of batches that are fewer crops of several times the side: for large objects, and borders that are far away.
_SIDE_FACTOR_SHARES = {1: 0.6, 2: 0.28, 3: 0.12}
_COARSER_SHARE = 0.25  # of overhead crops, which show the ground as a coarser sensor would
_TURNED_SHARE = 0.6  # of crops of ships; the rest keep the pixel grid, and so the sharpness, of their image
# Shares of crops of unknown scale that show it as a finer sensor would. Few labelled ships are hundreds of pixels long,
# and only a large crop can hold one. A network that has seen none takes the bright parts of one for small ships.
_FINER_SHARE, _FINER_SHARE_IF_LARGE = 0.1, 0.4
_FINER_ZOOMS = (1.3, 4.0)
_PASTED_SHARE = 0.15  # of crops; with more, most ships are pasted, and any bright shape at a quay passes for one
_RESTYLED_SHARE = 0.7  # of overhead crops; the rest look as their sensor made them
_CLOUD_SHARE, _HIDING_OPACITY = 0.07, 0.8
_LETTERBOX_SHARE = 0.03
_AIM_TRIES = 4


class LabelledSet(NamedTuple):
    items: Sequence[LabelledImage]
    weight: float  # its share of the crops, against the other sets'


class _Sample(NamedTuple):
    image: Image
    objects: Rows
    origins: NDArray[np.float32]
    unlabelled_below: float


class Crops(torch.utils.data.Dataset[Batch]):
    """Item `step` is that step's whole batch, fixed by the seed: a resumed run sees what an unbroken one would.

    Crops of `ships` are turned to any angle, and get more ships pasted in.
    """

    def __init__(self, sets: Sequence[LabelledSet], recipe: Recipe, *, ships: bool, paired: bool) -> None:
        self._recipe, self._paired = recipe, paired
        self._overhead = recipe.sensor != "ground"
        self._ships = ships and self._overhead
        # Few sets have near infrared, so beside one that has, the others are given a stand-in.
        self._stands_in = (
            paired and recipe.sensor == "optical" and any(item.infrared for one in sets for item in one.items)
        )
        self._loses_cameras = paired and self._overhead and not {"rgb", "infrared"} & set(recipe.without)
        self._channels = 4 if paired else 1 if recipe.sensor == "sar" else 3
        self._pixels: dict[int, Image] = {}
        self._surveys: list[Survey] = []
        self._cutouts: list[Cutout] = []
        held = 0
        for number, item in enumerate(item for one in sets for item in one.items):
            image = self._read(item)
            held += image.nbytes
            if held < _CACHE_BYTES:
                self._pixels[number] = image
            self._surveys.append(survey(item, image, ships=self._ships, speckled=recipe.sensor == "sar"))
            self._cutouts += cut_out(image, self._surveys[-1])
        set_of = [number for number, one in enumerate(sets) for _ in one.items]
        self.aiming = Aiming(self._surveys, set_of, [one.weight for one in sets], specks=recipe.sensor == "optical")

    def _read(self, item: LabelledImage) -> Image:
        if self._stands_in and item.infrared is None:
            return with_stand_in_infrared(item.pixels(self._recipe.sensor, paired=False))
        return np.ascontiguousarray(item.pixels(self._recipe.sensor, self._paired)[..., : self._channels])

    def object_sizes(self) -> Rows:
        """(N, 2) widths and heights of objects as training will show them."""
        rng, found = np.random.default_rng(self._recipe.seed), []
        for _ in range(1000):
            source = self._surveys[self.aiming.at_an_object(rng).number]
            chosen = source.objects[[rng.integers(len(source.objects))]]
            found.append(box_sizes(_moved(chosen, self._turn(source, rng), np.zeros(2))[:, HULL]))
        return np.maximum(np.vstack(found), _MIN_SIDE_PX)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._recipe.seed, step])
        side, count = self._side_and_count(rng)
        images, objects, origins, unlabelled_below = zip(*(self._sample(side, rng) for _ in range(count)), strict=True)
        table = np.vstack(objects)
        columns = (_boxes(table).clip(0, side), table[:, HULL], table[:, SHAPE_TRUST], np.array(unlabelled_below))
        targets = Targets(
            torch.from_numpy(np.repeat(np.arange(count), [len(rows) for rows in objects])),
            torch.from_numpy(table[:, CLASS]).long(),
            *(torch.from_numpy(column).float() for column in columns),
        )
        return Batch(torch.from_numpy(np.stack(images)), targets, torch.from_numpy(np.stack(origins)))

    def _side_and_count(self, rng: Random) -> tuple[int, int]:
        """Of a batch's samples. Whatever the side, the batch has about as many pixels."""
        side, count = self._recipe.crop, self._recipe.batch
        wanted = rng.choice(list(_SIDE_FACTOR_SHARES), p=list(_SIDE_FACTOR_SHARES.values()))
        factor = min(int(wanted), self._recipe.size // side, math.isqrt(count)) or 1
        return factor * side, round(count / factor**2)

    def _sample(self, side: int, rng: Random) -> _Sample:
        """A mosaic of one, two or four crops."""
        image = np.empty((side, side, self._channels), np.uint8)
        origins = np.empty((side // CELL_PX, side // CELL_PX, 3), np.float32)
        xs, ys = [0, side], [0, side]
        for cuts in (xs, ys):
            if rng.random() < self._recipe.mosaic:
                cuts.insert(1, round(side * rng.uniform(0.35, 0.65) / CELL_PX) * CELL_PX)
        found, unlabelled_below = [], 0.0
        for top, bottom in zip(ys, ys[1:], strict=False):
            for left, right in zip(xs, xs[1:], strict=False):
                crop = self._crop(np.array([right - left, bottom - top]), rng)
                image[top:bottom, left:right] = crop.image
                origins[top // CELL_PX : bottom // CELL_PX, left // CELL_PX : right // CELL_PX] = crop.origins
                crop.objects[:, CENTRE] += [left, top]
                found.append(crop.objects)
                unlabelled_below = max(unlabelled_below, crop.unlabelled_below)
        objects = np.vstack(found)
        for x1, y1, x2, y2 in (_boxes(objects) / CELL_PX + [-1, -1, 2, 2]).clip(0).astype(int):
            origins[y1:y2, x1:x2] = -1
        if self._recipe.sensor == "optical" and rng.random() < _CLOUD_SHARE:
            image, opacity = add_cloud(image, rng)
            x, y = objects[:, CENTRE].astype(int).clip(0, side - 1).T
            objects = objects[opacity[y, x] < _HIDING_OPACITY]
        if self._loses_cameras:
            lose_a_camera(image, rng)
        return _Sample(image, objects, origins, unlabelled_below)

    def _zoom(self, source: Survey, rng: Random, large: bool) -> float:
        """Around the zoom of inference, where an overhead image is tiled and never shrunk to fit."""
        if not self._overhead:  # distance varies, and so does an object's size
            return self._recipe.size / max(source.shape) * log_uniform(rng, 0.45, 1.9)
        zoom = max(1.0, min(self._recipe.size / max(source.shape), self._recipe.max_zoom))
        if source.pixel_m and self._recipe.pixel_m:
            zoom = source.pixel_m / float(np.clip(source.pixel_m, *self._recipe.pixel_m))
        if rng.random() < _COARSER_SHARE:
            return zoom * log_uniform(rng, 0.4, 0.78)
        if not source.pixel_m and rng.random() < (_FINER_SHARE_IF_LARGE if large else _FINER_SHARE):
            return zoom * log_uniform(rng, *_FINER_ZOOMS)
        return zoom * log_uniform(rng, 0.78, 1.3)

    def _turn(self, source: Survey, rng: Random, large: bool = False) -> Rows:
        """The 2 x 2 matrix that zooms, mirrors and turns an image into a crop, which may be a `large` one."""
        stretch = np.exp(rng.uniform(-1, 1, 2) * (0.08 if self._overhead else 0.25))
        mirrored = rng.random(3) < self._recipe.flip * np.array([1, self._overhead, self._overhead])
        matrix = np.diag(self._zoom(source, rng, large) * stretch * np.where(mirrored[:2], -1, 1))
        matrix = matrix[::-1] if mirrored[2] else matrix
        if self._ships and self._recipe.flip and rng.random() < _TURNED_SHARE:
            angle = rng.uniform(0, 2 * math.pi)
            matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) @ matrix
        return matrix

    def _frame(self, room: NDArray[np.int64], rng: Random) -> tuple[Aim, Rows, Rows]:
        """What a crop of this width and height is aimed at, and the matrix and shift that take its image there."""
        for _ in range(_AIM_TRIES):  # an object too large or too small for this crop waits for another
            aim = self.aiming.aim(rng)
            source = self._surveys[aim.number]
            matrix = self._turn(source, rng, large=int(room.min()) > self._recipe.crop)
            length = aim.length * math.sqrt(abs(np.linalg.det(matrix)))
            if length < room.min() and not (self._ships and 0 < length < _SHORTEST_SHIP_PX):
                break
        inverse, whole = np.linalg.inv(matrix), np.array(source.shape[::-1])
        slack = (room - 0.8 * length).clip(0) * 0.45
        middle = aim.point + inverse @ (rng.uniform(-1, 1, 2) * slack)
        reach = np.minimum(np.abs(inverse).max(1) * room.min() / 2, whole / 2)  # keep most of the crop on the image
        return aim, matrix, room / 2 - matrix @ middle.clip(reach, whole - reach)

    def _crop(self, room: NDArray[np.int64], rng: Random) -> _Sample:
        aim, matrix, shift = self._frame(room, rng)
        source, zoom = self._surveys[aim.number], math.sqrt(abs(np.linalg.det(matrix)))
        pixels = self._pixels[aim.number] if aim.number in self._pixels else self._read(source.item)
        image, objects = _warped(pixels, matrix, shift, room), _moved(source.objects, matrix, shift)
        if self._cutouts and source.offshore_px is not None and rng.random() < _PASTED_SHARE:
            assert source.water_colour is not None
            offshore_px = _warped(source.offshore_px, matrix, shift, room, outside=0)[..., 0] * np.float32(zoom)
            objects = np.vstack([objects, *paste_ships(image, offshore_px, source.water_colour, self._cutouts, rng)])
        if self._ships and self._recipe.sensor == "sar":
            add_side_lobes(image, objects[:, CENTRE], objects[:, LENGTH], rng)
        if not self._overhead or rng.random() < _RESTYLED_SHARE:
            image = change_look(image, self._recipe.sensor, rng, enlarged=zoom > 1.2)
        if rng.random() < _LETTERBOX_SHARE:
            room = np.array([room[0], int(room[1] * rng.uniform(0.7, 0.95))])
            image[room[1] :] = PAD_GREY
        unlabelled_below = source.item.min_length_px * zoom
        origins = _origins(aim.number, source, matrix, shift, image.shape)
        return _Sample(
            image, (_ships_within if self._ships else _boxes_within)(objects, room), origins, unlabelled_below
        )


def _warped(pixels: Image, matrix: Rows, shift: Rows, room: NDArray[np.int64], outside: int = PAD_GREY) -> Image:
    """Shrinking goes through a larger picture and averages it, as a coarser sensor would."""
    oversampling = max(1, round(0.9 / math.sqrt(abs(np.linalg.det(matrix)))))
    matrix, shift = matrix * oversampling, shift * oversampling
    between_centres = np.column_stack([matrix, shift + matrix.sum(1) / 2 - 0.5])  # OpenCV counts from a pixel's middle
    out = cv2.warpAffine(pixels, between_centres, (room * oversampling).tolist(), borderValue=(outside,) * 4)
    if oversampling > 1:
        out = cv2.resize(out, room.tolist(), interpolation=cv2.INTER_AREA)
    return np.atleast_3d(out).astype(np.uint8, copy=False)


def _moved(objects: Rows, matrix: Rows, shift: Rows) -> Rows:
    moved = objects.copy()
    moved[:, CENTRE] = objects[:, CENTRE] @ matrix.T + shift
    moved[:, HULL] = hulls_of_corners(corners_of_hulls(objects[:, CENTRE], objects[:, HULL]) @ matrix.T)
    return moved


def _boxes(objects: Rows) -> Rows:
    half = np.maximum(box_sizes(objects[:, HULL]), _MIN_SIDE_PX) / 2
    return np.hstack([objects[:, CENTRE] - half, objects[:, CENTRE] + half])


def _ships_within(ships: Rows, room: NDArray[np.int64]) -> Rows:
    """A ship that the crop's edge cuts is shortened to the part of its keel that shows."""
    angle = np.radians(ships[:, ANGLE])
    keel = np.column_stack([np.cos(angle), np.sin(angle)]) * ships[:, [LENGTH]] + 1e-9
    crossings = np.stack([-ships[:, CENTRE] / keel, (room - ships[:, CENTRE]) / keel])  # in lengths from the middle
    stern, bow = crossings.min(0).max(1).clip(min=-0.5), crossings.max(0).min(1).clip(max=0.5)
    cut = ships.copy()
    cut[:, CENTRE] += keel * ((stern + bow) / 2)[:, None]
    cut[:, LENGTH] *= bow - stern
    return cut[(bow - stern >= _MIN_VISIBLE) & (cut[:, LENGTH] >= _SHORTEST_SHIP_PX)].reshape(-1, OBJECT_COLUMNS)


def _boxes_within(objects: Rows, room: NDArray[np.int64]) -> Rows:
    whole = _boxes(objects)
    boxes, cut = whole.clip(0, np.tile(room, 2)), objects.copy()
    cut[:, CENTRE], cut[:, HULL] = centres(boxes), level_hulls(boxes)
    return cut[(sizes(boxes).min(1) >= _MIN_SIDE_PX) & (sizes(boxes).prod(1) >= _MIN_VISIBLE * sizes(whole).prod(1))]


def _origins(number: int, source: Survey, matrix: Rows, shift: Rows, shape: tuple[int, ...]) -> NDArray[np.float32]:
    rows, columns = np.indices((shape[0] // CELL_PX, shape[1] // CELL_PX))
    places = ((np.dstack([columns, rows]) + 0.5) * CELL_PX - shift) @ np.linalg.inv(matrix).T
    on_image = ((places >= 0) & (places < source.shape[::-1])).all(2)
    return np.dstack([np.where(on_image, number, -1), places]).astype(np.float32)
