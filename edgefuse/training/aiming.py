"""Where each crop is taken. Most of a satellite image is empty sea, which teaches nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import Rows
from edgefuse.training.looks import Random
from edgefuse.training.mining import Spot
from edgefuse.training.survey import CENTRE, CLASS, CLUTTER_CELL_PX, LENGTH, Survey

# The shares of crops that are not of an object.
_CLUTTER_SHARE, _HARD_SPOT_SHARE = 0.12, 0.28
# Where every image holds a ship, a network learns that the boldest speck in view is one, and then finds one in each
# empty tile of a scene. So some optical crops are of a speck that is no ship.
_SPECK_SHARE = 0.05
_FEWEST_HARD_SPOTS = 50  # fewer would be learned by heart


class Aim(NamedTuple):
    number: int  # of the image
    point: Rows  # x, y
    length: float = 0.0  # of the object there


class _Odds:
    """Draws an index in proportion to its weight."""

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self._ends = weights.cumsum()

    def draw(self, rng: Random) -> int:
        return int(np.searchsorted(self._ends, rng.random() * self._ends[-1], side="right"))


class Aiming:
    """`sets` holds each image's data set, and `weights` each set's share of the crops."""

    def __init__(self, surveys: Sequence[Survey], sets: Sequence[int], weights: Sequence[float], specks: bool) -> None:
        self._surveys, self._speck_share = surveys, _SPECK_SHARE * specks
        self.hard_spots: list[Spot] = []
        classes = [survey.objects[:, CLASS].astype(int) for survey in surveys]
        counts = np.bincount(np.concatenate(classes), minlength=1)
        self._rarity = np.sqrt(counts.max() / counts.clip(1))  # rare classes are aimed at more often

        def by_set(odds: NDArray[np.float64]) -> _Odds:
            totals = np.bincount(sets, odds).clip(1e-9)
            return _Odds(odds * np.take(weights, sets) / totals[sets])

        clutter = np.array([survey.clutter.mean() for survey in surveys])
        objects = np.array([self._rarity[kinds].sum() ** 0.75 for kinds in classes])  # a crop holds several of a crowd
        self._object_odds = by_set(objects * (1 + np.minimum(clutter / clutter.mean(), 3) / 2))  # ports before open sea
        self._clutter_odds = by_set(np.array([survey.clutter.sum() for survey in surveys]))
        self._speck_odds = by_set(np.array([survey.specks.max() for survey in surveys]) ** 0.5)

    def aim(self, rng: Random) -> Aim:
        draw = rng.random()
        if draw < self._speck_share:
            number = self._speck_odds.draw(rng)
            return Aim(number, _point_in(self._surveys[number].specks, rng))
        if draw < self._speck_share + _HARD_SPOT_SHARE and len(self.hard_spots) >= _FEWEST_HARD_SPOTS:
            number, x, y = self.hard_spots[rng.integers(len(self.hard_spots))]
            return Aim(number, np.array([x, y], np.float64))
        if draw < self._speck_share + _HARD_SPOT_SHARE + _CLUTTER_SHARE:
            number = self._clutter_odds.draw(rng)
            return Aim(number, _point_in(self._surveys[number].clutter, rng))
        return self.at_an_object(rng)

    def at_an_object(self, rng: Random) -> Aim:
        number = self._object_odds.draw(rng)
        objects = self._surveys[number].objects
        chosen = objects[_Odds(self._rarity[objects[:, CLASS].astype(int)]).draw(rng)]
        return Aim(number, chosen[CENTRE], chosen[LENGTH])


def _point_in(cells: NDArray[np.float64], rng: Random) -> Rows:
    row, column = divmod(_Odds(cells.ravel()).draw(rng), cells.shape[1])
    return (np.array([column, row]) + 0.5) * CLUTTER_CELL_PX
