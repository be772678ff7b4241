"""One image on its way through one detector. It moves tiles between the parts that each do one job.

`Schedule` orders the tiles, `Views` reads them, `Screening` passes or dismisses them, `Runner` runs them, `Findings`
turns the outputs into objects, and `Visibility` judges what could be seen.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import COLUMNS, HULL, SCORE, Rows
from edgefuse.core.detections import Detections
from edgefuse.core.errors import EdgefuseError
from edgefuse.core.model_info import ModelInfo
from edgefuse.core.results import SourceResult
from edgefuse.geo.masks import Region
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Missing
from edgefuse.runtime.findings import Choices, Findings
from edgefuse.runtime.runner import Run, Runner
from edgefuse.runtime.schedule import Schedule
from edgefuse.runtime.screening import Screening
from edgefuse.runtime.visibility import Visibility
from edgefuse.tiling.promise import promise
from edgefuse.tiling.views import View, Views

_Value = TypeVar("_Value")


class Scan:
    """Run `steps` to its end, then call `result`. Several scans can take turns, and so overlap.

    Nothing but the scan itself refers to it, so one that is abandoned at any point harms no other.
    """

    def __init__(
        self,
        views: Views,
        model: ModelInfo,
        runner: Runner,
        screening: Screening,
        choices: Choices,
        regions: Sequence[Region] = (),
        deadline: float | None = None,
    ) -> None:
        self.views, self.image, self.tiles = views, views.image, len(views.windows)
        self.before_s = self.engine_s = self.after_s = 0.0  # reading; in the engines; decoding and joining
        self.names, self._runner, self._screening, self._regions = model.names, runner, screening, regions
        self._findings, self._visibility = Findings(views, model, regions, choices), Visibility(views, model)
        ranking = partial(_promise, views, regions)
        self._schedule = Schedule(views.windows, deadline, runner.run_s, ranking, self._findings.finishing_s)
        self._in_flight: deque[tuple[Run, Window, Missing]] = deque()
        self._taken: set[Window] = set()
        self._started: set[Window] = set()
        self._put_off: set[Window] = set()  # passed by the screen when there was no time left to run them
        self._error: Exception | None = None
        self._ended = False

    @property
    def done(self) -> int:
        """How many of `tiles` have been taken."""
        return len(self._taken)

    @property
    def hides_any(self) -> bool:
        return self._visibility.hides_any

    def hides(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """After `result`: for (N, 2) x, y pixels of `image`, whether they were blind, unexamined or beyond it."""
        return self._visibility.hides(points)

    def steps(self) -> Iterator[None]:
        """Do a tile's worth of work at a time. A failure ends the scan, and `result` raises it."""
        work = self._work()
        while not self._ended:
            began, booked_s = perf_counter(), self.engine_s + self.after_s
            try:
                next(work)
            except StopIteration:
                self._ended = True
            except Exception as error:  # one source's fault must not take down the others
                self._error, self._ended = error, True
            self.before_s += perf_counter() - began - (self.engine_s + self.after_s - booked_s)
            if not self._ended:
                yield

    def _work(self) -> Iterator[None]:
        if self.views.scene.fault is not None:
            return
        for turn in self._schedule.turns():
            if turn is not None:
                self._take(turn.window, screened=not turn.urgent)
                self._run_passed()
            yield
        # Until the screen is done. Each wait is short, and another source's work goes on meanwhile.
        while self._engine_time(self._screening.wait) or (self._screening.recalls and self._wait_for_all()):
            self._run_passed()
            yield

    def _take(self, window: Window, screened: bool) -> None:
        view = self._read(window)
        if view is None:
            return
        if screened:
            self._engine_time(partial(self._screening.offer, window, view))
        else:
            self._detect(window, view)

    def _read(self, window: Window) -> View | None:
        """None for a tile that needs no run: it has had one, a mask rules it out, or it has no data."""
        self._taken.add(window)
        if window in self._started or _ruled_out(self.views, self._regions, window):
            return None
        view = self.views.read(window)
        self._visibility.note_read(window, view)
        return None if view.missing is not None and view.missing.all() else view

    def _run_passed(self) -> None:
        """Receive the runs that have ended, and start the tiles that the screen has passed."""
        self._receive_ended()
        while (tile := self._screening.next_passed()) is not None:
            if self._started and self._schedule.is_late():  # the first is run in any case
                self._put_off.add(tile.window)
            elif tile.window not in self._started and (view := tile.view or self._read(tile.window)) is not None:
                self._detect(tile.window, view)
            self._receive_ended()

    def _detect(self, window: Window, view: View) -> None:
        self._started.add(window)
        with self._runner.turn():
            self.views.fill(view, self._engine_time(self._runner.free_inputs))
            self._in_flight.append((self._engine_time(self._runner.start), window, view.missing))

    def _engine_time(self, call: Callable[[], _Value]) -> _Value:
        began = perf_counter()
        value = call()
        self.engine_s += perf_counter() - began
        return value

    def _wait_for_all(self) -> bool:
        """False if no run was in flight."""
        if not self._in_flight:
            return False
        newest, _, _ = self._in_flight[-1]
        self._engine_time(partial(self._runner.wait, newest))
        return True

    def _receive_ended(self) -> None:
        began = perf_counter()
        while self._in_flight:
            run, window, missing = self._in_flight[0]
            if run.outcome is None:
                break
            self._screening.note_found(window, self._findings.add(window, missing, run.outputs()))
            self._in_flight.popleft()
        self.after_s += perf_counter() - began

    def result(self, conf: float) -> SourceResult:
        """Wait for the last runs. The result's `detections` are the candidates scored above `conf`.

        A sensor that saw nothing gives a "failed" result. What went wrong in reading or in the engine is raised.
        """
        if not self._ended:
            raise EdgefuseError("the scan was interrupted")
        if self._error is not None:
            raise self._error
        signature = self.views.scene.signature  # a pass over the image, made while the engine works
        self._wait_for_all()
        self._receive_ended()
        began = perf_counter()
        self._visibility.note_examined(self._taken - (self._put_off - self._started))
        result = self._described(conf, signature)
        self.after_s += perf_counter() - began
        return result

    def _described(self, conf: float, signature: int) -> SourceResult:
        views, visibility = self.views, self._visibility
        rows, chips, cut_off_at = self._findings.finish(conf)
        sure = rows[rows[:, SCORE] > conf]
        status, reason, judged = visibility.verdict(found_any=len(sure) > 0)
        failed = status == "failed"
        if failed:
            rows, sure, chips = rows[:0], rows[:0], None
        notes = [note for scene in views.scenes if scene is not None for note in scene.notes]
        return SourceResult(
            status,
            reason,
            bad_input=failed,
            detections=as_detections(sure, self.names, cut_off_at > conf),
            candidates=as_detections(rows, self.names, cut_off_at > conf),
            blind=visibility.blind,
            tiles=self.tiles,
            skipped=self.tiles - len(self._findings.rows_of),
            lighting=self._findings.lighting(),
            notes=tuple(dict.fromkeys([*notes, *views.scale.notes])),
            coverage=0.0 if failed else visibility.coverage,
            judged=judged,
            time=self.image.time,
            pixel_m=views.scale.pixel_m,
            signature=signature,
            chips=chips,
        )


