"""RISNet's two sizes, and the parts that can be left out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edgefuse.training.recipe import Part, Recipe, RedundancyLoss

USUAL_REDUNDANCY: RedundancyLoss = "none"  # neither form gains accuracy in the ablation of docs/risnet.md


@dataclass(frozen=True)
class Preset:
    imagenet_weights: str
    bottleneck: bool
    blocks: tuple[int, ...]  # in each ResNet stage that is kept
    last_width: int  # of the one new block that makes the coarsest level
    gate_widths: tuple[int, ...]
    head_widths: tuple[int, ...]
    refine_width: int
    anchors_per_cell: int
    top_down: bool  # whether each level's head also sees the next coarser one


PRESETS = {
    "risnet": Preset(
        "timm/resnet50.a1_in1k", True, (3, 4, 6, 3), 256, (512, 1024, 2048, 2048), (256, 512, 512, 256), 96, 2, False
    ),
    "risnet-small": Preset("timm/resnet18.a1_in1k", False, (2, 2, 2), 128, (96, 96, 96), (96, 96, 96), 48, 4, True),
}


@dataclass(frozen=True)
class Design:
    preset: Literal["risnet", "risnet-small"]
    class_count: int
    without: tuple[Part, ...] = ()
    redundancy: RedundancyLoss = "paper"  # which is the form in weights that do not say


def redundancy_of(recipe: Recipe) -> RedundancyLoss:
    return "none" if "mutual-information" in recipe.without else recipe.redundancy or USUAL_REDUNDANCY
