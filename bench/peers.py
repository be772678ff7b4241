"""`lean` against Ultralytics' YOLO26n in INT8 on OpenVINO, trained on the same ships: speed, with accuracy beside it.

Both get the same stretch and ground scale. Each gets the one threshold that suits it best over the sets of a table,
chosen after the fact; ours is also shown at its default. The peer has two heads, and is run with each.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import openvino

from bench.common import DATA, interleaved, report
from bench.ships import SETS, val
from bench.yolo import SHIP_PEER, SIDE, Sahi, as_we_see_it, ship_export, yolo_class
from edgefuse import Detector, Pipeline
from edgefuse.core.columns import Rows
from edgefuse.datasets.dataset import LabelledImage
from edgefuse.evaluation.centres import CentreScores, score_centres
from edgefuse.imaging.reading import open_raster
from edgefuse.imaging.scene import Pixels
from edgefuse.runtime.detector import DEFAULT_CONF

_HEADS = {"YOLO26n, end to end": True, "YOLO26n with NMS": False}  # and whether it is the end-to-end head
_SCENES = {"sentinel2-ports": "ports", "planet": "ports and anchorages", "airbus": "sea and coast"}
_FAINT = 0.02  # the lowest threshold tried
_THRESHOLDS = np.arange(_FAINT, 1, 0.01).round(2).tolist()
Finder = Callable[[LabelledImage], Rows]


def peers() -> None:
    """One busy frame, from an array to ships; and F1 on the val sets, where SAHI tiles the peer's larger images."""
    if not _peer_is_trained("peers"):
        return
    frame, sets = _busy_frame(), SETS["optical"]
    accuracy, calls = [], dict[str, Callable[[], object]]()
    for name, end_to_end in _HEADS.items():
        scores = _scores(_through_sahi(Sahi(end_to_end=end_to_end), _FAINT), sets)
        conf, folder = _best_threshold(scores), ship_export(end_to_end=end_to_end)
        accuracy.append((name, conf, *_f1s(scores, conf)))
        calls[f"{name}: its engine alone"] = _engine_alone(folder, frame)
        calls[f"{name}: `predict`"] = _predict(folder, frame, conf)
    with ExitStack() as detectors:
        for model in ("ship-optical", "lean-optical"):
            scores = _scores_of_model(model, sets)
            for label, conf in (("best", _best_threshold(scores)), ("default", DEFAULT_CONF)):
                accuracy.append((f"`{model}`, {label} threshold", conf, *_f1s(scores, conf)))
            calls[f"`{model}`, array to ships"] = partial(detectors.enter_context(Detector.load(model)), frame)
        risnet = detectors.enter_context(Detector.load("risnet-ship"))
        calls["`risnet-ship`, arrays to ships"] = partial(risnet, frame, np.ascontiguousarray(frame[..., :1]))
        times = interleaved(calls, rounds=7)
    ours = times["`lean-optical`, array to ships"]
    report("peers", ("", "ms", "x `lean-optical`"), [(name, ms, ms / ours) for name, ms in times.items()])
    report("peers-accuracy", ("centre F1", "threshold", *sets, "mean"), accuracy)


def sahi() -> None:
    """Every val scene of known scale, as it comes, from its file to ships."""
    if not _peer_is_trained("sahi"):
        return
    sets = tuple(_SCENES)
    finders: dict[str, Finder] = {}
    scores: dict[str, dict[str, CentreScores]] = {}
    thresholds: dict[str, float] = {}
    for head, end_to_end in _HEADS.items():
        name, peer = f"SAHI over {head}", Sahi(end_to_end=end_to_end)
        scores[name] = _scores(_through_sahi(peer, _FAINT), sets)
        thresholds[name] = _best_threshold(scores[name])
        finders[name] = _through_sahi(peer, thresholds[name])
    with ExitStack() as pipelines:
        ours = _scores(_through_lean(pipelines, _FAINT), sets)
        for label, conf in (("best", _best_threshold(ours)), ("default", DEFAULT_CONF)):
            name = f"`lean`, {label} threshold"
            scores[name], thresholds[name], finders[name] = ours, conf, _through_lean(pipelines, conf)
        rows = []
        for set_name, shows in _SCENES.items():
            items = val(set_name)
            square_km = sum(map(_square_km, items))
            passes = {name: partial(_find_in_all, find, items) for name, find in finders.items()}
            times = interleaved(passes, rounds=5, calls=1)
            for name, ms in times.items():
                speed = ms / len(items), 1e3 * square_km / ms, ms / times["`lean`, default threshold"]
                f1 = scores[name][set_name].at(thresholds[name]).f1
                rows.append((f"{set_name}: {len(items)} of {shows}", name, *speed, thresholds[name], f1))
    report("sahi", ("scenes", "", "ms a scene", "km2 a second", "x `lean`", "threshold", "centre F1"), rows)


