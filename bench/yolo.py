"""Ultralytics' package, as the benchmarks load it. It and its weights are AGPL, and are not in the repository."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from bench.common import OUT, ROOT
from edgefuse.core.columns import BOX, COLUMNS, Rows
from edgefuse.core.model_info import ModelInfo
from edgefuse.datasets.dataset import Dataset
from edgefuse.imaging.reading import ImageLike, open_raster
from edgefuse.imaging.scene import AUTOMATIC, Pixels, Scene, with_channels
from edgefuse.models.model_file import read_model
from edgefuse.models.reference import reference_models
from edgefuse.tiling.letterbox import PAD_GREY
from edgefuse.tiling.scale import choose_scale
from edgefuse.tiling.views import ViewSettings

WEIGHTS = OUT / "yolo"
SHIP_PEER = WEIGHTS / "ships" / "yolo26n.pt"  # `peer_training` makes it
SIDE = 640  # of its input, as of ours
_CALIBRATION_SETS = ("sentinel2-ports", "planet", "airbus", "masati")
_CALIBRATION_IMAGES_A_SET = 32  # about 100 in all, as our own tables have


def yolo_class() -> Any:
    """Its YOLO class, with its settings kept out of the user's home and its analytics and downloads off."""
    os.environ |= {"YOLO_CONFIG_DIR": str(WEIGHTS), "YOLO_VERBOSE": "false", "YOLO_OFFLINE": "true"}
    import torchvision  # noqa: F401  # Ultralytics takes its faster NMS only if it is imported already
    import ultralytics

    ultralytics.settings.update(sync=False)
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # else it downloads this font to check a data set
    return ultralytics.YOLO


def int8_export(checkpoint: Path, images: Iterable[Pixels], size: tuple[int, int], *, end_to_end: bool) -> Path:
    """The folder of a checkpoint's own INT8 export for OpenVINO, calibrated on these RGB images.

    It is kept for the next run, under the hash of the weights and the images.
    """
    images = list(images)
    digest = hashlib.sha256(checkpoint.read_bytes() + b"".join(image.tobytes() for image in images)).hexdigest()[:12]
    head = "end-to-end" if end_to_end else "nms"
    folder = WEIGHTS / "exports" / f"{checkpoint.stem}-{digest}-{size[0]}x{size[1]}-{head}_openvino_model"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            model = yolo_class()(shutil.copy(checkpoint, scratch))  # it exports beside the weights
            data = _calibration_set(images, model.names, Path(scratch))
            nms = False if end_to_end else None  # True would put NMS inside the graph
            Path(model.export(format="openvino", quantize=8, data=data, imgsz=size, nms=nms)).rename(folder)
    return folder


def _calibration_set(images: Iterable[Pixels], names: dict[int, str], folder: Path) -> str:
    """Ultralytics calibrates only on a data set."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / "images" / f"{number}.png"), image[..., ::-1])
        (folder / "labels" / f"{number}.txt").touch()
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images", "names": names}))
    return str(folder / "data.yaml")


@cache
def ship_export(checkpoint: Path = SHIP_PEER, *, end_to_end: bool = True) -> Path:
    """`int8_export` of a ship detector, calibrated on the train splits."""
    return int8_export(checkpoint, _training_tiles(), (SIDE, SIDE), end_to_end=end_to_end)


def _training_tiles() -> Iterator[Pixels]:
    for name in _CALIBRATION_SETS:
        items = Dataset(ROOT / "engines" / "data" / f"{name}.yaml").split("train")
        step = max(1, len(items) // _CALIBRATION_IMAGES_A_SET)
        for item in items[::step][:_CALIBRATION_IMAGES_A_SET]:
            pixels, _ = as_we_see_it(item.path, item.pixel_m)
            yield _padded(pixels[:SIDE, :SIDE])


def as_we_see_it(image: ImageLike, pixel_m: float | None = None) -> tuple[Pixels, tuple[float, float]]:
    """A whole image in RGB, stretched and resampled as for `lean-optical`; and its enlargement, across and down."""
    with closing(open_raster(image)) as raster:
        across, down = choose_scale(raster, _our_model(), pixel_m).gains
        scene = Scene(raster, AUTOMATIC, "optical")
        pixels = with_channels(scene.read(scene.whole)[0], 3)
    if (across, down) != (1, 1):
        method = cv2.INTER_AREA if across < 1 else cv2.INTER_LINEAR
        pixels = np.asarray(cv2.resize(pixels, None, fx=across, fy=down, interpolation=method), np.uint8)
    return pixels, (across, down)


@cache
def _our_model() -> ModelInfo:
    return read_model(reference_models()["lean-optical"][0])[1]


def _padded(pixels: Pixels) -> Pixels:
    """At least a tile in size. Ultralytics would enlarge a smaller image, and so change its ground scale."""
    below, beside = (max(0, SIDE - side) for side in pixels.shape[:2])
    if not below and not beside:
        return pixels
    padded = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=(PAD_GREY,) * 3)
    return np.asarray(padded, np.uint8)


class Sahi:
    """SAHI over a YOLO in INT8 on OpenVINO, with our stretch, ground scale, tile size and overlap.

    It is spared its default second pass over the whole image shrunk, which costs time and shows ships at a scale that
    they were not trained at.
    """

    def __init__(self, checkpoint: Path = SHIP_PEER, *, end_to_end: bool = True) -> None:
        from sahi.models.ultralytics import UltralyticsDetectionModel

        loaded = yolo_class()(ship_export(checkpoint, end_to_end=end_to_end), task="detect")
        self._model = UltralyticsDetectionModel(model=loaded, device="cpu", image_size=SIDE)

    def __call__(self, image: ImageLike, pixel_m: float | None = None, conf: float = 0.25) -> Rows:
        """From a file or an array to its detections, in the image's own pixels."""
        from sahi.predict import get_sliced_prediction

        pixels, gains = as_we_see_it(image, pixel_m)
        overlap = ViewSettings().overlap / SIDE
        found = get_sliced_prediction(
            _padded(pixels),
            self._model,
            slice_height=SIDE,
            slice_width=SIDE,
            overlap_height_ratio=overlap,
            overlap_width_ratio=overlap,
            perform_standard_pred=False,
            postprocess_type="NMS",  # its default joins faint boxes into strong ones, and so moves their centres
            confidence_threshold=conf,
            verbose=0,
        ).object_prediction_list
        rows = np.reshape([[*one.bbox.to_xyxy(), one.score.value, one.category.id] for one in found], (-1, COLUMNS))
        rows[:, BOX] /= gains * 2
        return rows
