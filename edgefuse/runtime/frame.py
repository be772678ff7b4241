"""One frame on its way through a pipeline: started on every source before any is awaited, then fused."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from time import monotonic, perf_counter

import numpy as np

from edgefuse.core.errors import InputError
from edgefuse.core.results import Result, SourceResult
from edgefuse.fusion.timing import are_apart
from edgefuse.geo.masks import Region
from edgefuse.geo.registration import check_footprints, footprint
from edgefuse.imaging.rasters import Raster
from edgefuse.imaging.reading import opened
from edgefuse.runtime.alignment import align
from edgefuse.runtime.calls import Call
from edgefuse.runtime.detector import Detector
from edgefuse.runtime.frozen import FrozenWatch
from edgefuse.runtime.records import fuse_sources
from edgefuse.runtime.scan import Scan, timings_ms
from edgefuse.runtime.settings import PipelineSettings

_MAX_COPY_BYTES = 16 << 20  # a larger image has so many tiles that overlapping the next frame gains nothing


class Frame:
    """Making one starts the work, and `result` completes it.

    Hulls and chips are read last, so the inputs must not change in between, unless `stands_alone` is true. `copy`
    brings that about for arrays of ordinary size.
    """

    def __init__(
        self,
        settings: PipelineSettings,
        detectors: Mapping[str, Detector],
        regions: Sequence[Region],
        call: Call,
        *,
        watch: FrozenWatch | None = None,
        bundle: str | None = None,
        copy: bool = False,
    ) -> None:
        self._began = perf_counter()
        self._settings, self._call, self._watch, self._bundle, self._copy = settings, call, watch, bundle, copy
        self.stands_alone = True
        self._rasters: dict[str, Raster] = {}
        self._scans: dict[str, Scan] = {}
        self._unread: dict[str, SourceResult] = {}
        deadline = None if call.budget_s is None else monotonic() + call.budget_s
        with ExitStack() as files:
            for name, detector in detectors.items():
                try:
                    scan = detector.scan(self._open(name, files), regions, deadline, settings.chips)
                    for region in regions:
                        region.check(scan.image)
                    self._scans[name] = scan
                except Exception as error:  # one source's fault must not take down the others
                    self._unread[name] = SourceResult.failed(error)
            self._run()
            self._files = files.pop_all()

    def _open(self, source: str, files: ExitStack) -> list[Raster | None]:
        """A source's images. A model of two cameras can do without one."""
        names = self._settings.inputs_of(source)
        if not any(name in self._call.inputs for name in names):
            raise InputError(f"the input '{names[0]}' is missing")
        for name in names:
            if name in self._call.inputs and name not in self._rasters:
                self._rasters[name] = self._open_input(name, files)
        return [self._rasters.get(name) for name in names]

    def _open_input(self, name: str, files: ExitStack) -> Raster:
        image = self._call.inputs[name]
        if self._copy and isinstance(image, np.ndarray) and image.nbytes <= _MAX_COPY_BYTES:
            return opened(image.copy(), name, files)
        raster = opened(image, name, files)
        self.stands_alone = self.stands_alone and raster.owns_pixels
        return raster

    def _run(self) -> None:
        """Give the sources a tile each in turn, so that one's engine runs while the next is prepared."""
        scans, progress = list(self._scans.values()), self._call.progress
        for scan in scans[1:]:
            check_footprints(scans[0].image, scan.image)
        tiles, reported = max((scan.tiles for scan in scans), default=0), 0
        for _ in zip_longest(*(scan.steps() for scan in scans)):
            if progress and tiles > 1 and max(scan.done for scan in scans) > reported:
                reported = max(scan.done for scan in scans)
                progress("tiles", reported, tiles)

    def result(self) -> Result:
        with self._files:
            sources = {name: self._finish(name) for name in self._settings.sources}
            fusing_from = perf_counter()
            sources = self._dated(sources)
            if self._watch is not None:
                sources = self._watch.judge(sources, self._settings.fusion.max_gap_s)
            result = self._fused(sources)
        first_time = next((source.time for source in sources.values() if source.time), None)
        result.time = self._call.time or first_time or next(iter(self._call.times.values()), None)
        result.frame_id, result.bundle = self._call.frame_id, self._bundle
        result.timings = timings_ms(self._scans.values(), self._began, fusing_from)
        return result

    def _finish(self, source: str) -> SourceResult:
        if source in self._unread:
            return self._unread[source]
        try:
            return self._scans[source].result(self._settings.conf)
        except Exception as error:
            return SourceResult.failed(error)

    def _dated(self, sources: dict[str, SourceResult]) -> dict[str, SourceResult]:
        """The call's times replace the files'. But one time for the frame cannot make apart files simultaneous."""
        call = self._call
        if call.time is None and not call.times:
            return sources
        files_apart = are_apart({name: one.time for name, one in sources.items()}, self._settings.fusion.max_gap_s)
        dated = {}
        for name, source in sources.items():
            given = [call.times[one] for one in self._settings.inputs_of(name) if one in call.times]
            keeps_own = call.time is None or (files_apart and source.time is not None)
            time = next(iter(given), source.time if keeps_own else call.time)
            dated[name] = dataclasses.replace(source, time=time)
        return dated

    def _fused(self, sources: dict[str, SourceResult]) -> Result:
        if all(source.status == "failed" for source in sources.values()):
            result = Result("failed", sources, coverage=0.0, seen=0.0)
            if self._scans:  # the place that was missed
                image = next(iter(self._scans.values())).image
                result.size, result.footprint = image.shape[::-1], footprint(image)
            return result
        aligned = align(sources, self._scans)
        image = self._scans[aligned.reference].image
        working = [name for name, source in aligned.sources.items() if source.status != "failed"]
        one_image = len(working) > 1 and len({self._settings.inputs_of(name)[0] for name in working}) == 1
        result = fuse_sources(
            self._settings,
            aligned.sources,
            aligned.reference,
            image.shape[::-1],
            image.geo,
            pixel_m=aligned.pixel_m,
            simultaneous=one_image,
            pixel_sizes=aligned.pixel_sizes,
        )
        result.seen, result.footprint = aligned.seen, footprint(image)
        return result
