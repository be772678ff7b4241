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
from edgefuse.runtime.visibility import Visibility
from edgefuse.tiling.nms import Outputs
from edgefuse.tiling.promise import promise
from edgefuse.tiling.screening import Screening
from edgefuse.tiling.views import Views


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
        self.before_s = self.engine_s = self.after_s = 0.0  # reading and screening; in the engine; decoding and joining
        self.names, self._runner, self._screening, self._regions = model.names, runner, screening, regions
        self._findings, self._visibility = Findings(views, model, regions, choices), Visibility(views, model)
        ranking = partial(_promise, views, regions)
        self._schedule = Schedule(views.windows, deadline, runner.run_s, ranking, self._findings.finishing_s)
        self._in_flight: deque[tuple[Run, Callable[[Outputs], None]]] = deque()
        self._taken: set[Window] = set()
        self._started: set[Window] = set()
        self._recalled: deque[Window] = deque()  # to be run, whatever the screen said or would say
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
                self._follow_up(last=False)
            yield
        self._follow_up(last=True)

    def _take(self, window: Window, screened: bool) -> None:
        self._taken.add(window)
        if window in self._started or _ruled_out(self.views, self._regions, window):
            return
        view = self.views.read(window)
        self._visibility.note_read(window, view)
        if view.missing is not None and view.missing.all():
            return
        with self._runner.turn():
            buffers = self._free_inputs()
            self.views.fill(view, buffers)
            if not screened or self._screening.passes(window, buffers[0]):
                self._started.add(window)
                self._start(partial(_receive_tile, self._findings, self._screening, window, view.missing))

    def _follow_up(self, last: bool) -> None:
        """Receive the runs that have ended, and make those that the screen asks for. At the `last`, leave it none."""
        while True:
            self._receive_ended()
            self._recalled.extend(self._screening.take_recalled())
            asks = self._screening.wants_a_run(last)
            may_ask = last and self._in_flight and self._screening.recalls
            if not (self._recalled or asks or may_ask) or self._schedule.is_late():
                return
            if asks:
                with self._runner.turn():
                    self._start(self._screening.fill_run(self._free_inputs()[0]))
            elif self._recalled:
                self._take(self._recalled.popleft(), screened=False)
            else:
                self._wait_for_all()

    def _free_inputs(self) -> list[NDArray[np.uint8]]:
        began = perf_counter()
        buffers = self._runner.free_inputs()
        self.engine_s += perf_counter() - began
        return buffers

    def _start(self, receive: Callable[[Outputs], None]) -> None:
        began = perf_counter()
        self._in_flight.append((self._runner.start(), receive))
        self.engine_s += perf_counter() - began

    def _wait_for_all(self) -> None:
        if self._in_flight:
            began = perf_counter()
            newest, _ = self._in_flight[-1]
            self._runner.wait(newest)
            self.engine_s += perf_counter() - began

    def _receive_ended(self) -> None:
        began = perf_counter()
        while self._in_flight:
            run, receive = self._in_flight[0]
            if run.outcome is None:
                break
            receive(run.outputs())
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
        self._wait_for_all()
        self._receive_ended()
        began = perf_counter()
        put_off = self._screening.undecided().union(self._recalled) - self._started
        self._visibility.note_examined(self._taken - put_off)
        result = self._described(conf)
        self.after_s += perf_counter() - began
        return result

    def _described(self, conf: float) -> SourceResult:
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
            signature=views.scene.signature,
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


def _receive_tile(findings: Findings, screening: Screening, window: Window, missing: Missing, outputs: Outputs) -> None:
    screening.note_found(window, findings.add(window, missing, outputs))


def _ruled_out(views: Views, regions: Sequence[Region], window: Window) -> bool:
    return any(region.rules_out(views.image, window) for region in regions)


def _promise(views: Views, regions: Sequence[Region], window: Window) -> float:
    if _ruled_out(views, regions, window):
        return math.inf  # it costs no run, and counts as examined
    return promise(views.scene, views.window_on(views.scene, window))
