"""Ships cut from one image and laid in the water of another: at a quay, in a raft, or all over an anchorage.

Labelled ports are few, and moored or crowded ships are the ones that a network misses.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import Rows
from edgefuse.training.looks import Image, Random, log_uniform
from edgefuse.training.survey import ANGLE, BEAM, CENTRE, CLASS, DRAWN, HULL, LENGTH, SHAPE_TRUST, Survey

_SHORTEST_PX, _LONGEST_PX = 11.0, 75.0  # of pasted ships
_LEAST_SLENDERNESS = 2.8  # a fatter outline holds a wake, side lobes or several ships
_LEAST_CONTRAST = 25  # grey levels; a fainter ship would vanish in another sea
_MARGIN = 1.25  # of the hull, over which a cut-out fades
_FADE = 0.3  # of the hull's half-length or half-beam
_MOORED_SHARE, _RAFT_SHARE, _CROWD_SHARE = 0.5, 0.3, 0.2
_CROWD_SHIPS = 16
_TRIES = 4  # places for each ship


class Cutout(NamedTuple):
    """A ship lying level. `contrast` is its difference from its own water."""

    contrast: NDArray[np.float32]
    opacity: NDArray[np.float32]  # apart, since OpenCV takes four channels at most
    kind: float
    length: float
    beam: float


def cut_out(image: Image, source: Survey) -> list[Cutout]:
    """The ships that are outlined, whole and large enough to paste."""
    if source.water_colour is None:
        return []
    cutouts = []
    for ship in source.objects[source.objects[:, SHAPE_TRUST] == DRAWN]:
        length, beam, angle = ship[HULL]
        room = np.minimum(ship[CENTRE], source.shape[::-1] - ship[CENTRE]).min()
        if length < max(_SHORTEST_PX, _LEAST_SLENDERNESS * beam) or room < length / 2:
            continue
        size = np.ceil(np.array([length, beam]) * _MARGIN + 2).astype(int)
        to_level = cv2.getRotationMatrix2D(tuple(ship[CENTRE] - 0.5), angle, 1)
        to_level[:, 2] += size / 2 - ship[CENTRE]
        pixels = np.atleast_3d(cv2.warpAffine(image, to_level, size, borderMode=cv2.BORDER_REPLICATE))
        along, across = (np.abs(np.arange(side) + 0.5 - side / 2) for side in size)
        reach = ((2 * along / length) ** 4 + (2 * across[:, None] / beam) ** 4) ** 0.25  # 1 on the hull's edge
        opacity = ((1 - reach) / _FADE + 0.6).clip(0, 1)
        contrast = (pixels - source.water_colour).astype(np.float32)
        if np.abs(contrast[reach < 1]).mean() >= _LEAST_CONTRAST:
            cutouts.append(Cutout(contrast, opacity.astype(np.float32), ship[CLASS], length, beam))
    return cutouts


def paste_ships(
    image: Image, offshore_px: NDArray[np.float32], water: NDArray[np.float32], cutouts: Sequence[Cutout], rng: Random
) -> list[Rows]:
    """Add ships to an image, and return their rows. `offshore_px` is its distance from shore, and is used up."""
    crowd = rng.random() < _CROWD_SHARE
    heading = rng.uniform(0, 360)  # ships at anchor swing to one wind
    ships: list[Rows] = []
    for _ in range(_CROWD_SHIPS if crowd else rng.integers(1, 4)):
        cutout = cutouts[int(rng.integers(len(cutouts)))]
        longest = min(1.5 * cutout.length, _LONGEST_PX / 2.5 if crowd else _LONGEST_PX)
        length = log_uniform(rng, max(_SHORTEST_PX, longest / 2.2), longest)
        beam = cutout.beam * length / cutout.length
        moored = not crowd and rng.random() < _MOORED_SHARE
        berth = _berth(offshore_px, length, beam, None if moored else heading + rng.normal(0, 15), rng)
        if berth is None:
            continue
        centre, angle, seaward = berth
        for _ in range(rng.integers(2, 4) if moored and rng.random() < _RAFT_SHARE else 1):
            if not _is_afloat(offshore_px, centre, angle, length, beam):
                break
            ships.append(np.array([cutout.kind, *centre, length, beam, angle % 180, DRAWN]))
            _draw(image, water, cutout, ships[-1], angle)
            centre = centre + seaward * (beam + 1) + _direction(angle) * length * rng.uniform(-0.15, 0.15)
        for ship in ships[-3:]:
            reach = _direction(ship[ANGLE]) * ship[LENGTH] / 2
            bow, stern = ((ship[CENTRE] + side * reach).astype(int).tolist() for side in (1, -1))
            cv2.line(offshore_px, bow, stern, (0,), int(2 * ship[BEAM]) + 3)
    return ships


def _direction(angle: float) -> Rows:
    return np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])


def _berth(
    offshore_px: NDArray[np.float32], length: float, beam: float, heading: float | None, rng: Random
) -> tuple[Rows, float, Rows] | None:
    """A centre, an angle and the way out to sea: in open water at that `heading`, or with None, along the shore."""
    step = 2  # every other pixel is choice enough
    coarse = offshore_px[step:-step:step, step:-step:step]
    fitting = np.flatnonzero(np.abs(coarse - 0.4 * beam) < 0.8 if heading is None else coarse > beam)
    for place in rng.choice(fitting, _TRIES) if len(fitting) else ():
        y, x = (step * (index + 1) for index in divmod(int(place), coarse.shape[1]))
        around = offshore_px[y - step : y + step + 1, x - step : x + step + 1]
        slope = math.atan2(around[-1].sum() - around[0].sum(), around[:, -1].sum() - around[:, 0].sum())
        angle = math.degrees(slope) + rng.choice([-90, 90]) if heading is None else heading
        centre = np.array([x + 0.5, y + 0.5])
        if offshore_px[y, x] > 0 and _is_afloat(offshore_px, centre, angle, length, beam):
            return centre, angle, _direction(math.degrees(slope))
    return None


def _is_afloat(offshore_px: NDArray[np.float32], centre: Rows, angle: float, length: float, beam: float) -> bool:
    keel = (centre + np.linspace(-0.5, 0.5, 7)[:, None] * length * _direction(angle)).astype(int)
    if keel.min() < 0 or (keel >= offshore_px.shape[::-1]).any():
        return False
    return bool(offshore_px[keel[:, 1], keel[:, 0]].min() >= 0.15 * beam)


def _draw(image: Image, water: NDArray[np.float32], cutout: Cutout, ship: Rows, angle: float) -> None:
    scale = ship[LENGTH] / cutout.length
    size = (np.array(cutout.contrast.shape[1::-1]) * scale).round().clip(1).astype(int)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    low = (ship[CENTRE] - size[0] / 2).clip(0).astype(int)
    high = np.ceil(ship[CENTRE] + size[0] / 2).astype(int)
    part = image[low[1] : high[1], low[0] : high[0]]
    to_place = cv2.getRotationMatrix2D(tuple(size / 2 - 0.5), -angle, 1)
    to_place[:, 2] += ship[CENTRE] - low - size / 2

    def placed(planes: NDArray[np.float32]) -> NDArray[Any]:
        scaled = cv2.resize(planes, size, interpolation=method)
        return np.atleast_3d(cv2.warpAffine(scaled, to_place, part.shape[1::-1]))

    part[...] = (part + placed(cutout.opacity) * (placed(cutout.contrast) + water - part)).clip(0, 255)
