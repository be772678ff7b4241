"""A training batch: its images, what a network should find in them, and where their pixels came from."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

CELL_PX = 8  # of the maps on which false alarms are traced back to their images


class Targets(NamedTuple):
    """One row an object, in the pixels of its sample."""

    sample: Tensor  # its image's place in the batch
    classes: Tensor
    boxes: Tensor  # x1, y1, x2, y2
    hulls: Tensor  # length, beam, angle; of anything but a ship, its box
    shape_trust: Tensor  # from 1 for a drawn outline to 0 for a label that shows only presence
    unlabelled_below: Tensor  # one a sample: the length under which its objects may have no label

    def to(self, device: torch.device) -> Targets:
        return Targets(*(column.to(device, non_blocking=True) for column in self))


class Batch(NamedTuple):
    images: Tensor  # uint8 (sample, H, W, channels), with every input's channels side by side
    targets: Targets
    origins: Tensor  # (sample, row, column, 3): each cell's image number, x and y there; -1 if it is not background
