"""RISNet: two streams, an illumination network that weighs them, and two-stage anchor heads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgefuse.core.columns import Rows
from edgefuse.imaging.lighting import lighting_class
from edgefuse.training.anchors import anchor_grid, anchors_in_grid, fit_anchors
from edgefuse.training.network import ConvNorm, Lesson, Network
from edgefuse.training.recipe import Recipe
from edgefuse.training.risnet.design import PRESETS, Design, Preset, redundancy_of
from edgefuse.training.risnet.loss import corners, moved, stage_losses
from edgefuse.training.risnet.redundancy import Redundancy
from edgefuse.training.risnet.streams import Streams, cameras
from edgefuse.training.targets import Targets

_STAGE_OVERLAPS = ((0.3, 0.5), (0.5, 0.7))  # negative below, positive from
_PRIOR = 0.01


class Illumination(nn.Module):
    """Logits of the lighting classes, darkest first, from a 56 x 56 copy of the RGB frame."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ConvNorm(3, 64, 3, 1, torch.relu), nn.MaxPool2d(3, 2, 1),
            ConvNorm(64, 32, 3, 1, torch.relu), nn.MaxPool2d(3, 2, 1), nn.Flatten(),
            nn.Linear(6272, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 64), nn.ReLU(), nn.Dropout(),
            nn.Linear(64, classes),
        )  # fmt: skip

    def forward(self, rgb: Tensor) -> Tensor:
        logits: Tensor = self.layers(functional.interpolate(rgb, (56, 56), mode="bilinear"))
        return logits - logits.mean(1, keepdim=True)  # so that the two weights add up to 1


class Predictions(NamedTuple):
    """Each is (image, anchor, ...)."""

    first_scores: Tensor
    first_offsets: Tensor
    second_scores: Tensor
    second_offsets: Tensor


