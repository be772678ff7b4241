"""One model on one back end."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefuse.backends import Engine
from edgefuse.core.detections import Detections
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath
from edgefuse.core.model_info import DEFAULT_CONF as DEFAULT_CONF
from edgefuse.core.model_info import DEFAULT_IOU
from edgefuse.core.progress import Progress
from edgefuse.core.results import SourceResult
from edgefuse.core.schema import parse, within
from edgefuse.geo.masks import Region
from edgefuse.imaging import scene
from edgefuse.imaging.rasters import Raster
from edgefuse.imaging.reading import ImageLike, opened
from edgefuse.models.build import Built, obtain_engine
from edgefuse.models.engine_file import EngineHeader
from edgefuse.runtime import findings, hulls
from edgefuse.runtime.runner import Runner
from edgefuse.runtime.scan import Scan
from edgefuse.runtime.scout import Scout, obtain_scout, screens
from edgefuse.runtime.screening import Screening, screening_for
from edgefuse.runtime.settings import SourceSettings
from edgefuse.tiling import turned_nms
from edgefuse.tiling.views import Views, sharing_one_file

log = logging.getLogger(__name__)


class Detector:
    """Call it with an image, from any thread. `model`, `precision` and `backend` say what was loaded."""

    def __init__(
        self,
        engine: Engine,
        header: EngineHeader,
        settings: SourceSettings,
        file: Path | None = None,
        scout: Scout | None = None,
    ) -> None:
        self.engine_file = file
        self.model, self.precision, self.backend = header.model, header.precision, header.target["backend"]
        self.settings = dataclasses.replace(settings, conf=DEFAULT_CONF) if settings.conf is None else settings
        self.runner, self.scout = Runner(engine), scout
        self._warm_up()

    @classmethod
    def load(cls, model: StrPath, *, build: bool = True, progress: Progress | None = None, **settings: Any) -> Detector:
        """Load a reference model by name, an ONNX model or an engine.

        `settings` are the keys of a source in a pipeline file: `precision`, `backend`, `calib`, `conf`, `iou`, `tile`
        and the rest. With `build=False`, an engine that is not yet built is an error.
        """
        given = {key: value for key, value in settings.items() if value is not None}
        source = parse(SourceSettings, given | {"model": model}, "Detector.load")
        return cls.of_source(source, build=build, progress=progress)

    @classmethod
    def of_source(
        cls,
        settings: SourceSettings,
        folder: Path | None = None,
        *,
        build: bool = True,
        progress: Progress | None = None,
    ) -> Detector:
        """`folder` is where built engines are kept; None: in the user's cache."""
        built = obtain_engine(settings, folder, build=build, progress=progress)
        scouting = obtain_scout(built.header, settings, folder, build=build, progress=progress)
        return cls.from_engine(built, settings, scouting)

    @classmethod
    def from_engine(cls, built: Built, settings: SourceSettings, scouting: Built | None = None) -> Detector:
        with ExitStack() as on_failure:

            def load(one: Built) -> Engine:
                return on_failure.enter_context(closing(one.load()))

            # Each takes some tenths of a second, and a back end loads without the GIL.
            with ThreadPoolExecutor(1, "loader") as loader:
                engines = loader.map(load, filter(None, (built, scouting)))
                _warm_up_kernels()
                engine = next(engines)
                scout = None if scouting is None else Scout(next(engines), scouting.header.model, scouting.path)
            detector = cls(engine, built.header, settings, built.path, scout)
            on_failure.pop_all()
        return detector

    def _warm_up(self) -> None:
        """Pay now for first runs and for this model's own kernels, and not on the first real frame."""
        gives_hulls = "hulls" in self.runner.warm_up()
        if self.scout is not None:
            self.scout.runner.warm_up()
        if findings.measures_hulls(self.model, self.settings.sensor or self.model.sensor, gives_hulls):
            hulls.warm_up()
        if self.model.turned_nms:
            turned_nms.warm_up()

    def __call__(self, *images: ImageLike | None) -> Detections:
        """The objects in an image (for RISNet, an RGB and an infrared one), best first, in its pixels.

        Raises InputError if the sensor saw nothing, since no objects would then pass for empty sea.
        """
        result = self.observe(*images)
        if result.status == "failed":
            raise InputError(f"nothing can be seen: {result.reason}")
        for remark in filter(None, (result.reason, *result.notes)):
            log.warning("%s", remark)
        return result.detections

    def observe(self, *images: ImageLike | None, budget_s: float | None = None, chips: bool = False) -> SourceResult:
        """The detections with the sensor's status, the tiles run and skipped, the blind share and RISNet's lighting.

        One camera of two may be None, and one image with an infrared band serves for both.
        With `budget_s`, tiles stop being started in time to return by then.
        """
        within("budget_s", budget_s, 0)
        deadline = None if budget_s is None else monotonic() + budget_s
        with ExitStack() as files:
            scan = self.scan(self._opened(images, files), deadline=deadline, chips=chips)
            for _ in scan.steps():
                pass
            return scan.result(self._conf)

    def _opened(self, images: Sequence[ImageLike | None], files: ExitStack) -> Sequence[Raster | None]:
        inputs = self.model.inputs
        named = zip(images, inputs, strict=False)
        rasters = [None if image is None else opened(image, name, files) for image, name in named]
        if len(images) == len(inputs):
            return rasters
        if len(images) == 1:
            both = sharing_one_file([rasters[0], None], self.settings)
            if both[1] is not None:
                return both
        raise InputError(f"this model takes the images ({', '.join(inputs)}), but got {len(images)}")

    def fingerprint(self) -> NDArray[np.float64]:
        """A summary of its engines' raw outputs for a fixed pattern. It changes if weights are corrupted in memory."""
        return np.vstack([runner.fingerprint() for runner in self.runners])

    def scan(
        self,
        rasters: Sequence[Raster | None],
        regions: Sequence[Region] = (),
        deadline: float | None = None,
        chips: bool = False,
    ) -> Scan:
        """A frame's way through this detector, not yet begun. `deadline` is on the clock of `time.monotonic`."""
        began = perf_counter()
        scan = self.scan_views(Views(rasters, self.model, self.settings), regions, deadline, chips)
        scan.before_s += perf_counter() - began
        return scan

    def scan_views(
        self, views: Views, regions: Sequence[Region] = (), deadline: float | None = None, chips: bool = False
    ) -> Scan:
        is_screened = screens(self.model, self.settings)
        screen = screening_for(views, self.model, self.scout, self._conf) if is_screened else Screening()
        choices = findings.Choices(self._conf, self._iou, self.settings.max_detections, chips)
        return Scan(views, self.model, self.runner, screen, choices, regions, deadline)

    @property
    def runners(self) -> list[Runner]:
        return [self.runner] if self.scout is None else [self.runner, self.scout.runner]

    @property
    def _conf(self) -> float:
        return DEFAULT_CONF if self.settings.conf is None else self.settings.conf

    @property
    def _iou(self) -> float:
        return next(iou for iou in (self.settings.iou, self.model.iou, DEFAULT_IOU) if iou is not None)

    def close(self) -> None:
        """Free the engines. Results stay valid."""
        with ExitStack() as each:
            for runner in self.runners:
                each.callback(runner.close)

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@functools.cache
def _warm_up_kernels() -> None:
    """Start Numba, and load or compile the kernels that every frame needs."""
    scene.warm_up()
    findings.warm_up()
