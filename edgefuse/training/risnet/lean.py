"""RISNet for a satellite's RGB and near infrared: its attention, gates and loss, on two of the lean network's streams.

It has no lighting network, since near infrared is sunlight too, and a dark sea says nothing of which camera to trust.
The head is the lean one, which gives hulls and keeps moored ships apart.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edgefuse.training.lean import coding
from edgefuse.training.lean import network as lean
from edgefuse.training.network import ConvNorm, Lesson, Network
from edgefuse.training.recipe import Part, Recipe, RedundancyLoss
from edgefuse.training.risnet.design import redundancy_of
from edgefuse.training.risnet.redundancy import Redundancy
from edgefuse.training.risnet.streams import Attention, cameras
from edgefuse.training.targets import Targets


@dataclass(frozen=True)
class Design(lean.Design):
    without: tuple[Part, ...] = ()
    redundancy: RedundancyLoss = "none"


def _gate(width: int) -> nn.Conv2d:
    """Joins a level's two maps. It starts as their mean, so that a network taken from a lean one works at once."""
    gate = nn.Conv2d(2 * width, width, 1)
    gate.weight = nn.Parameter(torch.eye(width).repeat(1, 2)[..., None, None] / 2)
    gate.bias = nn.Parameter(torch.zeros(width))
    return gate


class LeanRisNet(lean.Lean):
    """The lean network's own stem and stages are the RGB stream."""

    architectures, design_type = ("risnet-lean",), Design
    own_keys, starts_from = ("without", "redundancy"), ("lean",)

    architecture, inputs = "risnet-lean", ("rgb", "infrared")

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.channels = (3, 1)
        stem, *widths = design.widths
        self.infrared_stem = ConvNorm(1, stem, 8, 4, torch.relu)
        self.infrared_stages = nn.ModuleList(map(lean.Stage, design.widths, widths))
        learned = "channel-attention" not in design.without
        self.attention = nn.ModuleList(Attention(width, learned) for width in widths[:-1])
        self.gates = nn.ModuleList(map(_gate, widths))
        self.redundancy = Redundancy(design.redundancy, widths[:-1])

    @classmethod
    def design_for(cls, recipe: Recipe, class_count: int) -> Design:
        return Design(class_count, without=recipe.without, redundancy=redundancy_of(recipe))

    def take_weights(self, earlier: Network) -> None:
        """From a lean network, both streams start as its one; the infrared stream takes its image for a grey one."""
        super().take_weights(earlier)
        if not isinstance(earlier, LeanRisNet):
            stem = self.stem.state_dict()
            self.infrared_stem.load_state_dict(stem | {"conv.weight": stem["conv.weight"].sum(1, keepdim=True)})
            self.infrared_stages.load_state_dict(self.stages.state_dict())

    def streams(self, images: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each level's unmixed RGB and infrared maps, from stride 8 up."""
        rgb, infrared = cameras(images, self.design.without)
        mixed = self.stem(rgb), self.infrared_stem(infrared)
        levels = []
        for number, (rgb_stage, infrared_stage) in enumerate(zip(self.stages, self.infrared_stages, strict=True)):
            levels.append((rgb_stage(mixed[0]), infrared_stage(mixed[1])))
            if number < len(self.attention):
                mixed = self.attention[number](*levels[-1])
        return levels

    def _maps(self, levels: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        fused = [torch.relu(gate(torch.cat(pair, 1))) for gate, pair in zip(self.gates, levels, strict=True)]
        return self.maps_of(*fused)

    def learn(self, images: list[Tensor], targets: Targets) -> Lesson:
        levels = self.streams(images)
        losses, presence = coding.lesson(*self._maps(levels), targets)
        return Lesson(losses | self.redundancy.losses(levels), presence)

    def outputs(self, images: list[Tensor], count: int) -> tuple[Tensor, ...]:
        return coding.decode(*self._maps(self.streams(images)), count)
