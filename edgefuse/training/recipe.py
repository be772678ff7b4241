"""The settings of a training run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from edgefuse.core.errors import InputError
from edgefuse.core.model_info import Sensor
from edgefuse.core.schema import within

Part = Literal["mutual-information", "channel-attention", "lighting-classes", "illumination", "rgb", "infrared"]
RedundancyLoss = Literal["gaussian", "paper", "none"]


@dataclass(frozen=True)
class Recipe:
    """Everything that decides what a run learns, so a run resumes only under the recipe that began it."""

    architecture: str
    steps: int = 6000
    epochs: int | None = None  # in place of steps: this many samples for each image
    batch: int = 16
    size: int = 640  # the side of the network's input at inference
    crop: int = 192  # the side of a training sample
    mosaic: float = 0.5  # the chance, on each axis, that a sample is cut in two
    flip: float = 0.5  # the chance of each mirroring
    box_gain: float = 1.0  # on the box loss, which crops full of objects drown in the other losses
    sensor: Sensor = "optical"  # picks the augmentation; "ground" is a camera that has an up
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    rate: float | None = None  # None: the optimiser's usual one
    schedule: Literal["linear", "drops"] = "linear"
    weights: str | None = None  # a checkpoint, model or reference model to fine-tune
    backbone: str | None = None  # RISNet's ImageNet weights: a folder, a name on huggingface.co, or "none"
    without: tuple[Part, ...] = ()  # RISNet's parts to leave out
    redundancy: RedundancyLoss | None = None  # RISNet's mutual-information loss; None: the starting point's, or usual
    holdout: float = 0.05  # the share of train that chooses the checkpoint
    checks: int = 8  # how many times the run is scored
    seed: int = 0
    pixel_m: tuple[float, float] | None = None  # images of known scale are resampled to between these ground pixels
    max_zoom: float = 2.0  # an overhead image smaller than the input is enlarged up to this

    def __post_init__(self) -> None:
        for name in ("steps", "epochs", "batch", "checks"):
            within(name, getattr(self, name), 1)
        for name in ("size", "crop"):
            if getattr(self, name) % 32 or getattr(self, name) < 64:
                raise InputError(f"{name} must be a multiple of 32, from 64 up")
        within("holdout", self.holdout, 0.001, 0.5)
        within("mosaic", self.mosaic, 0, 1)
        within("flip", self.flip, 0, 1)
        within("rate", self.rate, 1e-12)
        within("box_gain", self.box_gain, 0.01, 100)
        within("max_zoom", self.max_zoom, 1, 16)
        if self.pixel_m and not 0 < self.pixel_m[0] <= self.pixel_m[1]:
            raise InputError("pixel_m must be the finest and then the coarsest, in metres above 0")
        within("seed", self.seed, 0)
        if {"rgb", "infrared"} <= set(self.without):
            raise InputError("RISNet needs at least one camera")

    def steps_for(self, images: int) -> int:
        return self.steps if self.epochs is None else math.ceil(self.epochs * images / self.batch)
