"""Open ocean made of real seas, one sea a scene. No pixel is filtered, levelled or resampled.

No public val set has whole ocean scenes, so each scene is grown from one val chip taken at sea. The chip, with its
ships, fills one corner. The rest is the chip's own empty water, mirrored over and over, so the waves, wakes, haze,
cloud and speckle are the sensor's, and there is no seam. The ships lie in one tile of ten.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bench.common import ROOT
from edgefuse.core.columns import X1, X2, Y1, Y2, Rows, centres
from edgefuse.datasets.dataset import Dataset, LabelledImage
from edgefuse.imaging.scene import Pixels

SHAPE = (1184, 2816)  # two rows of five 640 px tiles that overlap by 96
PIXEL_M = 3.0  # nominal, for areas: the chips are of about 1 to 15 m, and do not say which
_BORDER_PX = 8  # the outermost pixels of some chips are a stray line
_CLEAR_PX = 16  # of a ship's box, so that no part of a hull is mirrored
_LEAST_WATER_PX = 96  # a narrower band, mirrored, would be a pattern and not a sea
# Chips that show land, by the start of their names. They are model-labelled, from thumbnails.
_ASHORE = {
    "airbus": ("001883b1b", "00189cc36", "050ef80a1", "33676ae67"),
    "masati": ("x", "y"),
    "hrsid": ("P0001_0_", "P0001_600", "P0021_0_", "P0021_600", "P0091", "P0111", "P0121_3200", "P0131"),
    "ssdd": ("000021", "000221", "000241", "000641", "000741", "000761", "001041", "001081", "001101"),
}
# Each sensor's sets, and the step between the chips taken. Neighbouring chips of a set are often of one sea.
_SETS = {"optical": {"airbus": 1, "masati": 4}, "sar": {"hrsid": 1, "ssdd": 4}}


class Ocean(NamedTuple):
    name: str
    pixels: Pixels
    truth: Rows


def ocean_scenes(sensor: str = "optical", most_a_set: int = 12) -> Iterator[Ocean]:
    """Scenes of SHAPE from each of the sensor's val sets, evenly spread over those of its chips that can be grown."""
    for name, step in _SETS[sensor].items():
        items = Dataset(ROOT / "engines" / "data" / f"{name}.yaml").split("val")[::step]
        at_sea = [item for item in items if not item.path.name.startswith(_ASHORE[name])]
        chips = [chip for chip in (_chip(item, sensor) for item in at_sea) if _can_grow(chip)]
        for number in np.linspace(0, len(chips) - 1, min(most_a_set, len(chips))).round().astype(int):
            yield _grown(chips[number])


def _chip(item: LabelledImage, sensor: str) -> Ocean:
    """Without its border, and flipped so that its widest bands of empty water lie right and below."""
    pixels = item.pixels(sensor, False)
    truth = item.truth(pixels.shape[:2])
    pixels = pixels[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    height, width = pixels.shape[:2]
    truth[:, [X1, Y1, X2, Y2]] -= _BORDER_PX
    truth = truth[((centres(truth) > 0) & (centres(truth) < (width, height))).all(1)]
    if len(truth) and truth[:, X1].min() > width - truth[:, X2].max():
        pixels = pixels[:, ::-1]
        truth[:, [X1, X2]] = width - truth[:, [X2, X1]]
    if len(truth) and truth[:, Y1].min() > height - truth[:, Y2].max():
        pixels = pixels[::-1]
        truth[:, [Y1, Y2]] = height - truth[:, [Y2, Y1]]
    return Ocean(item.path.stem, pixels, truth)


def _water_from(chip: Ocean) -> tuple[int, int]:
    """The first row and the first column that are clear of every ship."""
    if not len(chip.truth):
        return 0, 0
    return int(chip.truth[:, Y2].max()) + _CLEAR_PX, int(chip.truth[:, X2].max()) + _CLEAR_PX


def _can_grow(chip: Ocean) -> bool:
    return min(np.subtract(chip.pixels.shape[:2], _water_from(chip))) >= _LEAST_WATER_PX


def _grown(chip: Ocean) -> Ocean:
    top, left = _water_from(chip)
    height, width = chip.pixels.shape[:2]
    beside = np.pad(chip.pixels[:, left:], ((0, 0), (0, SHAPE[1] - width), (0, 0)), "symmetric")
    wide = np.hstack([chip.pixels[:, :left], beside])
    below = np.pad(wide[top:], ((0, SHAPE[0] - height), (0, 0), (0, 0)), "symmetric")
    return chip._replace(pixels=np.vstack([wide[:top], below]))
