"""The lean network as a scout: for a fraction of a large detector's run, it says where a tile may hold a ship."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from edgefuse.backends import BackendName, Engine
from edgefuse.core.classes import are_ships
from edgefuse.core.columns import SCORE, X1, X2, Y1, Y2, Rows
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath
from edgefuse.core.model_info import ModelInfo
from edgefuse.core.progress import Progress
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Pixels, with_channels
from edgefuse.models.build import Built, EngineSettings, obtain_engine
from edgefuse.models.engine_file import EngineHeader
from edgefuse.runtime.runner import Run, Runner
from edgefuse.runtime.settings import SourceSettings
from edgefuse.tiling.letterbox import Placement, letterbox
from edgefuse.tiling.tiles import plan_tiles

_SCOUTS = {"optical": "lean-optical", "sar": "lean-sar"}  # by sensor
_SCOUT_ARCHITECTURE = "lean"
_PART_OVERLAP_PX = 96  # as of tiles, where a detector's input is larger than the scout's
_SCALE_SLACK = 2.0  # its training varies the ground scale by about this much beyond the range that it records
_NO_SCOUT = "%s: only blank tiles are skipped, since the scout %s"

log = logging.getLogger(__name__)


def screens(model: ModelInfo, settings: SourceSettings) -> bool:
    """Whether a source skips featureless tiles. One of two cameras never does: each may see what the other cannot."""
    return (model.screen if settings.screen is None else settings.screen) and len(model.inputs) == 1


def obtain_scout(
    header: EngineHeader,
    settings: SourceSettings,
    folder: StrPath | None = None,
    *,
    build: bool = True,
    progress: Progress | None = None,
) -> Built | None:
    """The engine that scouts for the one with this header, on its back end and in its precision; or None."""
    model = header.model
    if not screens(model, settings) or model.architecture == _SCOUT_ARCHITECTURE:  # a second look would cost as much
        return None
    name = _SCOUTS.get(settings.sensor or model.sensor or "")
    if name is None or not are_ships(model.names):
        log.warning(_NO_SCOUT, settings.model, "is only for models of ships whose 'sensor' is optical or sar")
        return None
    backend = cast(BackendName, header.target["backend"])
    wanted = EngineSettings(name, None, header.precision, backend, workspace_mb=settings.workspace_mb, dla=header.dla)
    try:
        return obtain_engine(wanted, folder, build=build, progress=progress)
    except InputError as error:  # without it the answers are as good, so this must not ground a board
        log.warning(_NO_SCOUT, settings.model, f"cannot load: {error}")
        return None


class Look(NamedTuple):
    """The scout's runs on one input of a detector, each with the part of that input that it saw."""

    runs: list[tuple[Window, Run]]

    @property
    def has_ended(self) -> bool:
        return all(run.outcome is not None for _, run in self.runs)

    def sightings(self, least_score: float) -> Rows:
        """Once it has ended: what may be ships, in the pixels of that input."""
        parts = []
        for part, run in self.runs:
            candidates = run.outputs()["detections"]
            rows = candidates[candidates[:, SCORE] >= least_score].astype(np.float64)
            rows[:, [X1, Y1, X2, Y2]] += (part.left, part.top) * 2
            parts.append(rows)
        return np.concatenate(parts)


class Scout:
    def __init__(self, engine: Engine, model: ModelInfo, file: Path | None) -> None:
        self.runner, self.model, self.engine_file = Runner(engine), model, file

    def knows(self, pixel_m: float) -> bool:
        """Whether it can be trusted with a network's input whose pixels are of this size on the ground."""
        finest, coarsest = self.model.pixel_m or (pixel_m, pixel_m)
        return finest / _SCALE_SLACK <= pixel_m <= coarsest * _SCALE_SLACK

    def start(self, pixels: Pixels) -> Look:
        """Begin on a detector's input, of any size. Its pixels are free again once this returns."""
        pixels = with_channels(pixels, self.model.channels[0])
        runs = []
        for part in plan_tiles(pixels.shape[:2], self.model.size, _PART_OVERLAP_PX):
            shown = pixels[part.top : part.top + part.height, part.left : part.left + part.width]
            with self.runner.turn():
                (buffer,) = self.runner.free_inputs()
                letterbox(shown, buffer, Placement(0, 0, part.width, part.height))
                runs.append((part, self.runner.start()))
        return Look(runs)

    def wait(self, look: Look) -> None:
        for _, run in look.runs:
            self.runner.wait(run)
