"""From a network's outputs for each tile to the objects of the whole image: decoded, joined, sifted and measured."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.core.classes import are_ships
from edgefuse.core.columns import ANGLE, BOX, COLUMNS, HULL, LENGTH, SCORE, Rows, centres, sizes
from edgefuse.core.errors import BackendError
from edgefuse.core.model_info import LIGHTING, ModelInfo, Sensor
from edgefuse.core.results import Lighting
from edgefuse.geo.masks import Region
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Missing
from edgefuse.runtime.chips import cut_chips
from edgefuse.runtime.hulls import measure_hulls
from edgefuse.tiling.joining import join_tiles
from edgefuse.tiling.letterbox import Placement, to_image
from edgefuse.tiling.nms import Candidates, Outputs, suppress
from edgefuse.tiling.scale import LONGEST_SHIP_M
from edgefuse.tiling.turned_nms import keep_turned
from edgefuse.tiling.views import Views

_LOOSEST_BOX = 2.0  # times its ship's length: labels, and so models, are sometimes this loose, and side lobes too
_CHIP_SHARE = 0.4  # of the threshold: fainter candidates become ships only beside a better look, which has a chip
_TIMED_ROWS, _TIMED_FROM = 8, 32  # so many are measured to learn what one costs, once a scene has enough to matter


class Choices(NamedTuple):
    """What a source's settings say of its boxes."""

    conf: float
    iou: float
    max_detections: int
    chips: bool


class Found(NamedTuple):
    rows: Rows  # best first, with hulls where there are any
    chips: list[bytes | None] | None
    cut_off_at: float  # the best score that a cap may have dropped


class Findings:
    """What the tiles of one image have shown so far."""

    def __init__(self, views: Views, model: ModelInfo, regions: Sequence[Region], choices: Choices) -> None:
        self._views, self._regions, self._choices = views, regions, choices
        self._model, self._ships = model, are_ships(model.names)
        self.rows_of: dict[Window, Rows] = {}
        self._lighting: dict[Window, NDArray[np.float32]] = {}
        self._cut_off_at, self._count = 0.0, 0
        self._row_s: float | None = None

    def add(self, window: Window, missing: Missing, outputs: Outputs) -> Rows:
        candidates, conf = outputs["detections"], self._choices.conf
        if candidates[-1, SCORE] > conf:  # the network's list is full, and may have left some out
            self._cut_off_at = max(self._cut_off_at, float(candidates[-1, SCORE]))
        rows = to_image(self._suppressed(candidates, outputs.get("hulls")), self._views.at, window)
        if "hulls" in outputs and not np.isfinite(rows).all():
            raise BackendError("the network gave NaN or infinite hulls: its weights are corrupt, or overflowed")
        if missing is not None and len(rows):
            rows = rows[_has_data(rows, window, missing)]
        if "lighting" in outputs:
            self._lighting[window] = outputs["lighting"]
        self.rows_of[window] = rows
        self._count += len(rows)
        return rows

    def _suppressed(self, candidates: Candidates, hulls: Candidates | None) -> Rows:
        conf, iou = self._choices.conf, self._choices.iou
        if hulls is None or not self._model.turned_nms:
            return suppress(candidates, conf, iou, hulls)
        kept = keep_turned(candidates, hulls, float(conf), float(iou))  # as the tool that trained it would
        return np.hstack([candidates[kept], hulls[kept]], dtype=np.float64)

    def lighting(self) -> Lighting | None:
        if not self._lighting:
            return None
        *chances, rgb_weight, infrared_weight = np.ravel(np.mean(list(self._lighting.values()), 0, np.float64)).tolist()
        return Lighting(LIGHTING[int(np.argmax(chances))], rgb_weight, infrared_weight)

    def finish(self, conf: float) -> Found:
        """`conf` is the threshold of the result that these candidates will go into."""
        views, cut_off_at = self._views, self._cut_off_at
        seen = sorted(self.rows_of.items(), key=lambda tile: (tile[0].top, tile[0].left))
        rows = join_tiles(seen, views.shape, views.edge_px).rows
        for region in self._regions:
            rows = rows[region.keeps(views.image, centres(rows))]
        pixel_m = views.scale.pixel_m if self._ships else None
        if pixel_m is not None:
            rows = rows[(sizes(rows) * pixel_m).max(1) <= _LOOSEST_BOX * LONGEST_SHIP_M]
        most = self._choices.max_detections
        if len(rows) > most:
            rows, cut_off_at = rows[:most], max(cut_off_at, float(rows[most, SCORE]))
        rows = self._with_hulls(rows)
        if pixel_m is not None:
            rows = rows[could_be_ships(rows, pixel_m)]
        return Found(rows, self._chips(rows, _CHIP_SHARE * conf), cut_off_at)

    def finishing_s(self) -> float:
        """About how long `finish` will take for the rows so far."""
        if self._row_s is None and self._count >= _TIMED_FROM:
            sample = np.concatenate(list(self.rows_of.values()))[:_TIMED_ROWS]
            began = monotonic()
            self._chips(self._with_hulls(sample), 0.0)
            self._row_s = (monotonic() - began) / len(sample)
        return self._count * (self._row_s or 0.0)

    def _with_hulls(self, rows: Rows) -> Rows:
        if not measures_hulls(self._model, self._views.sensor, gives_hulls=rows.shape[1] > COLUMNS):
            return rows
        rows = np.ascontiguousarray(rows[:, :COLUMNS])
        scene = self._views.scene
        hulls = measure_hulls(scene, self._on_scene(rows), self._views.sensor)
        if scene.shape == self._views.shape:
            return np.hstack([rows, hulls])
        measured = np.hstack([self._on_scene(rows), hulls])
        return to_image(measured, Placement(0, 0, *scene.shape[::-1]), Window(0, 0, *self._views.shape[::-1]))

    def _chips(self, rows: Rows, least_score: float) -> list[bytes | None] | None:
        if not self._choices.chips:
            return None
        wanted = int(np.count_nonzero(rows[:, SCORE] > least_score))
        return [*cut_chips(self._views.scene, self._on_scene(rows[:wanted])), *[None] * (len(rows) - wanted)]

    def _on_scene(self, rows: Rows) -> Rows:
        """Rows in the pixels of the camera that works, which is of another size only if the first camera is dead."""
        shape, own = self._views.shape, self._views.scene.shape
        return rows if own == shape else to_image(rows, Placement(0, 0, *shape[::-1]), Window(0, 0, *own[::-1]))