class Level(nn.Module):
    """One level's gate and both of its stages."""

    def __init__(self, width: int, gate_width: int, head_width: int, preset: Preset, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.gate = ConvNorm(2 * width, gate_width, 1, 1, torch.relu)
        self.head = ConvNorm(gate_width, head_width, 3 if preset.top_down else 1, 1, torch.relu)
        joint, single, anchors = preset.refine_width, preset.refine_width // 2, preset.anchors_per_cell
        self.refine = nn.ModuleList(
            ConvNorm(inputs, outputs, 3, 1, torch.relu)
            for inputs, outputs in ((head_width, joint), (width, single), (width, single))
        )
        reads = {"first_scores": head_width, "first_offsets": head_width, "second_offsets": 2 * joint}
        reads |= {"rgb_scores": joint + single, "infrared_scores": joint + single}
        self.out = nn.ModuleDict()
        for name, inputs in reads.items():
            scoring = name.endswith("scores")
            self.out[name] = conv = nn.Conv2d(inputs, anchors * (classes if scoring else 4), 3, 1, 1)
            nn.init.normal_(conv.weight, std=0.01)
            conv.bias = nn.Parameter(torch.full([conv.out_channels], math.log(_PRIOR / (1 - _PRIOR)) * scoring))

    def _table(self, name: str, *maps: Tensor) -> Tensor:
        values = self.out[name](torch.cat(maps, 1) if len(maps) > 1 else maps[0]).permute(0, 2, 3, 1).float()
        if name.endswith("scores"):
            return torch.sigmoid(values.reshape(values.shape[0], -1, self.classes))
        return torch.reshape(values, (values.shape[0], -1, 4))

    def forward(self, fused: Tensor, rgb: Tensor, infrared: Tensor, rgb_weight: Tensor) -> Predictions:
        x = self.head(fused)
        joint, colour, heat = (layer(source) for layer, source in zip(self.refine, (x, rgb, infrared), strict=True))
        by_rgb, by_infrared = self._table("rgb_scores", joint, colour), self._table("infrared_scores", joint, heat)
        return Predictions(
            self._table("first_scores", x),
            self._table("first_offsets", x),
            rgb_weight * by_rgb + (1 - rgb_weight) * by_infrared,
            self._table("second_offsets", joint, colour, heat),
        )


class RisNet(Network):
    architectures, design_type, own_keys = tuple(PRESETS), Design, ("without", "redundancy", "backbone")
    # No mosaics, which would give one sample several lightings.
    defaults = {"sensor": "ground", "mosaic": 0.0, "batch": 8, "steps": 2000}  # noqa: RUF012
    paper = {  # noqa: RUF012
        "optimizer": "adam", "rate": 1e-5, "epochs": 30, "batch": 8, "crop": 640, "schedule": "drops",
        "redundancy": "paper",
    }  # fmt: skip

    inputs, channels, output_names = ("rgb", "infrared"), (3, 1), ("detections", "lighting")
    pretrained_layers = ("streams.rgb.", "streams.infrared.")
    anchors: Tensor  # (level, anchor, width and height) in pixels

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, self.architecture = design, design.preset
        preset = PRESETS[design.preset]
        self.streams = Streams(preset, "channel-attention" not in design.without)
        self.illumination = Illumination(2 if "lighting-classes" in design.without else 4)
        widths = self.streams.widths
        self.levels = nn.ModuleList(
            Level(*sizes, preset, design.class_count)
            for sizes in zip(widths, preset.gate_widths, preset.head_widths, strict=True)
        )
        self.redundancy = Redundancy(
            "none" if "mutual-information" in design.without else design.redundancy, widths[:-1]
        )
        self.float_layers = ("illumination.", *(f"levels.{number}.out." for number in range(len(widths))))
        shapes = torch.full((len(widths), preset.anchors_per_cell, 2), 32.0)
        self.register_buffer("anchors", shapes * 2 ** torch.arange(len(widths)).view(-1, 1, 1))

    @classmethod
    def design_for(cls, recipe: Recipe, class_count: int) -> Design:
        preset: Any = recipe.architecture
        return Design(preset, class_count, recipe.without, redundancy_of(recipe))

    def begin(self, recipe: Recipe) -> None:
        if recipe.backbone != "none":
            self.streams.load_imagenet(recipe.backbone)

    def recover(self, constants: Mapping[str, Tensor], size: tuple[int, int]) -> dict[str, Tensor]:
        grid = max((tensor for tensor in constants.values() if tensor.shape[1:] == (4,)), key=len)
        coarsest_first = [8 << number for number in reversed(range(len(self.levels)))]
        anchors = anchors_in_grid(grid, size, coarsest_first, self.anchors.shape[1]).flip(0)
        return {"anchors": anchors}

    def fit_to_objects(self, sizes: Rows) -> None:
        self.anchors.copy_(fit_anchors(sizes, self.anchors))

    def forward(self, rgb: Tensor, infrared: Tensor) -> tuple[Predictions, Tensor, Tensor, Tensor, list[Tensor]]:
        """Predictions, their anchors, the lighting logits, the RGB weight, and each level's RGB and infrared maps."""
        logits = self.illumination(rgb).float()
        weight = logits[:, int(logits.shape[1]) // 2 :].sum(1).sigmoid()
        if "illumination" in self.design.without:
            weight = weight * 0 + 0.5
        maps, per_map = self.streams(rgb, infrared), weight[:, None, None, None]
        found, grids, coarser = [], [], None
        for number, level in reversed(list(enumerate(self.levels))):
            assert isinstance(level, Level)
            gated = per_map * maps[number][0], (1 - per_map) * maps[number][1]
            fused = level.gate(torch.cat(gated, 1))
            if coarser is not None and self.streams.preset.top_down:
                fused = fused + functional.interpolate(coarser, scale_factor=2.0)
            coarser = fused
            found.append(level(fused, *gated, weight[:, None, None]))
            grids.append(anchor_grid(fused.shape[2:], 8 << number, self.anchors[number]))
        joined = Predictions(*(torch.cat(parts, 1) for parts in zip(*found, strict=True)))
        return joined, torch.cat(grids)[:, :4], logits, weight, maps

    def learn(self, images: list[Tensor], targets: Targets) -> Lesson:
        rgb, infrared = cameras(images, self.design.without)
        found, anchors, logits, _, maps = self(rgb, infrared)
        anchors = anchors.expand(len(rgb), -1, -1)
        refined = moved(anchors, found.first_offsets.detach())
        first = stage_losses(found.first_scores, found.first_offsets, anchors, targets, *_STAGE_OVERLAPS[0])
        second = stage_losses(found.second_scores, found.second_offsets, refined, targets, *_STAGE_OVERLAPS[1])
        thumbnails = (rgb[:, :, ::4, ::4] * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        lighting = torch.tensor([lighting_class(image) * logits.shape[1] // 4 for image in thumbnails])
        named = {"class": first[0] + second[0], "box": first[1] + second[1]}
        named["lighting"] = functional.cross_entropy(logits, lighting.to(logits.device))
        return Lesson(named | self.redundancy.losses(maps))

    def outputs(self, images: list[Tensor], count: int) -> tuple[Tensor, ...]:
        found, anchors, logits, weight, _ = self(*cameras(images, self.design.without))
        table = (found.first_scores * found.second_scores)[0]
        scores, best = table.amax(1).topk(min(count, int(table.shape[0])))
        boxes = moved(moved(anchors[best], found.first_offsets[0][best]), found.second_offsets[0][best])
        kind = table[best].argmax(1, keepdim=True).to(scores.dtype)
        # The geometric mean ranks as the product does, on a scale that the usual thresholds suit.
        rows = torch.cat([corners(boxes), scores[:, None].sqrt(), kind], 1)
        chances = logits.softmax(1)[0]
        if "lighting-classes" in self.design.without:
            chances = torch.cat([chances[:1], 0 * chances, chances[1:]])
        return rows, torch.cat([chances, weight, 1 - weight])
