"""The host's share of a pair of 640 x 640 images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bench.common import DATA, interleaved, report
from edgefuse import Pipeline, Result
from edgefuse.backends import Engine
from edgefuse.imaging.scene import read_pixels


class _Instant:
    """An engine that takes no time, once the real one has run on each frame: it gives that frame's outputs again."""

    def __init__(self, engine: Engine) -> None:
        self.inputs, self.close, self.frame = engine.inputs, engine.close, 0
        self._engine, self._outputs = engine, dict[int, Any]()

    def start(self, slot: int) -> None:
        if self.frame not in self._outputs:
            self._engine.start(slot)
            self._outputs[self.frame] = {name: value.copy() for name, value in self._engine.wait(slot).items()}

    def wait(self, slot: int) -> Any:
        return self._outputs[self.frame]


def _host_and_whole_ms(name: str | None, pairs: Sequence[dict[str, Any]]) -> tuple[float, float]:
    with Pipeline.load(name) as whole, Pipeline.load(name) as hollow:
        runners = [runner for detector in hollow.detectors.values() for runner in detector.runners]
        engines = [_Instant(runner.engine) for runner in runners]
        for runner, engine in zip(runners, engines, strict=True):
            runner.engine = engine

        def call(number: int) -> Result:
            for engine in engines:
                engine.frame = number
            return hollow(**pairs[number])

        def without_engines() -> list[Result]:
            return [call(number) for number in range(len(pairs))]

        def with_engines() -> list[Result]:
            return [whole(**pair) for pair in pairs]

        for hollow_result, result in zip(without_engines(), with_engines(), strict=True):
            assert hollow_result.detections.to_list() == result.detections.to_list()
        totals = interleaved({"host": without_engines}, 9) | interleaved({"whole": with_engines}, 2, 1)
    return totals["host"] / len(pairs), totals["whole"] / len(pairs)


def host() -> None:
    """All the work of a pair but its engines': the mean over 20 composite pairs, decoded beforehand."""
    folder = DATA / "composite-pairs/test"
    pairs: list[dict[str, Any]] = [
        {"optical": read_pixels(file, 3, None), "sar": read_pixels(folder / "sar" / file.name, 1, None)}
        for file in sorted((folder / "optical").iterdir())[::3][:20]
    ]
    rows = [(name or "default", *_host_and_whole_ms(name, pairs)) for name in (None, "lean")]
    report("host", ("pipeline", "all but the engines, ms", "the whole pair, ms"), rows)