def measures_hulls(model: ModelInfo, sensor: Sensor | None, gives_hulls: bool) -> bool:
    """Whether a model's ships are measured in the image.

    They are if it gives no hulls. In radar they are anyway, unless the model says not: labels there outline the echo,
    which is some pixels larger than the ship.
    """
    outlines_echoes = sensor == "sar" and not model.final_hulls
    return are_ships(model.names) and (outlines_echoes or not gives_hulls)


def warm_up() -> None:
    window = Window(0, 0, 1, 1)
    rows = to_image(suppress(np.array([[0, 0, 1, 1, 1, 0]], np.float32), 0.5, 0.5), Placement(*window), window)
    join_tiles([(window, rows), (window, rows)], (1, 1))


def could_be_ships(rows: Rows, pixel_m: tuple[float, float]) -> NDArray[np.bool_]:
    """Whether each row's hull is no longer on the ground than a ship can be."""
    hulls = rows[:, HULL]
    angles = np.radians(hulls[:, ANGLE])
    return hulls[:, LENGTH] * np.hypot(np.cos(angles) * pixel_m[0], np.sin(angles) * pixel_m[1]) <= LONGEST_SHIP_M


def _has_data(rows: Rows, window: Window, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether most of each box has data. `missing` covers the window, at any resolution."""
    height, width = missing.shape
    boxes = (rows[:, BOX] - (window.left, window.top) * 2) * ((width / window.width, height / window.height) * 2)
    x1, y1, x2, y2 = np.minimum(boxes.astype(int), (width - 1, height - 1) * 2).T
    x2, y2 = x2 + 1, y2 + 1
    sums = cv2.integral(missing.astype(np.uint8))
    gaps = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
    return np.asarray(2 * gaps < (x2 - x1) * (y2 - y1))
