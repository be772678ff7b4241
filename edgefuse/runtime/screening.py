"""Which tiles of a scene the detector need not see: blank ones, and those in which the scout sees no ship."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from edgefuse.core.columns import Rows
from edgefuse.core.model_info import ModelInfo
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Pixels
from edgefuse.runtime.scout import Look, Scout
from edgefuse.tiling.letterbox import to_image
from edgefuse.tiling.tiles import Cores, corners_of, touching
from edgefuse.tiling.views import View, Views

SCOUT_CONF = 0.01  # a twenty-fifth of the score at which the lean network would itself report a ship
_BLANK_GREYS = 4  # from a blank tile's darkest pixel to its brightest, in any band: no more than rounding and JPEG give
_PROBE_STEP_PX = 37  # a few hundred pixels show that most tiles are not blank


class Tile(NamedTuple):
    window: Window
    view: View | None = None  # None: it has yet to be read


class Screening:
    """The screen of one scene. A tile that is offered comes back from `next_passed`, in time, or is dismissed.

    This one passes every tile.
    """

    def __init__(self) -> None:
        self._passed: deque[Tile] = deque()

    def offer(self, window: Window, view: View) -> None:
        self._passed.append(Tile(window, view))

    def next_passed(self) -> Tile | None:
        """A tile that must be run, if it knows of one by now. The same tile may come again."""
        return self._passed.popleft() if self._passed else None

    def wait(self) -> bool:
        """Decide the oldest tile that is undecided. False if there was none."""
        return False

    def note_found(self, window: Window, rows: Rows) -> None:
        """Hear what a tile held."""

    @property
    def recalls(self) -> bool:
        """Whether what the detector finds can make it pass more tiles."""
        return False


class BlankScreening(Screening):
    """Dismisses a tile of one colour."""

    def offer(self, window: Window, view: View) -> None:
        if not _is_blank(view):
            super().offer(window, view)


class ScoutScreening(Screening):
    """Also dismisses a tile in whose core the scout sees nothing. Nearer its edges, a neighbour has the better view."""

    def __init__(self, views: Views, model: ModelInfo, scout: Scout, conf: float) -> None:
        super().__init__()
        self._views, self._scout, self._conf = views, scout, min(conf, SCOUT_CONF)
        self._cores = Cores(views.windows, views.shape)
        self._canvas: Pixels = np.empty((*model.size, model.channels[0]), np.uint8)
        self._looks: deque[tuple[Tile, Look]] = deque()

    def offer(self, window: Window, view: View) -> None:
        if not _is_blank(view):
            self._views.fill(view, [self._canvas])
            self._looks.append((Tile(window, view), self._scout.start(self._canvas)))

    def next_passed(self) -> Tile | None:
        while self._looks:
            tile, look = self._looks[0]
            if not look.has_ended:
                break
            sightings = to_image(look.sightings(self._conf), self._views.at, tile.window)
            if touching(sightings, corners_of([self._cores.of[tile.window]])).any():
                self._passed.append(tile)
            self._looks.popleft()
        return super().next_passed()

    def wait(self) -> bool:
        if not self._looks:
            return False
        _, oldest = self._looks[0]
        self._scout.wait(oldest)
        return True

    def note_found(self, window: Window, rows: Rows) -> None:
        """A ship that runs over a tile's edge is followed into the next, whatever the scout made of its other end."""
        if len(rows) and self.recalls:
            self._passed.extend(map(Tile, sorted(self._cores.showing_more_of(rows, window))))

    @property
    def recalls(self) -> bool:
        return len(self._views.windows) > 1


def screening_for(views: Views, model: ModelInfo, scout: Scout | None, conf: float) -> Screening:
    """The screen of a source that has one. `conf` is the lowest score that the source listens to."""
    if scout is None:
        return BlankScreening()
    if views.scale.pixel_m is not None:
        across_m, _ = views.scale.pixel_m
        if not scout.knows(across_m * views.windows[0].width / views.at.width):
            return BlankScreening()
    return ScoutScreening(views, model, scout, conf)


def _is_blank(view: View) -> bool:
    (image,) = view.images
    assert image is not None  # only one of two cameras can be lost
    probes = image[::_PROBE_STEP_PX, ::_PROBE_STEP_PX]
    bands = [pixels[..., band] for pixels in (probes, image) for band in range(image.shape[2])]
    return all(np.ptp(band) <= _BLANK_GREYS for band in bands)
