"""Several detectors and their fusion, behind one call."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from edgefuse.core.files import StrPath
from edgefuse.core.progress import Progress
from edgefuse.core.results import Result
from edgefuse.models.build import obtain_engine
from edgefuse.models.engine_file import is_engine
from edgefuse.models.reference import reference_models
from edgefuse.runtime.calls import Arguments, Stream
from edgefuse.runtime.ensemble import Ensemble
from edgefuse.runtime.frame import Frame
from edgefuse.runtime.frozen import FrozenWatch, Memory
from edgefuse.runtime.opening import is_bundled, open_bundled
from edgefuse.runtime.sections import run_section
from edgefuse.runtime.settings import PipelineSettings, SourceSettings, is_built_in, load_settings
from edgefuse.runtime.strip_blocks import Block
from edgefuse.runtime.strips import Strips


def names_a_model(name: str) -> bool:
    """Whether this is a model or an engine, and so one for `Pipeline.of_model`."""
    return name in reference_models() or name.lower().endswith(".onnx") or is_engine(Path(name))


class Pipeline:
    """Call it with each input by name, from any thread. Use it in `with`, or `close` it."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self.settings, self.inputs, self.detectors = ensemble.settings, ensemble.inputs, ensemble.detectors
        self.bundle, self.fallback = ensemble.bundle, ensemble.fallback
        self._watch = FrozenWatch()

    @classmethod
    def load(
        cls, path: StrPath | None = None, *, build: bool = True, progress: Progress | None = None, **overrides: Any
    ) -> Pipeline:
        """Load a pipeline file, a bundle, a folder that bundles are installed in, or a built-in pipeline by name.

        `overrides` replace its settings: `conf` (on fused scores) or `chips`; `backend`, `pixel_m` and the like for
        every source; or `sources={"sar": {...}}` for one. With `build=False`, an engine not yet built is an error.
        """
        if path is not None and not is_built_in(path) and is_bundled(path):
            return cls(open_bundled(Path(path), overrides, build=build, progress=progress))
        return cls(Ensemble(load_settings(path).overridden(**overrides), build=build, progress=progress))

    @classmethod
    def of_model(
        cls, model: StrPath, *, build: bool = True, progress: Progress | None = None, **overrides: Any
    ) -> Pipeline:
        """A pipeline of one source, whose inputs are the model's own: `image`, or `rgb` and `infrared`."""
        settings = PipelineSettings.of_model(SourceSettings(model=str(model))).overridden(**overrides)
        (source,) = settings.sources.values()
        inputs = obtain_engine(source, settings.engines, build=build, progress=progress).header.model.inputs
        return cls(Ensemble(settings.overridden(inputs=inputs), build=build, progress=progress))

    def input_channels(self) -> dict[str, int]:
        return self._ensemble.input_channels()

    @property
    def watch(self) -> Memory:
        """What is remembered of the last frames, to notice a frozen sensor. A successor may be given it."""
        return self._watch.memory

    @watch.setter
    def watch(self, memory: Memory) -> None:
        self._watch.memory = memory

    def __call__(self, /, **arguments: Any) -> Result:
        """Detect and fuse one frame. Inputs are arrays (RGB order), Rasters, paths or lists of band files.

        `time` (one, or a mapping by input), `frame_id`, `budget_s` and `progress` may be given too. A source that
        fails shows in the result's status; only a wrong call (an unknown name, or images of different places) raises.
        """
        return self._ensemble.start(arguments, watch=self._watch).result()

    def stream(self, frames: Iterable[Arguments], progress: Progress | None = None) -> Stream:
        """The result of each frame in turn, where a frame is a mapping of one call's arguments.

        The next frame is read and prepared while this one is in the engines, so it may be drawn from `frames` before
        this one's result is yielded. A frame that would have raised comes back "failed", and the stream goes on.
        """
        self._ensemble.check_usable()

        def start(arguments: Arguments) -> Frame | Result:
            frame = self._ensemble.start(arguments, progress, watch=self._watch, copy=True)
            can_wait = frame.stands_alone and arguments.get("budget_s") is None
            return frame if can_wait else frame.result()

        return Stream(frames, start, self._lost)

    def strips(self, blocks: Iterable[Block]) -> Strips:
        """The ships of one long image, each once and soon after its last line, in the whole strip's pixels.

        A block maps input names to the next lines, and may give `time`, `frame_id` and `first_line` too.
        """
        self._ensemble.check_usable()
        models = {name: detector.model for name, detector in self.detectors.items()}
        return Strips(blocks, self.settings, models, partial(run_section, self._ensemble), self._ensemble.check_usable)

    def _lost(self, arguments: Arguments, error: Exception) -> Result:
        self._ensemble.check_usable()  # or an endless stream would fail for ever
        result = Result.failed(self.settings.sources, error, arguments)
        result.bundle = self.bundle
        return result

    def close(self) -> None:
        """Free the engines. Results stay valid."""
        self._ensemble.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
