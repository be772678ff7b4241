"""Where one source could see, and so what its status is."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.model_info import ModelInfo
from edgefuse.core.results import Status
from edgefuse.imaging.blindness import BlindMap
from edgefuse.imaging.rasters import Window
from edgefuse.tiling.tiles import Coverage
from edgefuse.tiling.views import View, Views

_CELL_PX = 16  # of the blind map, as of the scene's own blind cells
_NEARLY_ALL = 0.95  # what is left of such an image is the fringe of its cloud or fill, and not open water


class Verdict(NamedTuple):
    status: Status
    reason: str | None
    judged: bool  # whether its silence is evidence


class Visibility:
    """Hears of each tile as it is read, and of those examined at the end."""

    def __init__(self, views: Views, model: ModelInfo) -> None:
        self._views, self._inputs = views, model.inputs
        self._blind = BlindMap(views.shape, _CELL_PX)
        self._read: set[Window] = set()
        self._examined: Coverage | None = None  # None: all of it

    def note_read(self, window: Window, view: View) -> None:
        self._read.add(window)
        if view.missing is not None:
            self._blind.mark(window, view.missing)
        for part, cells in view.blind:
            self._blind.mark(part, cells)

    def note_examined(self, windows: Collection[Window]) -> None:
        if len(windows) < len(self._views.windows):
            self._examined = Coverage(self._views.windows, windows)

    @property
    def coverage(self) -> float:
        return 1.0 if self._examined is None else self._examined.share

    @property
    def blind(self) -> float:
        if self._views.scene.fault is not None:
            return 1.0
        return min(self._blind.blind_share, self.coverage)

    @property
    def hides_any(self) -> bool:
        return self._examined is not None or self._blind.blind_share > 0

    def hides(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For (N, 2) x, y pixels, whether they are blind, unexamined or beyond the image."""
        hidden = self._blind.hides(points)
        return hidden if self._examined is None else hidden | ~self._examined.holds(points)

    def camera_faults(self) -> list[str]:
        """What is wrong with each camera that is missing or sees nothing."""
        faults = []
        for name, scene in zip(self._inputs, self._views.scenes, strict=True):
            if scene is None:
                faults.append(f"the input '{name}' is missing")
            elif scene.fault is not None:
                faults.append(scene.fault if len(self._inputs) == 1 else f"{name}: {scene.fault}")
        return faults

    def verdict(self, found_any: bool) -> Verdict:
        views, reasons = self._views, self.camera_faults()
        if views.scene.fault is not None:
            return Verdict("failed", "; ".join(reasons), False)
        judged = views.scene.judges_blindness and not reasons and not views.scale.too_coarse
        if self._is_nearly_all_blind():
            reasons.append("nearly all of the image is cloud, night or no data")
            # A twentieth of a large scene is still a stretch of sea, and the ships in it are kept.
            if not found_any or len(views.windows) == 1:
                return Verdict("failed", "; ".join(reasons), False)
            judged = False
        if self._examined is not None:
            reasons.append(f"the time budget ran out with {int(100 * self.coverage)}% of the image examined")
        return Verdict("degraded" if reasons else "ok", "; ".join(reasons) or None, judged)

    def _is_nearly_all_blind(self) -> bool:
        """Of the part that is wanted: tiles that a mask rules out are never read."""
        if self._examined is not None or not self._blind.blind_share:
            return False
        if len(self._read) == len(self._views.windows):
            return self._blind.blind_share >= _NEARLY_ALL
        wanted = BlindMap(self._views.shape, _CELL_PX)  # the blind map as it would be if all that was read were blind
        for window in self._read:
            wanted.mark(window, np.ones((1, 1), np.bool_))
        return self._blind.blind_share >= _NEARLY_ALL * wanted.blind_share
