"""Ultralytics' package, as the benchmarks load it. It and its weights are AGPL, and are not in the repository."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from bench.common import OUT

WEIGHTS = OUT / "yolo"


def yolo_class() -> Any:
    """Its YOLO class, with its settings kept out of the user's home and its analytics and downloads off."""
    os.environ |= {"YOLO_CONFIG_DIR": str(WEIGHTS), "YOLO_VERBOSE": "false"}
    import ultralytics

    ultralytics.settings.update(sync=False)
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # else it downloads this font to check a data set
    return ultralytics.YOLO


def calibration_set(images: Sequence[Path], names: dict[int, str], parent: Path) -> str:
    """A copy of the images as a data set, since Ultralytics calibrates on one and writes a cache beside it."""
    folder = parent / "calibration"
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for image in images:
        shutil.copyfile(image, folder / "images" / image.name)
        (folder / "labels" / f"{image.stem}.txt").touch()
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images", "names": names}))
    return str(folder / "data.yaml")
