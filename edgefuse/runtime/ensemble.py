"""The detectors and masks of a pipeline, loaded. It does not know where its settings came from."""

from __future__ import annotations

import dataclasses
import logging
from contextlib import ExitStack

from edgefuse.core.errors import EdgefuseError, InputError
from edgefuse.core.progress import Progress
from edgefuse.fusion.fuse import warm_up
from edgefuse.geo.masks import load_region
from edgefuse.runtime.calls import Arguments, Call, Owner
from edgefuse.runtime.detector import Detector
from edgefuse.runtime.frame import Frame
from edgefuse.runtime.frozen import FrozenWatch
from edgefuse.runtime.settings import PipelineSettings

CANDIDATE_CONF = 0.02  # faint looks reach fusion, where two of them may make one ship

log = logging.getLogger(__name__)


class Ensemble:
    def __init__(self, settings: PipelineSettings, *, build: bool = True, progress: Progress | None = None) -> None:
        self.settings, self.inputs = settings, settings.inputs
        self.bundle: str | None = None  # its identity, if this came from one
        self.fallback: str | None = None  # why the active slot gave way to the other, if it did
        self.detectors: dict[str, Detector] = {}
        self._closed, self._owner = False, Owner()
        masks = ((settings.land_mask, False), (settings.area_of_interest, True))
        self.regions = [load_region(path, wanted) for path, wanted in masks if path]
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for name in settings.sources:
                self._load(name, build, progress)
            warm_up()
            on_failure.pop_all()
        if len(settings.sources) > 1:
            fusion = settings.fusion
            log.info("fusion: %s method, %s", fusion.method, "fitted" if fusion.fitted else "unfitted")
        for path, wanted in masks:
            if path:
                log.info("%s: %s", "area of interest" if wanted else "land mask", path)

    def _load(self, name: str, build: bool, progress: Progress | None) -> None:
        settings, source = self.settings, self.settings.sources[name]
        faint = min(settings.conf, CANDIDATE_CONF) if len(settings.sources) > 1 else settings.conf
        chosen = dataclasses.replace(source, conf=faint) if source.conf is None else source
        detector = Detector.of_source(chosen, settings.engines, build=build, progress=progress)
        self.detectors[name] = detector
        if len(settings.inputs_of(name)) != len(detector.model.inputs):
            wanted = ", ".join(detector.model.inputs)
            raise InputError(f"source '{name}': {source.model} takes the inputs [{wanted}]; list them as 'inputs'")
        log.info("loaded source '%s': %s, %s on %s", name, source.model, detector.precision, detector.backend)

    def input_channels(self) -> dict[str, int]:
        """For each input, the most channels that any source takes of it."""
        channels: dict[str, int] = {}
        for source, detector in self.detectors.items():
            for name, count in zip(self.settings.inputs_of(source), detector.model.channels, strict=True):
                channels[name] = max(count, channels.get(name, 0))
        return channels

    def check_usable(self) -> None:
        self._owner.check()
        if self._closed:
            raise EdgefuseError("this pipeline is closed")

    def start(
        self,
        arguments: Arguments,
        progress: Progress | None = None,
        *,
        watch: FrozenWatch | None = None,
        copy: bool = False,
    ) -> Frame:
        """Begin one call's frame. Without a `watch`, it is not compared with those before it."""
        self.check_usable()
        call = Call.checked(arguments, self.inputs)
        if call.progress is None and progress is not None:
            call = dataclasses.replace(call, progress=progress)
        return Frame(self.settings, self.detectors, self.regions, call, watch=watch, bundle=self.bundle, copy=copy)

    def close(self) -> None:
        """Free the engines. Results stay valid."""
        self._closed = True
        if not self._owner.is_here:  # they are the parent's
            return
        with ExitStack() as each:
            for detector in self.detectors.values():
                each.callback(detector.close)

    def __enter__(self) -> Ensemble:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
