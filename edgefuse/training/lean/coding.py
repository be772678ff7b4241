"""What the lean network's maps mean, and the losses that teach them.

A ship is a hill of score that lies along its hull and peaks at its centre. Each cell on the hill tells the way to that
centre, the logarithms of the length and beam, and the doubled angle, which is the same whichever end is the bow.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from edgefuse.core.columns import ANGLE, BEAM, BOTTOM_RIGHT, LENGTH, TOP_LEFT
from edgefuse.training.network import Lesson
from edgefuse.training.ship_shapes import extent
from edgefuse.training.targets import CELL_PX, Targets

STRIDE = 4
FIELDS = 6
_OFFSET, _SIZE, _AXIS = slice(0, 2), slice(2, 4), slice(4, 6)
_OFFSET_UNIT_PX = 8.0
_USUAL_LENGTH_PX, _USUAL_BEAM_PX = 30.0, 7.0  # what sizes of 0 stand for
_MAX_LOG_SIZE = 3.0
_SPREAD_ALONG, _SPREAD_ACROSS, _LEAST_SPREAD_PX = 1 / 7, 1 / 3, 2.4  # a hill's deviations, in lengths and in beams
_FOOT = 0.05  # of a hill, below which a cell is background
_SHAPE_FROM = 0.3  # of a hill, above which a cell learns its ship's shape
_USUAL_HILL_CELLS = 8.0
_SHAPE_GAIN = 0.3
# A focal loss of power 2 is least where the logit is the true log odds over about 2.7. Crops also hold far more
# ships than scenes do. These two turn a logit back into a score on the other detectors' scale.
_SCORE_SLOPE, _SCORE_OFFSET = 2.7, -1.1
_FAINTEST_PEAK = -3.0  # the logit of a score of 0.0001. Empty sea has thousands of fainter ones.
_NOT_A_PEAK = -100.0  # the logit given to any other cell


def _cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(cells, 2): x and y, row by row."""
    ys, xs = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return (torch.stack([xs, ys], 2).flatten(0, 1) + 0.5) * STRIDE


def _hills(targets: Targets, offsets: Tensor) -> Tensor:
    """(object, cell): each object's hill, with a peak of 1, from the offsets between its centre and every cell."""
    angle = targets.hulls[:, ANGLE, None].deg2rad()
    along = offsets[..., 0] * angle.cos() + offsets[..., 1] * angle.sin()
    across = offsets[..., 1] * angle.cos() - offsets[..., 0] * angle.sin()
    along = along / (targets.hulls[:, LENGTH, None] * _SPREAD_ALONG).clamp(min=_LEAST_SPREAD_PX)
    across = across / (targets.hulls[:, BEAM, None] * _SPREAD_ACROSS).clamp(min=_LEAST_SPREAD_PX)
    distance = (along.square() + across.square()) / 2
    return (distance.amin(1, keepdim=True) - distance).clamp(min=-20).exp()


