"""RISNet's box coding, and its detection losses."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from edgefuse.training.targets import Targets

_CENTRE_STEP, _SIZE_STEP = 0.1, 0.2
_MAX_LOG_SIZE = 4.0
_BEST_ANCHORS = 3
_FOCAL_ALPHA = 0.25


def moved(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Boxes (centre x, centre y, width, height) after predicted offsets."""
    centre = boxes[..., :2] + offsets[..., :2] * _CENTRE_STEP * boxes[..., 2:]
    return torch.cat([centre, boxes[..., 2:] * (offsets[..., 2:] * _SIZE_STEP).clamp(max=_MAX_LOG_SIZE).exp()], -1)


def corners(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def _offsets_to(anchors: Tensor, truth: Tensor) -> Tensor:
    centre, size = (truth[:, :2] + truth[:, 2:]) / 2, truth[:, 2:] - truth[:, :2]
    shift = (centre - anchors[:, :2]) / anchors[:, 2:] / _CENTRE_STEP
    return torch.cat([shift, (size / anchors[:, 2:]).log() / _SIZE_STEP], 1)


def _overlaps(truth: Tensor, anchors: Tensor) -> Tensor:
    boxes = corners(anchors)
    shared = (truth[:, None, 2:].minimum(boxes[:, 2:]) - truth[:, None, :2].maximum(boxes[:, :2])).clamp(min=0).prod(2)
    return shared / ((truth[:, 2:] - truth[:, :2]).prod(1)[:, None] + anchors[:, 2:].prod(1) - shared)


def stage_losses(
    scores: Tensor, offsets: Tensor, anchors: Tensor, targets: Targets, negative_below: float, positive_from: float
) -> tuple[Tensor, Tensor]:
    """One stage's focal and smooth-L1 losses, for each positive. Tensors are (image, anchor, ...)."""
    wanted, counted = torch.zeros_like(scores), torch.ones_like(scores[..., 0])
    regression, positives = offsets.new_zeros(()), 0
    for image in targets.sample.unique().tolist():
        truth, kinds = targets.boxes[targets.sample == image], targets.classes[targets.sample == image]
        overlaps = _overlaps(truth, anchors[image])
        # Each box also claims its best anchors, however poor: a small one may reach the threshold with none.
        best, claimed = overlaps.topk(_BEST_ANCHORS, 1)
        overlap, owner = overlaps.scatter(1, claimed, best + (best > 0)).max(0)
        positive = overlap >= positive_from
        counted[image] = positive | (overlap < negative_below)
        matched = truth[owner[positive]]
        wanted[image, positive, kinds[owner[positive]]] = 1
        goal = _offsets_to(anchors[image, positive], matched)
        regression = regression + functional.smooth_l1_loss(offsets[image, positive], goal, reduction="sum")
        positives += len(matched)
    right = torch.where(wanted > 0, scores, 1 - scores).clamp(min=1e-7)
    focal = -torch.where(wanted > 0, _FOCAL_ALPHA, 1 - _FOCAL_ALPHA) * (1 - right).square() * right.log()
    return (focal.sum(2) * counted).sum() / max(positives, 1), regression / max(positives, 1)
