"""A small detector of ships, made for INT8 and for a DLA: only convolutions, ReLU, sums and nearest resizing.

One wide stem takes the image to a quarter of its size, where further layers would be dear. The head reads the map of
stride 8, and answers for each of a cell's four quarters, so that ships moored side by side stay apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgefuse.training.lean import coding
from edgefuse.training.network import ConvNorm, Lesson, Network
from edgefuse.training.recipe import Recipe
from edgefuse.training.targets import Targets

_QUARTERS_A_SIDE = 2
_PRIOR = 0.01  # the score that training starts from


@dataclass(frozen=True)
class Design:
    class_count: int
    channels: int = 3
    widths: tuple[int, int, int, int] = (32, 48, 64, 96)  # at strides 4, 8, 16 and 32


class Stage(nn.Module):
    """Halves the map, then one residual block."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down = ConvNorm(inputs, width, 3, 2, torch.relu)
        self.first, self.second = ConvNorm(width, width, 3, 1, torch.relu), ConvNorm(width, width, 3, 1, None)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return torch.relu(self.second(self.first(x)) + x)


class Merge(nn.Module):
    """Adds a coarser map's context to a finer one."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.narrow, self.mix = ConvNorm(coarse, fine, 1, 1, torch.relu), ConvNorm(fine, fine, 3, 1, torch.relu)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        mixed: Tensor = self.mix(functional.interpolate(self.narrow(coarse), scale_factor=2.0) + fine)
        return mixed


class Lean(Network):
    architectures: ClassVar[tuple[str, ...]] = ("lean",)
    design_type: ClassVar[Any] = Design
    defaults = {"crop": 128, "batch": 32, "mosaic": 0.15, "rate": 8e-3, "max_zoom": 1.0}  # noqa: RUF012
    candidates = 1000  # one a ship, since only peaks leave the graph

    inputs: tuple[str, ...] = ("image",)
    architecture, output_names, float_layers = "lean", ("detections", "hulls"), ("head.",)

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.channels: tuple[int, ...] = (design.channels,)
        stem, fine, medium, coarse = design.widths
        self.stem = ConvNorm(design.channels, stem, 8, 4, torch.relu)
        self.stages = nn.ModuleList([Stage(stem, fine), Stage(fine, medium), Stage(medium, coarse)])
        self.merges = nn.ModuleList([Merge(coarse, medium), Merge(medium, fine)])
        quarters = _QUARTERS_A_SIDE**2
        scores, shapes = nn.Conv2d(fine, quarters * design.class_count, 1), nn.Conv2d(fine, quarters * coding.FIELDS, 1)
        self.head = nn.ModuleDict({"scores": scores, "shapes": shapes})
        for layer, bias in ((scores, math.log(_PRIOR / (1 - _PRIOR))), (shapes, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            layer.bias = nn.Parameter(torch.full([layer.out_channels], bias))

    @classmethod
    def design_for(cls, recipe: Recipe, class_count: int) -> Design:
        return Design(class_count, 1 if recipe.sensor == "sar" else 3)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """At stride 4: each class's logit, and the fields of `coding`."""
        fine = self.stages[0](self.stem(image))
        medium = self.stages[1](fine)
        return self.maps_of(fine, medium, self.stages[2](medium))

    def maps_of(self, fine: Tensor, medium: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """The top-down path and the head."""
        features = self.merges[1](self.merges[0](coarse, medium), fine)
        scores, shapes = (functional.pixel_shuffle(layer(features), _QUARTERS_A_SIDE) for layer in self.head.values())
        return scores.float(), shapes.float()

    def learn(self, images: list[Tensor], targets: Targets) -> Lesson:
        logits, shapes = self(images[0])
        return coding.lesson(logits, shapes, targets)

    def outputs(self, images: list[Tensor], count: int) -> tuple[Tensor, ...]:
        logits, shapes = self(images[0])
        return coding.decode(logits, shapes, count)
