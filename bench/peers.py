"""A busy 640 px frame through our models, against Ultralytics' YOLO26n in INT8 on OpenVINO.

Only time is compared: the peer has one class, as ours do, but is not trained on ships. It needs the checkpoint that
`foreign` describes. The frame is the quays of Valencia from Sentinel-2, stretched to 8 bits and enlarged to 5 m.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import openvino
import yaml

from bench.common import DATA, interleaved, report
from bench.yolo import WEIGHTS, calibration_set, yolo_class
from edgefuse import Detector
from edgefuse.imaging.scene import read_pixels

SIDE = 640
_PORT_PX = 415  # of Valencia's 7.7 m pixels, which make SIDE of 5 m


def _peer(checkpoint: Path) -> Path:
    """The folder of YOLO26n's INT8 export, made once. All but its class layers have the checkpoint's weights."""
    yolo, folder = yolo_class(), WEIGHTS / "one-class" / "yolo26n_int8_openvino_model"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        design = folder.with_name("yolo26n.yaml")
        design.write_text(yaml.safe_dump(yolo(checkpoint).model.yaml | {"nc": 1}))
        yolo(design).load(checkpoint).save(design.with_suffix(".pt"))
        data = calibration_set(sorted((DATA / "planet/images/train").iterdir())[:32], {0: "ship"}, folder.parent)
        yolo(design.with_suffix(".pt")).export(format="openvino", quantize=8, data=data, imgsz=SIDE)
    return folder


def peers() -> None:
    if not (checkpoint := WEIGHTS / "yolo26n.pt").exists():
        print(f"peers: skipped, since there is no {checkpoint}")
        return
    port = read_pixels(next((DATA / "sentinel2-ports/images/val").glob("valencia.*")), 3, "optical")
    frame: Any = cv2.resize(port[:_PORT_PX, :_PORT_PX], (SIDE, SIDE))
    folder = _peer(checkpoint)
    hint = {"PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(next(folder.glob("*.xml")), "CPU", hint).create_infer_request()
    planes = np.ascontiguousarray(frame.transpose(2, 0, 1)[None], np.float32) / 255
    calls: dict[str, Callable[[], object]] = {
        "YOLO26n, its engine alone": partial(request.infer, planes, share_inputs=True, share_outputs=True),
        "YOLO26n, `predict`": partial(yolo_class()(folder, task="detect").predict, frame, verbose=False),
    }
    with ExitStack() as detectors:
        for name in ("ship-optical", "lean-optical"):
            calls[f"`{name}`, array to ships"] = partial(detectors.enter_context(Detector.load(name)), frame)
        times = interleaved(calls, rounds=7)
    report("peers", ("", "ms", "x the fastest"), [(name, ms, ms / min(times.values())) for name, ms in times.items()])
