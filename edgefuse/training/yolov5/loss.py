"""YOLOv5's box coding, its target assignment and its box, object and class losses."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

STRIDES = (8, 16, 32)
MAX_ANCHOR_RATIO = 4.0  # the decoder cannot stretch an anchor further
_BOX_GAIN, _OBJECT_GAIN, _CLASS_GAIN = 0.05, 1.0, 0.5
_LEVEL_BALANCE = (4.0, 1.0, 0.4)
_HALF_STEPS = ((0.0, 0.0), (0.5, 0.0), (-0.5, 0.0), (0.0, 0.5), (0.0, -0.5))


def decode(logits: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """A box's centre from its cell's corner, in cells, and its size, in the anchors' unit."""
    doubled = logits.sigmoid() * 2
    return doubled[:, :2] - 0.5, doubled[:, 2:] * doubled[:, 2:] * anchors


def complete_iou(centre_a: Tensor, size_a: Tensor, centre_b: Tensor, size_b: Tensor) -> Tensor:
    """Row by row, IoU less penalties for distance and for aspect ratio (CIoU; Zheng et al., 2020)."""
    low_a, high_a = centre_a - size_a / 2, centre_a + size_a / 2
    low_b, high_b = centre_b - size_b / 2, centre_b + size_b / 2
    shared = (high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0).prod(1)
    iou = shared / (size_a.prod(1) + size_b.prod(1) - shared + 1e-7)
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
    cells = (centres[:, None] + centres.new_tensor(_HALF_STEPS)).floor().long()
    usable = (cells != cells[:, :1]).any(2)
    usable[:, 0] = True
    usable &= ((cells >= 0) & (cells < grid)).all(2)
    target, anchor, step = (fits[:, :, None] & usable[:, None]).nonzero(as_tuple=True)
    return target, anchor, cells[target, step]


def losses(levels: list[Tensor], anchors: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Weighted losses for a batch. `targets` rows are image number, class, x1, y1, x2, y2 in pixels."""
    box = presence = kind = targets.new_zeros(())
    for logits, stride, shapes, balance in zip(levels, STRIDES, anchors, _LEVEL_BALANCE, strict=True):
        logits = logits.float()
        _, rows, columns, count, fields = logits.shape
        centres = (targets[:, 2:4] + targets[:, 4:6]) / (2 * stride)
        sizes = (targets[:, 4:6] - targets[:, 2:4]) / stride
        target, anchor, cell = assign(centres, sizes, shapes, targets.new_tensor([columns, rows]))
        table = logits.reshape(-1, fields)
        quality = table.new_zeros(len(table))
        if len(target):
            index = ((targets[target, 0].long() * rows + cell[:, 1]) * columns + cell[:, 0]) * count + anchor
            chosen = table[index]
            overlap = complete_iou(*decode(chosen[:, :4], shapes[anchor]), centres[target] - cell, sizes[target])
            box = box + (1 - overlap).mean()
            quality.scatter_reduce_(0, index, overlap.detach().clamp(min=0), "amax")
            wanted = functional.one_hot(targets[target, 1].long(), fields - 5).float()
            kind = kind + functional.binary_cross_entropy_with_logits(chosen[:, 5:], wanted)
        presence = presence + balance * functional.binary_cross_entropy_with_logits(table[:, 4], quality)
    class_share = (levels[0].shape[-1] - 5) / 80  # the class loss is a mean over classes; its gain was set for 80
    return {"box": _BOX_GAIN * box, "object": _OBJECT_GAIN * presence, "class": _CLASS_GAIN * class_share * kind}
