"""Ultralytics' detectors through edgefuse and through Ultralytics: the same boxes, the cost of INT8, and speed.

The weights are AGPL, and are not in the repository. Put COCO-trained checkpoints, such as yolo11n.pt and yolo26n.pt,
in out/bench/yolo. They are scored on the people, bicycles and cars of `msrs-det`, which they have never seen.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bench.common import DATA, interleaved, report
from bench.yolo import WEIGHTS, int8_export, yolo_class
from edgefuse import Detector
from edgefuse.core.columns import BOX, CLASS, COLUMNS, SCORE, Rows
from edgefuse.datasets.dataset import Dataset
from edgefuse.evaluation.engines import SCORING_CONF
from edgefuse.evaluation.precision import score
from edgefuse.evaluation.truth import Truth
from edgefuse.models.calibrate import calibrate
from edgefuse.models.foreign.adopt import adopt

SIZE = (480, 640)  # the frames' own, so that nobody spends time on padding
CONF = 0.25
_CALIBRATION_IMAGES = 64
_BOX_PX, _SCORE_STEP = 1.0, 0.01  # within which two boxes agree
Finder = Callable[[Any, float], Rows]  # from an RGB image and a least score


def foreign() -> None:
    checkpoints = sorted(WEIGHTS.glob("*.pt"))
    if not checkpoints:
        print(f"foreign: skipped, since {WEIGHTS} holds no Ultralytics checkpoint")
        return
    dataset = Dataset(DATA / "msrs-det")
    items = dataset.split("val")
    truth = Truth.of("msrs-det", items, dataset.names)
    frames = [_rgb(item.path) for item in items]
    photographs = [_rgb(path) for path in sorted((DATA / "coco-sample").glob("*.jpg"))]  # of other shapes

    agreements, results = [], []
    for checkpoint in checkpoints:
        with ExitStack() as detectors:
            finders, names = _finders(checkpoint, dataset, detectors)
            categories = truth.categories_for(checkpoint.name, set(names), names)
            theirs, ours = (
                [finders[name](image, CONF) for image in (*frames, *photographs)]
                for name in ("Ultralytics, ONNX Runtime FP32", "edgefuse, FP32")
            )
            counts = [sum(map(len, found)) for found in (theirs, ours)]
            agreements.append((checkpoint.stem, *counts, 100 * share_agreeing(theirs, ours)))
            calls = {name: _call(find, frames[0]) for name, find in finders.items()}
            for name, milliseconds in interleaved(calls, rounds=3).items():
                found = [_in_categories(finders[name](frame, SCORING_CONF), categories) for frame in frames]
                results.append((checkpoint.stem, name, 100 * score(truth.rows, found).ap50, milliseconds))
    report("foreign-parity", ("model", "Ultralytics' boxes", "ours", "agree, %"), agreements)
    report("foreign", ("model", "through", "AP50", "ms a frame"), results)


def share_agreeing(theirs: Sequence[Rows], ours: Sequence[Rows]) -> float:
    """Of the boxes that either gives, the share that both give, within a pixel and 0.01 of score."""
    shared = 0
    for their_rows, our_rows in zip(theirs, ours, strict=True):
        apart = np.abs(their_rows[:, None] - our_rows)
        same = (apart[..., BOX] <= _BOX_PX).all(2) & (apart[..., SCORE] <= _SCORE_STEP) & (apart[..., CLASS] == 0)
        shared += min(same.any(0).sum(), same.any(1).sum())
    return float(shared / (sum(map(len, theirs)) + sum(map(len, ours)) - shared))


def _finders(checkpoint: Path, dataset: Dataset, detectors: ExitStack) -> tuple[dict[str, Finder], dict[int, str]]:
    """Each way to run a checkpoint, and its classes. What is exported or calibrated is kept for the next run."""
    yolo = yolo_class()
    names = yolo(checkpoint).names
    options = {"imgsz": SIZE, "nms": False}  # the end-to-end head, where a model has one
    images = dataset.images("train")
    images = images[:: len(images) // _CALIBRATION_IMAGES][:_CALIBRATION_IMAGES]

    graph = checkpoint.with_suffix(".onnx")
    if not graph.exists():
        yolo(checkpoint).export(format="onnx", **options)
    their_int8 = int8_export(checkpoint, map(_rgb, images), SIZE, end_to_end=True)
    model, table = WEIGHTS / f"{checkpoint.stem}.edgefuse.onnx", WEIGHTS / f"{checkpoint.stem}.edgefuse.json"
    if not table.exists():
        adopt(graph, model)
        calibrate(model, [[image] for image in images], count=len(images)).table.save(table)

    def through_ultralytics(path: Path) -> Finder:
        loaded = yolo(path, task="detect")
        return lambda rgb, conf: (
            loaded.predict(rgb[..., ::-1], conf=conf, verbose=False, **options)[0].boxes.data.numpy().astype(float)
        )

    def through_us(**settings: Any) -> Finder:
        loaded = {conf: Detector.load(model, conf=conf, tile=False, **settings) for conf in (CONF, SCORING_CONF)}
        for detector in loaded.values():
            detectors.enter_context(detector)
        return lambda rgb, conf: loaded[conf].observe(rgb).detections.rows

    return {
        "Ultralytics, ONNX Runtime FP32": through_ultralytics(graph),
        "Ultralytics, OpenVINO INT8": through_ultralytics(their_int8),
        "edgefuse, FP32": through_us(precision="fp32"),
        "edgefuse, INT8": through_us(precision="int8", calib=table),
    }, names


def _rgb(path: Path) -> Any:
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]


def _call(find: Finder, frame: Any) -> Callable[[], Rows]:
    return lambda: find(frame, CONF)


def _in_categories(rows: Rows, categories: dict[int, int]) -> Rows:
    known = [[*row[BOX], row[SCORE], categories[int(row[CLASS])]] for row in rows if int(row[CLASS]) in categories]
    return np.reshape(known, (-1, COLUMNS))