def _peer_is_trained(bench: str) -> bool:
    if not SHIP_PEER.exists():
        print(f"{bench}: skipped, since there is no {SHIP_PEER}; `peer_training` makes it")
    return SHIP_PEER.exists()


def _busy_frame() -> Pixels:
    """The quays of Valencia from Sentinel-2."""
    port, _ = as_we_see_it(DATA / "sentinel2-ports/images/val/valencia.tif")
    return np.ascontiguousarray(port[:SIDE, :SIDE])


def _engine_alone(folder: Path, frame: Pixels) -> Callable[[], object]:
    """With its input made beforehand, nothing copied, and its output left as it is."""
    compiled = openvino.Core().compile_model(next(folder.glob("*.xml")), "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    planes = np.ascontiguousarray(frame.transpose(2, 0, 1)[None], np.float32) / 255
    return partial(compiled.create_infer_request().infer, planes, share_inputs=True, share_outputs=True)


def _predict(folder: Path, frame: Pixels, conf: float) -> Callable[[], object]:
    bgr = np.ascontiguousarray(frame[..., ::-1])
    return partial(yolo_class()(folder, task="detect").predict, bgr, conf=conf, verbose=False)


def _through_sahi(peer: Sahi, conf: float) -> Finder:
    return lambda item: peer(item.path, item.pixel_m, conf)


def _through_lean(pipelines: ExitStack, conf: float) -> Finder:
    """The pipeline that a user loads, given its optical input alone."""
    by_scale = {
        pixel_m: pipelines.enter_context(Pipeline.load("lean", conf=conf, pixel_m=pixel_m))
        for pixel_m in {val(name)[0].pixel_m for name in _SCENES}
    }
    return lambda item: by_scale[item.pixel_m](optical=item.path).detections.rows


def _scores_of_model(model: str, sets: Sequence[str]) -> dict[str, CentreScores]:
    scores: dict[str, CentreScores] = {}
    for name in sets:
        with Detector.load(model, conf=_FAINT, pixel_m=val(name)[0].pixel_m) as detector:
            scores |= _scores(lambda item: detector.observe(item.path).detections.rows, [name])
    return scores


def _find_in_all(find: Finder, items: Sequence[LabelledImage]) -> list[Rows]:
    return [find(item) for item in items]


def _scores(find: Finder, sets: Sequence[str]) -> dict[str, CentreScores]:
    scores = {}
    for name in sets:
        items = val(name)
        truth = [_truth(item) for item in items]
        scores[name] = score_centres(truth, _find_in_all(find, items), [item.min_length_px for item in items])
    return scores


def _truth(item: LabelledImage) -> Rows:
    with closing(open_raster(item.path)) as raster:
        return item.truth_with_hulls(raster.shape)


def _square_km(item: LabelledImage) -> float:
    with closing(open_raster(item.path)) as raster:
        across_m, down_m = raster.pixel_m or (item.pixel_m, item.pixel_m)
        assert across_m and down_m, f"{item.path} has no scale"
        return raster.shape[0] * down_m * raster.shape[1] * across_m / 1e6


def _f1s(scores: Mapping[str, CentreScores], conf: float) -> list[float]:
    """Each set's F1 at a threshold, and last their mean."""
    each = [own.at(conf).f1 for own in scores.values()]
    return [*each, statistics.mean(each)]


def _best_threshold(scores: Mapping[str, CentreScores]) -> float:
    return max(_THRESHOLDS, key=lambda conf: _f1s(scores, conf)[-1])
