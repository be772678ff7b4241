"""One 640 x 640 image, from a decoded array to final boxes, against the peers; and the host's share of a pair."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch

from bench import originals
from bench.common import DATA, interleaved, report
from bench.seas import open_sea
from edgefuse import Detector, Pipeline, Result
from edgefuse.backends import Engine
from edgefuse.fusion.agreement import agreement
from edgefuse.imaging.scene import read_pixels, with_channels

MODEL = "ship-optical"


def _in_turn(call: Callable[[Any], object], images: Sequence[Any]) -> Callable[[], object]:
    turns = itertools.cycle(images)
    return lambda: call(next(turns))


def peers() -> None:
    files = sorted((DATA / "masati/images/val").glob("[my]*"))[:9]  # its scenes of several ships
    busy = [cv2.resize(read_pixels(file, 3, None), (640, 640)) for file in files]
    sea = [open_sea(seed) for seed in range(9)]
    engines = {
        "YOLOv5 on PyTorch": originals.on_pytorch(MODEL),
        "on ONNX Runtime": originals.on_onnx_runtime(MODEL),
        "on OpenVINO, INT8 by NNCF": originals.on_openvino_int8(MODEL),
    }
    calls: dict[str, Callable[[Any], Any]] = {name: partial(originals.detect, one) for name, one in engines.items()}
    with Detector.load(MODEL) as detector:
        calls["edgefuse, INT8"] = lambda image: detector(image).rows
        found = {name: [np.array(call(image), float) for image in busy] for name, call in calls.items()}
        busy_ms = interleaved({name: _in_turn(call, busy) for name, call in calls.items()}, 7)
        sea_ms = interleaved(
            {name: lambda call=call: [call(image) for image in sea] for name, call in calls.items()}, 3, 1
        )
    ours, rows = "edgefuse, INT8", []
    for name in calls:
        times = busy_ms[name], busy_ms[name] / busy_ms[ours], sea_ms[name] / len(sea), sea_ms[name] / sea_ms[ours]
        rows.append((name, agreement(found["YOLOv5 on PyTorch"], found[name]), *times))
    report("peers", ("", "agreement", "busy, ms", "x ours", "open sea, ms", "x ours, sea"), rows)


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


def host() -> None:
    """The mean over 20 composite pairs, with the screen on."""
    folder = DATA / "composite-pairs/test"
    pairs: list[dict[str, Any]] = [
        {"optical": read_pixels(file, 3, None), "sar": read_pixels(folder / "sar" / file.name, 1, None)}
        for file in sorted((folder / "optical").iterdir())[::3][:20]
    ]
    networks = {name: originals.on_pytorch(f"ship-{name}") for name in pairs[0]}
    images = [(name, with_channels(image, 3)) for pair in pairs for name, image in pair.items()]
    raw = [networks[name](originals.preprocess(image)) for name, image in images]

    @torch.inference_mode()
    def original() -> None:
        for (_, image), output in zip(images, raw, strict=True):
            originals.preprocess(image)
            originals.postprocess(output, image.shape)

    with Pipeline.load() as whole, Pipeline.load() as hollow:
        engines = [_Instant(detector.runner.engine) for detector in hollow.detectors.values()]
        for detector, engine in zip(hollow.detectors.values(), engines, strict=True):
            detector.runner.engine = engine

        def call(number: int) -> Result:
            engines[0].frame = engines[1].frame = number
            return hollow(**pairs[number])

        def ours() -> list[Result]:
            return [call(number) for number in range(len(pairs))]

        assert [one.detections.to_list() for one in ours()] == [whole(**one).detections.to_list() for one in pairs]
        totals = interleaved({"host": ours, "original": original}, 9)
        totals |= interleaved({"whole": lambda: [whole(**pair) for pair in pairs]}, 2, 1)
    times = {name: total / len(pairs) for name, total in totals.items()}
    rows = [
        ("edgefuse, all but the engines", times["host"], 1.0),
        ("YOLOv5's preprocessing and NMS", times["original"], times["original"] / times["host"]),
        ("edgefuse, the whole pair", times["whole"], times["whole"] / times["host"]),
    ]
    report("host", ("", "ms", "x the first"), rows)
