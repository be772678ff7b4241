"""YOLOv5's box coding, its target assignment and its box, object and class losses."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from edgefuse.core.columns import BOTTOM_RIGHT, TOP_LEFT
from edgefuse.training.network import Lesson
from edgefuse.training.targets import Targets

STRIDES = (8, 16, 32)
OBJECT, CLASSES = 4, 5  # an anchor's fields: x, y, width and height, then these
MAX_ANCHOR_RATIO = 4.0  # the decoder cannot stretch an anchor further
_BOX_GAIN, _OBJECT_GAIN, _CLASS_GAIN = 0.05, 1.0, 0.5
_LEVEL_BALANCE = (4.0, 1.0, 0.4)
_LOOSE_QUALITY = 0.7  # the overlap that a ship of unknown size is taken to reach
_HALF_STEPS = ((0.0, 0.0), (0.5, 0.0), (-0.5, 0.0), (0.0, 0.5), (0.0, -0.5))


def decode(logits: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """A box's centre from its cell's corner, in cells, and its size, in the anchors' unit."""
    doubled = logits.sigmoid() * 2
    return doubled[:, :2] - 0.5, doubled[:, 2:] * doubled[:, 2:] * anchors


def _area(sizes: Tensor) -> Tensor:
    width, height = sizes.unbind(1)
    return width * height  # the gradient of `prod` makes a GPU wait


def complete_iou(centre_a: Tensor, size_a: Tensor, centre_b: Tensor, size_b: Tensor) -> Tensor:
    """Row by row, IoU less penalties for distance and for aspect ratio (CIoU; Zheng et al., 2020)."""
    low_a, high_a = centre_a - size_a / 2, centre_a + size_a / 2
    low_b, high_b = centre_b - size_b / 2, centre_b + size_b / 2
    shared = _area((high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0))
    iou = shared / (_area(size_a) + _area(size_b) - shared + 1e-7)
    diagonal = (high_a.maximum(high_b) - low_a.minimum(low_b)).square().sum(1) + 1e-7
    skew = (2 / math.pi * (torch.atan2(*size_a.unbind(1)) - torch.atan2(*size_b.unbind(1)))).square()
    weight = (skew / (1 - iou + skew + 1e-7)).detach()
    return iou - (centre_a - centre_b).square().sum(1) / diagonal - weight * skew


def assign(centres: Tensor, sizes: Tensor, anchors: Tensor, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (target, anchor, cell x and y) of each positive on one level. All lengths are in cells.

    A target goes to every anchor of roughly its shape, in its own cell and the two nearest neighbours.
    """
    ratio = sizes[:, None] / anchors
    fits = ratio.maximum(1 / ratio).amax(2) < MAX_ANCHOR_RATIO
    cells = (centres[:, None] + torch.tensor(_HALF_STEPS).to(centres, non_blocking=True)).floor().long()
    usable = (cells != cells[:, :1]).any(2)
    usable[:, 0] = True
    usable &= ((cells >= 0) & (cells < grid)).all(2)
    target, anchor, step = (fits[:, :, None] & usable[:, None]).nonzero(as_tuple=True)
    return target, anchor, cells[target, step]


def lesson(levels: list[Tensor], anchors: Tensor, targets: Targets) -> Lesson:
    """Weighted losses for a batch, from each level's (sample, row, column, anchor, field) logits."""
    box = objectness = kind = targets.boxes.new_zeros(())
    presence = targets.boxes.new_zeros(levels[0].shape[:3])
    top_left, bottom_right = targets.boxes[:, TOP_LEFT], targets.boxes[:, BOTTOM_RIGHT]
    for logits, stride, shapes, balance in zip(levels, STRIDES, anchors, _LEVEL_BALANCE, strict=True):
        logits = logits.float()
        _, rows, columns, count, fields = logits.shape
        centres, sizes = (top_left + bottom_right) / (2 * stride), (bottom_right - top_left) / stride
        grid = torch.tensor([columns, rows]).to(centres, non_blocking=True)
        target, anchor, cell = assign(centres, sizes, shapes, grid)
        judged = _is_judged(logits, shapes * stride, targets)
        scores = (logits[..., OBJECT].detach().sigmoid() * judged).amax(3)
        presence = presence.maximum(functional.interpolate(scores[:, None], presence.shape[1:])[:, 0])
        table, judged = logits.reshape(-1, fields), judged.flatten().float()
        quality = table.new_zeros(len(table))
        if len(target):
            index = ((targets.sample[target] * rows + cell[:, 1]) * columns + cell[:, 0]) * count + anchor
            chosen, sized = table[index], targets.shape_trust[target] > 0
            centre, size = decode(chosen[:, :OBJECT], shapes[anchor])
            size = torch.where(sized[:, None], size, sizes[target])  # a loose label teaches only the centre
            overlap = complete_iou(centre, size, centres[target] - cell, sizes[target])
            box = box + (1 - overlap).mean()
            quality.scatter_reduce_(0, index, torch.where(sized, overlap.detach().clamp(min=0), _LOOSE_QUALITY), "amax")
            judged.index_fill_(0, index, 1)
            wanted = functional.one_hot(targets.classes[target], fields - CLASSES).float()
            kind = kind + functional.binary_cross_entropy_with_logits(chosen[:, CLASSES:], wanted)
        objectness = objectness + balance * functional.binary_cross_entropy_with_logits(
            table[:, OBJECT], quality, judged
        )
    class_share = (levels[0].shape[-1] - CLASSES) / 80  # the class loss is a mean over classes; its gain was set for 80
    losses = {"box": _BOX_GAIN * box, "object": _OBJECT_GAIN * objectness, "class": _CLASS_GAIN * class_share * kind}
    return Lesson(losses, presence)


def _is_judged(logits: Tensor, anchors_px: Tensor, targets: Targets) -> Tensor:
    """(sample, row, column, anchor): false where the network sees something too short to have been given a label."""
    longer_side = ((2 * logits[..., 2:OBJECT].detach().sigmoid()).square() * anchors_px).amax(4)
    return longer_side >= targets.unlabelled_below.view(-1, 1, 1, 1)
