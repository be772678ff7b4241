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
from edgefuse import Detector, Pipeline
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
    rows = [
        (name, agreement(found["YOLOv5 on PyTorch"], found[name]), busy_ms[name], busy_ms[name] / busy_ms["edgefuse, INT8"],
         sea_ms[name] / len(sea), sea_ms[name] / sea_ms["edgefuse, INT8"])
        for name in calls
    ]  # fmt: skip
    report("peers", ("", "agreement", "busy, ms", "x ours", "open sea, ms", "x ours, sea"), rows)


class _Instant:
    """An engine that takes no time: it repeats what the real one gave for this frame."""

    def __init__(self, engine: Engine, slot: int) -> None:
        self.inputs, self._outputs = engine.inputs, engine.wait(slot)

    def start(self, slot: int) -> None:
        pass

    def wait(self, slot: int) -> Any:
        return self._outputs

    def close(self) -> None:
        pass


def host() -> None:
    folder = DATA / "composite-pairs/test"
    with Pipeline.load() as whole, Pipeline.load() as hollow:
        pairs = [
            {"optical": read_pixels(file, 3, None), "sar": read_pixels(folder / "sar" / file.name, 1, None)}
            for file in sorted((folder / "optical").iterdir())
        ]
        pair = max(pairs, key=lambda one: len(whole(**one).detections))
        assert not any(source.skipped for source in hollow(**pair).sources.values())
        for detector in hollow.detectors.values():
            detector.runner.engine = _Instant(detector.runner.engine, 1)
        assert hollow(**pair).detections.to_list() == whole(**pair).detections.to_list()

        images = {name: with_channels(image, 3) for name, image in pair.items()}
        raw = {name: originals.on_pytorch(f"ship-{name}")(originals.preprocess(images[name])) for name in images}

        @torch.inference_mode()
        def original() -> None:
            for name, image in images.items():
                originals.preprocess(image)
                originals.postprocess(raw[name], image.shape)

        times = interleaved({"host": lambda: hollow(**pair), "original": original}, calls=100)
        times |= interleaved({"whole": lambda: whole(**pair)})
    rows = [
        ("edgefuse, all but the engines", times["host"], 1.0),
        ("YOLOv5's preprocessing and NMS", times["original"], times["original"] / times["host"]),
        ("edgefuse, the whole pair", times["whole"], times["whole"] / times["host"]),
    ]
    report("host", ("", "ms", "x the first"), rows)
