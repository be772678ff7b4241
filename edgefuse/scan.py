"""One image on its way through one detector: each window screened and run, then the boxes joined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from edgefuse.detections import Detections
from edgefuse.imaging.letterbox import Placement, to_image
from edgefuse.imaging.rasters import Raster, Window
from edgefuse.imaging.regions import Region
from edgefuse.imaging.scene import Missing
from edgefuse.imaging.screen import SIGHT_CELL_PX, Screen
from edgefuse.imaging.sight import Sight
from edgefuse.imaging.tiles import Rows, join_tiles
from edgefuse.imaging.views import Views, fill
from edgefuse.model_info import LIGHTING, ModelInfo
from edgefuse.nms import suppress
from edgefuse.results import Lighting, SourceResult
from edgefuse.runner import Job, Outputs, Runner
from edgefuse.settings import SourceSettings


def centres(boxes: Rows) -> Rows:
    return (boxes[:, :2] + boxes[:, 2:4]) / 2


class Scan(Job):
    """Run `steps` to its end, then call `result`. Several scans can take turns, and so overlap."""

    def __init__(
        self,
        rasters: Sequence[Raster],
        model: ModelInfo,
        settings: SourceSettings,
        runner: Runner,
        screen: Screen,
        regions: Sequence[Region],
    ) -> None:
        began = perf_counter()
        self.image, self.views = rasters[0], Views(rasters, model, settings)
        self._model, self._settings, self._runner, self._screen, self._regions = (
            model,
            settings,
            runner,
            screen,
            regions,
        )
        self._screening = model.screen if settings.screen is None else settings.screen
        window = self.views.windows[0]
        self.sight = Sight(
            self.image.shape, SIGHT_CELL_PX * max(window.height / model.size[0], window.width / model.size[1])
        )
        self._seen: list[tuple[Window, Rows]] = []
        self._lighting: list[Rows] = []
        self._cut_off_at = 0.0  # the best score that a cap may have dropped
        self.before_s = perf_counter() - began

    def steps(self) -> Iterator[None]:
        """Start one window at a time. A failure ends the scan, and `result` raises it."""
        for window in self.views.windows:
            if self.error is None:
                began, booked = perf_counter(), self.engine_s + self.after_s
                try:
                    self._start(window)
                except Exception as error:  # one source's fault must not take down the others
                    self.error = error
                self.before_s += perf_counter() - began - (self.engine_s + self.after_s - booked)
            yield

    def _start(self, window: Window) -> None:
        if any(region.rules_out(self.image, window) for region in self._regions):
            return
        images, missing = self.views.read(window)
        if missing is not None:
            self.sight.mark(window, missing)
            if missing.all():
                return
        with self._runner.lock:
            buffers = self._runner.free_inputs()
            left, top, width, height = at = fill(buffers, images, window)
            optical = self.views.sensor == "optical"
            if (optical or self._screening) and self._screen.look(buffers[0][top : top + height, left : left + width]):
                if optical and (blind := self._screen.blind_cells()).any():
                    self.sight.mark(window, blind)
                if self._screening and not self._screen.stands_out():
                    return
            self._runner.start(self, partial(self._receive, window, at, missing))

    def _receive(self, window: Window, at: Placement, missing: Missing, outputs: Outputs) -> None:
        candidates, conf = outputs["detections"], self._settings.conf or 0.0
        if candidates[-1, 4] > conf:
            self._cut_off_at = max(self._cut_off_at, float(candidates[-1, 4]))
        rows = to_image(suppress(candidates, conf, self._settings.iou), at, window)
        if missing is not None:
            boxes = (rows[:, :4] - [window.left, window.top] * 2).astype(int).tolist()
            rows = rows[[missing[y1 : y2 + 1, x1 : x2 + 1].mean() < 0.5 for x1, y1, x2, y2 in boxes]]
        self._seen.append((window, rows))
        if "lighting" in outputs:
            self._lighting.append(outputs["lighting"].astype(np.float64))

    def result(self, conf: float) -> SourceResult:
        """Wait for the last runs. The result's `detections` are the candidates scored above `conf`."""
        with self._runner.lock:
            self._runner.finish(self)
        if self.error is not None:
            raise self.error
        began = perf_counter()
        rows = join_tiles(self._seen, self.image.shape)
        for region in self._regions:
            rows = rows[region.keeps(self.image, centres(rows))]
        if len(rows) > (most := self._settings.max_detections):
            rows, self._cut_off_at = rows[:most], max(self._cut_off_at, rows[most, 4])
        names, capped = self._model.names, bool(self._cut_off_at > conf)
        result = SourceResult(
            detections=Detections.from_rows(rows[rows[:, 4] > conf], names, capped),
            candidates=Detections.from_rows(rows, names, capped),
            blind=self.sight.blind_share,
            tiles=len(self.views.windows),
            skipped=len(self.views.windows) - len(self._seen),
            notes=tuple(scene.stretch.note for scene in self.views.scenes if scene.stretch and scene.stretch.note),
        )
        if self._lighting:
            *chances, rgb_weight, infrared_weight = np.mean(self._lighting, axis=0).tolist()
            result.lighting = Lighting(LIGHTING[int(np.argmax(chances))], rgb_weight, infrared_weight)
        self.after_s += perf_counter() - began
        return result
