"""What the runtime must know of a model. It travels in the ONNX file's metadata and in each engine's header."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edgefuse.core.errors import InputError

Sensor = Literal["optical", "sar", "ground"]
Precision = Literal["int8", "fp16", "fp32"]
LIGHTING = ("dark night", "weak light", "strong light", "day")
MODEL_VERSION = 1
DEFAULT_CONF, DEFAULT_IOU = 0.25, 0.45  # YOLOv5's: the least score that is reported, and the overlap of its NMS


@dataclass(frozen=True)
class ModelInfo:
    """Inputs are uint8 (1, height, width, channels). The output `detections` is (K, 6), best first: x1, y1, x2, y2,
    score, class. RISNet adds `lighting`: the chance of each of LIGHTING, then the RGB and infrared weights.
    A model of turned boxes adds `hulls`, (K, 3): each row's length, beam and angle.
    """

    architecture: str
    names: tuple[str, ...]
    size: tuple[int, int]  # height, width
    inputs: tuple[str, ...]
    channels: tuple[int, ...]
    weights: str  # where they came from, such as "best.pt (ema)"
    float_layers: tuple[str, ...]  # prefixes of the convolutions that INT8 leaves alone
    sensor: Sensor | None = None  # None: not known
    screen: bool = False  # whether featureless sea is skipped by default
    version: int = 0
    pixel_m: tuple[float, float] | None = None  # the finest and coarsest ground pixels that it works at; None: any
    max_zoom: float | None = None  # the most that training enlarged a small image; None: not known
    iou: float | None = None  # the overlap at which NMS drops a box; 1: it needs no NMS; None: the usual
    turned_nms: bool = False  # whether that overlap is of its hulls, and not of its upright boxes
    final_hulls: bool = False  # whether its hulls are reported as they come; if not, radar's are measured again

    def __post_init__(self) -> None:
        if self.version != MODEL_VERSION:
            raise InputError(f"model format {self.version} is not the {MODEL_VERSION} that this release reads")
