"""The ship models on real val sets, by centres and with default settings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import cv2
import numpy as np

from bench.common import DATA, ROOT, report
from edgefuse import Detector, Raster
from edgefuse.core.columns import BOX
from edgefuse.datasets.dataset import Dataset, LabelledImage
from edgefuse.evaluation.centres import CentreScores, score_centres
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.reading import open_raster
from edgefuse.runtime.detector import DEFAULT_CONF

SETS = {"optical": ("sentinel2-ports", "planet", "airbus", "masati"), "sar": ("hrsid", "ssdd")}
MODELS = {"optical": ("ship-optical", "lean-optical", "risnet-ship"), "sar": ("ship-sar", "lean-sar")}
_FAINT = 0.02  # AP needs the faint detections too; F1 counts only those above the default threshold
_PIXELS_M = (1, 3, 5, 10, 20, 30)
Change = Callable[[LabelledImage], tuple[Any, float]]  # an image in place of the file, and its size against the file's


def val(name: str) -> list[LabelledImage]:
    return Dataset(ROOT / "engines" / "data" / f"{name}.yaml").split("val")


def scores(
    detector: Detector, items: Sequence[LabelledImage], change: Change | None = None, *, infrared: bool = True
) -> CentreScores:
    """A model of two cameras is given the set's near infrared, where it has one and `infrared` is left true."""
    truth, found = [], []
    for item in items:
        image, zoom = change(item) if change else (item.path, 1.0)
        second = [item.infrared if infrared else None] if len(detector.model.inputs) == 2 else []
        rows = detector.observe(image, *second).detections.rows.copy()
        rows[:, BOX] /= zoom
        found.append(rows)
        with closing(open_raster(item.path)) as raster:
            truth.append(item.truth_with_hulls(raster.shape))
    return score_centres(truth, found, [item.min_length_px for item in items])


def ships() -> None:
    rows = []
    for sensor, names in SETS.items():
        for model in MODELS[sensor]:
            with Detector.load(model, conf=_FAINT) as int8, Detector.load(model, precision="fp32") as fp32:
                for name in names:
                    own = scores(int8, val(name))
                    point = own.at(DEFAULT_CONF)
                    exact = None if name in ("masati", "ssdd") else scores(fp32, val(name)).at(DEFAULT_CONF).f1
                    rows.append((model, name, own.objects, point.f1, point.precision, point.recall, own.ap, exact))
    with Detector.load("risnet-ship", conf=_FAINT) as int8:
        own = scores(int8, val("sentinel2-ports"), infrared=False)
    point, model = own.at(DEFAULT_CONF), "risnet-ship, infrared lost"
    rows.append((model, "sentinel2-ports", own.objects, point.f1, point.precision, point.recall, own.ap, None))
    report("ships", ("", "val of", "ships", "F1", "precision", "recall", "AP", "F1 in FP32"), rows)


def land() -> None:
    """False ships in the one piece of Sentinel-1 land that no model was trained on."""
    chip, rows = DATA / "geotiff/sen1floods11/Spain_7370579_S1Hand.tif", []
    for model in MODELS["sar"]:
        row: list[object] = [model]
        for band in ("1", "2"):
            with Detector.load(model, bands=[band]) as detector:
                row.append(len(detector(chip)))
        rows.append(row)
    report("land", ("false ships", "VV", "VH"), rows)


def screen() -> None:
    """What the screen saves and costs, on val images of several tiles."""
    rows = []
    for model, name in (("ship-optical", "sentinel2-ports"), ("ship-sar", "hrsid")):
        with Detector.load(model, screen=False) as whole, Detector.load(model, screen=True) as screened:
            seen = [screened.observe(item.path) for item in val(name)]
            counts = sum(one.tiles for one in seen), sum(one.skipped for one in seen)
            rows.append((model, name, *counts, *(scores(one, val(name)).at(0).recall for one in (whole, screened))))
    report("screen", ("", "val of", "tiles", "skipped", "recall, no screen", "recall, screen"), rows)


def _read(item: LabelledImage) -> tuple[Any, float]:
    """An image's raw values, and its ground metres a pixel."""
    with closing(open_raster(item.path)) as raster:
        pixels = raster.read(Window(0, 0, *raster.shape[::-1]), tuple(range(raster.band_count)))
        return np.ascontiguousarray(pixels), item.pixel_m or float(np.mean(raster.pixel_m or 0))


def _at(pixel_m: float) -> Change:
    def change(item: LabelledImage) -> tuple[Raster, float]:
        pixels, own_m = _read(item)
        zoom = own_m / pixel_m
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        return Raster(cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=method)), zoom

    return change


def _panchromatic(item: LabelledImage) -> tuple[Raster, float]:
    pixels = _read(item)[0]
    return Raster(pixels.mean(2).astype(pixels.dtype)), 1.0


def scales() -> None:
    """Planet's 3 m val chips resampled to other pixels, so 1 m has no more detail than 3 m; and their bands' mean."""
    rows, items = [], val("planet")
    for model in MODELS["optical"]:
        row: list[object] = [model]
        for pixel_m, change in [*((size, _at(size)) for size in _PIXELS_M), (3, _panchromatic)]:
            with Detector.load(model, pixel_m=pixel_m) as detector:
                row.append(scores(detector, items, change).at(DEFAULT_CONF).f1)
        rows.append(row)
    report("scales", ("F1", *(f"{size} m" for size in _PIXELS_M), "3 m, panchromatic"), rows)
