"""One model on one back end."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefuse.backends import SLOTS, BuildOptions, Engine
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
from edgefuse.runtime.settings import SourceSettings
from edgefuse.tiling import screening, turned_nms
from edgefuse.tiling.views import Views, sharing_one_file

_PATTERN_SIDES = (2, 8, 32)  # blocks of the sizes that each of a network's levels responds to
_FINGERPRINT_ROWS = 16

log = logging.getLogger(__name__)


class Detector:
    """Call it with an image, from any thread. `model`, `precision` and `backend` say what was loaded."""

    def __init__(
        self, engine: Engine, header: EngineHeader, settings: SourceSettings, file: Path | None = None
    ) -> None:
        self.engine_file = file
        self.model, self.precision, self.backend = header.model, header.precision, header.target["backend"]
        self.settings = dataclasses.replace(settings, conf=DEFAULT_CONF) if settings.conf is None else settings
        self.runner = Runner(engine)
        self._warm_up(engine)

    @classmethod
    def load(cls, model: StrPath, *, build: bool = True, progress: Progress | None = None, **settings: Any) -> Detector:
        """Load a reference model by name, an ONNX model or an engine.

        `settings` are the keys of a source in a pipeline file: `precision`, `backend`, `calib`, `conf`, `iou`, `tile`
        and the rest. With `build=False`, an engine that is not yet built is an error.
        """
        given = {key: value for key, value in settings.items() if value is not None}
        source = parse(SourceSettings, given | {"model": model}, "Detector.load")
        return cls.from_engine(obtain_engine(source, build=build, progress=progress), source)

    @classmethod
    def from_engine(cls, built: Built, settings: SourceSettings) -> Detector:
        header, plan, backend, file, _ = built
        with ExitStack() as on_failure:
            engine = backend.load(plan, header.model.inputs, BuildOptions(dla=header.dla))
            on_failure.callback(engine.close)
            detector = cls(engine, header, settings, file)
            on_failure.pop_all()
        return detector

    def _warm_up(self, engine: Engine) -> None:
        """Pay for first runs and for compilation now, and not on the first real frame."""
        for slot in range(SLOTS):
            for buffer in engine.inputs[slot]:
                buffer[...] = 0
        engine.start(SLOTS - 1)
        scene.warm_up()
        screening.warm_up(self.model, self.settings.screen)
        findings.warm_up()
        gives_hulls = "hulls" in engine.wait(SLOTS - 1)
        if findings.measures_hulls(self.model, self.settings.sensor or self.model.sensor, gives_hulls):
            hulls.warm_up()
        if self.model.turned_nms:
            turned_nms.warm_up()
        began = perf_counter()
        engine.start(0)
        engine.wait(0)
        self.runner.run_s = perf_counter() - began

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
        """A summary of the engine's raw output for a fixed pattern. It changes if weights are corrupted in memory."""
        noise = np.random.default_rng(0)
        with self.runner.turn():
            for buffer in self.runner.free_inputs():
                height, width, channels = buffer.shape
                buffer[...] = 0
                for side in _PATTERN_SIDES:
                    shape = (math.ceil(height / side), math.ceil(width / side), channels)
                    blocks = noise.integers(0, 255 // len(_PATTERN_SIDES), shape, np.uint8)
                    buffer += blocks.repeat(side, 0).repeat(side, 1)[:height, :width]
            run = self.runner.start()
            self.runner.wait(run)
        ordered = np.sort(run.outputs()["detections"], axis=0)
        parts = np.array_split(ordered, min(_FINGERPRINT_ROWS, len(ordered)))
        return np.array([part.mean(0, np.float64) for part in parts])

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
        screen = screening.screening_for(views, self.model, self.settings.screen, self._conf)
        choices = findings.Choices(self._conf, self._iou, self.settings.max_detections, chips)
        return Scan(views, self.model, self.runner, screen, choices, regions, deadline)

    @property
    def _conf(self) -> float:
        return DEFAULT_CONF if self.settings.conf is None else self.settings.conf

    @property
    def _iou(self) -> float:
        return next(iou for iou in (self.settings.iou, self.model.iou, DEFAULT_IOU) if iou is not None)

    def close(self) -> None:
        """Free the engine. Results stay valid."""
        self.runner.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
