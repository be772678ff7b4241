"""Several detectors and their fusion, behind one call."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from edgefuse.backends import Progress
from edgefuse.bundles.opening import is_bundled, open_bundled
from edgefuse.detector import Detector
from edgefuse.errors import EdgefuseError, InputError
from edgefuse.files import StrPath
from edgefuse.frame import Frame, check_inputs
from edgefuse.fusion.fuse import warm_up
from edgefuse.imaging.regions import load_region
from edgefuse.reference import reference_models
from edgefuse.results import Result
from edgefuse.settings import PipelineSettings, SourceSettings, load_settings
from edgefuse.toolchain.build import obtain_engine
from edgefuse.toolchain.engine_file import is_engine

CANDIDATE_CONF = 0.02  # faint looks reach fusion, where two of them may make one ship


def names_a_model(name: str) -> bool:
    """Whether this is a model or an engine, and so one for `Pipeline.of_model`."""
    return name in reference_models() or name.lower().endswith(".onnx") or is_engine(Path(name))


class Pipeline:
    """Call it with each input by name, from any thread. Use it in `with`, or `close` it."""

    def __init__(self, settings: PipelineSettings, *, build: bool = True, progress: Progress | None = None) -> None:
        self.settings, self.inputs = settings, settings.inputs
        self.bundle: str | None = None  # its identity, if this came from one
        self.fallback: str | None = None  # why the active slot gave way to the other, if it did
        self.detectors: dict[str, Detector] = {}
        self._closed = False
        masks = ((settings.land_mask, False), (settings.area_of_interest, True))
        self._regions = [load_region(path, wanted) for path, wanted in masks if path]
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for name, source in settings.sources.items():
                faint = min(settings.conf, CANDIDATE_CONF) if len(settings.sources) > 1 else settings.conf
                chosen = dataclasses.replace(source, conf=faint) if source.conf is None else source
                built = obtain_engine(source, settings.engines, build=build, progress=progress)
                self.detectors[name] = detector = Detector.from_engine(built, chosen)
                if len(settings.inputs_of(name)) != len(detector.model.inputs):
                    wanted = ", ".join(detector.model.inputs)
                    raise InputError(
                        f"source '{name}': {source.model} takes the inputs [{wanted}]; list them as 'inputs'"
                    )
            warm_up()
            on_failure.pop_all()

    @classmethod
    def load(
        cls, path: StrPath | None = None, *, build: bool = True, progress: Progress | None = None, **overrides: Any
    ) -> Pipeline:
        """Load a pipeline file, a bundle, a folder that bundles are installed in, or else the built-in pipeline.

        `overrides` replace its settings: `conf` (on fused scores), or `backend`, `precision` and the like for every
        source. With `build=False`, an engine that is not yet built is an error.
        """

        if path is not None and is_bundled(path):
            return open_bundled(Path(path), partial(cls, build=build, progress=progress), overrides)
        return cls(load_settings(path).overridden(**overrides), build=build, progress=progress)

    @classmethod
    def of_model(cls, model: StrPath, *, progress: Progress | None = None, **overrides: Any) -> Pipeline:
        """A pipeline of one source, whose inputs are the model's own: `image`, or `rgb` and `infrared`."""
        settings = PipelineSettings.of_model(SourceSettings(model=str(model))).overridden(**overrides)
        (source,) = settings.sources.values()
        inputs = obtain_engine(source, progress=progress).header.model.inputs
        return cls(settings.overridden(inputs=inputs), progress=progress)

    def input_channels(self) -> dict[str, int]:
        """For each input, the most channels that any source takes of it."""
        channels: dict[str, int] = {}
        for source, detector in self.detectors.items():
            for name, count in zip(self.settings.inputs_of(source), detector.model.channels, strict=True):
                channels[name] = max(count, channels.get(name, 0))
        return channels

    def __call__(self, *, progress: Progress | None = None, **inputs: Any) -> Result:
        """Detect and fuse one frame. Inputs are arrays (RGB order), Rasters, paths or lists of band files.

        `time` and `frame_id` may be given too. A source that fails shows in the result's status; only a wrong call
        (an unknown name, or images of different places) raises.
        """
        return self._finish(self._start(inputs, progress))

    def stream(self, frames: Iterable[Mapping[str, Any]], progress: Progress | None = None) -> Iterator[Result]:
        """The result of each frame in turn, where a frame is a mapping of one call's arguments.

        The next frame is read and prepared while this one is in the engines, so it is drawn from `frames` before this
        one's result is yielded. A frame that would have raised comes back "failed", and the stream goes on.
        """
        waiting: Frame | Result | None = None
        try:
            for inputs in frames:
                check_inputs(inputs, self.inputs)
                try:
                    started: Frame | Result = self._start(inputs, progress)
                except InputError as error:
                    started = Result.failed(self.settings.sources, error, inputs)
                ready, waiting = waiting, started
                if ready is not None:
                    yield self._finish(ready)
        except Exception:
            if waiting is not None:  # its inputs were good, so its result is not lost
                yield self._finish(waiting)
            raise
        if waiting is not None:
            yield self._finish(waiting)

    def _start(self, inputs: Mapping[str, Any], progress: Progress | None) -> Frame:
        if self._closed:
            raise EdgefuseError("this pipeline is closed")
        check_inputs(inputs, self.inputs)
        return Frame(self.settings, self.detectors, self._regions, inputs, progress)

    def _finish(self, frame: Frame | Result) -> Result:
        result = frame.result() if isinstance(frame, Frame) else frame
        result.bundle = self.bundle
        return result

    def close(self) -> None:
        """Free the engines. Results stay valid."""
        self._closed = True
        with ExitStack() as each:
            for detector in self.detectors.values():
                each.callback(detector.close)

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