def lesson(logits: Tensor, shapes: Tensor, targets: Targets) -> Lesson:
    scores = logits.detach().amax(1).sigmoid() * is_judged(shapes, targets)
    return Lesson(losses(logits, shapes, targets), functional.max_pool2d(scores, CELL_PX // STRIDE))


def is_judged(shapes: Tensor, targets: Targets) -> Tensor:
    """(sample, row, column): false where the network sees something too short to have been given a label."""
    length = shapes[:, _SIZE.start].detach().exp() * _USUAL_LENGTH_PX
    return length >= targets.unlabelled_below[:, None, None]


def losses(logits: Tensor, shapes: Tensor, targets: Targets) -> dict[str, Tensor]:
    """The quality focal loss (Li et al., 2020) on scores, and L1 on shapes; both for each sample."""
    samples, classes, rows, columns = logits.shape
    centres = (targets.boxes[:, TOP_LEFT] + targets.boxes[:, BOTTOM_RIGHT]) / 2
    offsets = centres[:, None] - _cell_centres(rows, columns, logits.device)
    hills = _hills(targets, offsets)
    owner, cell = (hills > _FOOT).nonzero(as_tuple=True)
    height = hills[owner, cell]
    place = (targets.sample[owner] * classes + targets.classes[owner]) * rows * columns + cell
    wanted = logits.new_zeros(logits.numel()).scatter_reduce_(0, place, height, "amax")
    (highest,) = torch.where(height >= wanted[place])  # where hills meet, a cell belongs to the higher
    owner, cell, height, place = owner[highest], cell[highest], height[highest], place[highest]

    weights = is_judged(shapes, targets)[:, None].expand_as(logits).flatten().float()
    weights[place] = (_USUAL_HILL_CELLS / hills.sum(1)).sqrt()[owner]  # so that a small ship counts nearly as a large
    flat = logits.flatten()
    errors = functional.binary_cross_entropy_with_logits(flat, wanted, reduction="none")
    score_loss = (weights * errors * (flat.sigmoid() - wanted).square()).sum()

    (on_top,) = torch.where(height > _SHAPE_FROM)
    owner, cell, height = owner[on_top], cell[on_top], height[on_top]
    told = shapes.flatten(2)[targets.sample[owner], :, cell]
    share = height / height.new_zeros(len(hills)).index_add_(0, owner, height)[owner]
    shape_loss = (
        share * _shape_errors(told, offsets[owner, cell], targets.hulls[owner], targets.shape_trust[owner])
    ).sum()
    area = samples * rows * columns / 32**2  # in samples of 128 px
    return {"score": score_loss / area, "box": _SHAPE_GAIN * shape_loss / area}


def _shape_errors(told: Tensor, offsets: Tensor, hulls: Tensor, trust: Tensor) -> Tensor:
    length, beam, doubled = hulls[:, LENGTH], hulls[:, BEAM].clamp(min=1), 2 * hulls[:, ANGLE].deg2rad()
    sizes = torch.stack([length / _USUAL_LENGTH_PX, beam / _USUAL_BEAM_PX], 1).log()
    axis = torch.stack([doubled.cos(), doubled.sin()], 1)
    centre_error = (told[:, _OFFSET] * _OFFSET_UNIT_PX - offsets).abs().sum(1) / (length / 3).clamp(min=_OFFSET_UNIT_PX)
    length_error, beam_error = (told[:, _SIZE] - sizes).abs().unbind(1)
    axis_error = (told[:, _AXIS] - axis).abs().sum(1) / 2
    return centre_error + 2 * length_error * (trust > 0) + (beam_error + axis_error) * trust


def decode(logits: Tensor, shapes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For one image, the detections and hulls of the `count` highest peaks.

    Until the end each quantity is a row with a column for each peak, which a processor's vectors can work along.
    """
    classes, rows, columns = (int(side) for side in logits.shape[1:])
    top, cells = _peaks(logits).flatten().topk(min(count, rows * columns))
    told = shapes.reshape(FIELDS, -1).index_select(1, cells)
    grid = torch.from_numpy(_cell_centres(rows, columns, torch.device("cpu")).T.numpy().copy()).to(logits.device)
    centre = grid.index_select(1, cells) + told[_OFFSET] * _OFFSET_UNIT_PX
    sizes = told[_SIZE].clamp(max=_MAX_LOG_SIZE).exp() * told.new_tensor([[_USUAL_LENGTH_PX], [_USUAL_BEAM_PX]])
    length, beam = sizes[:1], torch.minimum(sizes[:1], sizes[1:])
    doubled_cosine, doubled_sine = told[_AXIS].split(1)
    doubled_cosine = (doubled_cosine / (doubled_cosine.square() + doubled_sine.square() + 1e-9).sqrt()).clamp(-1, 1)
    angle = doubled_cosine.acos() * (90 / math.pi)
    angle = torch.where(doubled_sine < 0, 180 - angle, angle)
    cosine_and_sine = torch.cat([1 + doubled_cosine, 1 - doubled_cosine]).div(2).sqrt()
    sine_and_cosine = torch.cat([1 - doubled_cosine, 1 + doubled_cosine]).div(2).sqrt()
    half = extent(length * cosine_and_sine, beam * sine_and_cosine) / 2
    kind = logits.reshape(classes, -1).index_select(1, cells).argmax(0).to(top.dtype)
    scores = (_SCORE_SLOPE * top + _SCORE_OFFSET).sigmoid()
    detections = torch.cat([centre - half, centre + half, scores[None], kind[None]])
    return detections.T, torch.cat([length, beam, angle]).T


def _peaks(logits: Tensor) -> Tensor:
    """Each peak's best logit. All other cells are made equal, which leaves next to nothing to sort."""
    best = logits.amax(1, keepdim=True) if logits.shape[1] > 1 else logits
    height_to_reach = functional.max_pool2d(best, 3, 1, 1).clamp(min=_FAINTEST_PEAK)
    return torch.where(best < height_to_reach, best.new_tensor(_NOT_A_PEAK), best)