def as_detections(
    rows: Rows, names: tuple[str, ...] | None, capped: bool, hidden_from: dict[str, NDArray[np.bool_]] | None = None
) -> Detections:
    """From rows with or without hulls."""
    hulls = rows[:, HULL].copy() if rows.shape[1] > COLUMNS else None
    return Detections.from_rows(rows[:, :COLUMNS].copy(), names, capped, hulls, hidden_from or None)


def timings_ms(scans: Collection[Scan], began: float, fusing_from: float) -> dict[str, float]:
    """A result's timings, for work that `began` and reached fusion at those readings of `perf_counter`."""
    now = perf_counter()
    stages_s = {
        "preprocess": sum(scan.before_s for scan in scans),
        "inference": sum(scan.engine_s for scan in scans),
        "postprocess": sum(scan.after_s for scan in scans),
    }
    read_s = max(0.0, fusing_from - began - sum(stages_s.values()))
    stages_s = {"read": read_s, **stages_s, "fusion": now - fusing_from, "total": now - began}
    return {stage: 1e3 * seconds for stage, seconds in stages_s.items()}


def _ruled_out(views: Views, regions: Sequence[Region], window: Window) -> bool:
    return any(region.rules_out(views.image, window) for region in regions)


def _promise(views: Views, regions: Sequence[Region], window: Window) -> float:
    if _ruled_out(views, regions, window):
        return math.inf  # it costs no run, and counts as examined
    return promise(views.scene, views.window_on(views.scene, window))
