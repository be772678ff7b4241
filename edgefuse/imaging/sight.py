"""Where in its image a sensor could see."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.rasters import Window


class Sight:
    """A coarse map of a scene's blind parts: cloud, night and no data. Beyond the scene, all is hidden."""

    def __init__(self, shape: tuple[int, int], cell_px: float) -> None:
        self._size = np.array(shape[::-1])
        self._blind = np.zeros([max(1, round(side / cell_px)) for side in shape], np.uint8)
        self._scale = self._blind.shape[::-1] / self._size

    def mark(self, window: Window, blind: NDArray[np.bool_]) -> None:
        """Record as blind the true parts of a map, at any resolution, of a window."""
        across, down = self._scale
        part = self._blind[
            int(window.top * down) : math.ceil((window.top + window.height) * down),
            int(window.left * across) : math.ceil((window.left + window.width) * across),
        ]
        shares = cv2.resize(blind.view(np.uint8) * np.uint8(255), part.shape[::-1], interpolation=cv2.INTER_AREA)
        part |= shares > 127

    @property
    def blind_share(self) -> float:
        return float(np.count_nonzero(self._blind) / self._blind.size)

    def hides(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For (N, 2) x, y pixels, whether the sensor had no view of them."""
        inside = np.asarray(((points >= 0) & (points < self._size)).all(1))
        column, row = (points[inside] * self._scale).astype(np.intp).T
        hidden = ~inside
        hidden[inside] = self._blind[row, column]
        return hidden
