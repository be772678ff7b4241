"""A radar scene of a Sentinel-1 product's size, in flat memory. It is made, not taken: `_write_swath` says how."""

from __future__ import annotations

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import rasterio

from bench.common import DATA, PYTHON, elapsed_ms, report
from edgefuse.datasets.dataset import Dataset

_SCAN = """
import json, sys, time, edgefuse
from edgefuse.core.board import memory_mb
with edgefuse.Detector.load(sys.argv[1]) as detector:
    began = time.perf_counter()
    seen = detector.observe(sys.argv[2])
    seconds, engine_s = time.perf_counter() - began, 0.0
    # The detector ran on the tiles that were not skipped, and its scout, if it has one, on all.
    for runner, runs in zip(detector.runners, (seen.tiles - seen.skipped, seen.tiles)):
        began = time.perf_counter()
        for _ in range(50):
            runner.engine.start(0)
            runner.engine.wait(0)
        engine_s += (time.perf_counter() - began) / 50 * runs
    print(json.dumps([seen.tiles, seen.skipped, seconds, engine_s, memory_mb(field="VmHWM")]))
"""
_SWATH_PIXEL_M = 10


def _write_swath(path: Path, width: int, height: int) -> None:
    """Simulated speckle as in a multi-looked product, in strips of one row, with an SSDD chip pasted every 2,500 px."""
    rng, items = np.random.default_rng(0), Dataset(DATA / "ssdd/data.yaml").split("val")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(_SWATH_PIXEL_M, 0, 4e5, 0, -_SWATH_PIXEL_M, 4e6)}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="uint16", **place) as file:
        for top in range(0, height, 1000):
            strip = 40 * np.sqrt(rng.standard_gamma(4.4, (min(1000, height - top), width), np.float32))
            for left in range(0, width - 256, 2500):
                chip = cv2.resize(items[rng.integers(len(items))].pixels("sar", False)[..., 0], (256, 256))
                np.maximum(strip[:256, left : left + 256], 3.0 * chip, out=strip[:256, left : left + 256])
            file.write(strip.astype(np.uint16), 1, window=((top, top + len(strip)), (0, width)))


def _bare_read(path: Path) -> None:
    with rasterio.open(path) as file:
        for top in range(0, file.height, 1000):
            file.read(1, window=((top, min(top + 1000, file.height)), (0, file.width)))


def swath() -> None:
    """A whole radar scene, against the least that it could take: the engines' runs and a bare read of the file."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for width, height in ((7900, 5400), (25_000, 17_000)):
            path = Path(folder, "swath.tif")
            _write_swath(path, width, height)
            read_s = elapsed_ms(partial(_bare_read, path)) / 1e3
            square_km = width * height * (_SWATH_PIXEL_M / 1000) ** 2
            for model in ("lean-sar", "ship-sar"):
                printed = subprocess.check_output([PYTHON, "-c", _SCAN, model, path])
                tiles, skipped, seconds, engine_s, megabytes = json.loads(printed)
                times = seconds, engine_s, read_s, seconds / (engine_s + read_s)
                rows.append((f"{width:,} x {height:,}", model, tiles, skipped, *times, square_km / seconds, megabytes))
    times_header = ("seconds", "engines alone", "bare read", "x those two")
    report("swath", ("uint16 GeoTIFF", "model", "tiles", "skipped", *times_header, "km2 a second", "peak MB"), rows)
