"""RISNet's mutual-information loss, which asks the two streams not to say the same thing.

The paper starts from I = H(rgb) + H(infrared) - H(both), and then drops the joint entropy, the one term that depends
on how the streams relate. What is left can be minimised by its encoders' biases. The `gaussian` form keeps that term,
and has no encoders to satisfy it in the streams' place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgefuse.training.recipe import RedundancyLoss

# The paper's own gain; and one that makes a fifth of a nat a channel weigh about as much as the detection losses.
_GAINS = {"paper": 0.1, "gaussian": 5.0}
_NOISE = 0.1  # variance added to each channel, against its own of 1: it keeps copies and dead channels finite
_LEAST_VARIANCE = 1e-4


def mutual_information(rgb: Tensor, infrared: Tensor) -> Tensor:
    """Nats a channel that two (sample, channel, row, column) maps share, taking their cells as draws of one Gaussian.

    It is 0 for unrelated maps, and no mixing of a stream's channels hides what the other could predict of them.
    """
    width = rgb.shape[1]
    with torch.autocast(rgb.device.type, enabled=False):
        cells = torch.cat([rgb, infrared], 1).permute(0, 2, 3, 1).reshape(-1, 2 * width).float()
        centred = cells - cells.mean(0)
        covariance = centred.T @ centred / len(cells)
        deviation = (covariance.diagonal() + _LEAST_VARIANCE).sqrt()
        correlation = covariance / deviation.outer(deviation) + _NOISE * torch.eye(2 * width, device=rgb.device)
        apart = _entropy(correlation[:width, :width]) + _entropy(correlation[width:, width:])
        return (apart - _entropy(correlation)) / width


def _entropy(covariance: Tensor) -> Tensor:
    """A Gaussian's, less a constant for each dimension: half the log determinant."""
    root: Tensor = torch.linalg.cholesky_ex(covariance).L  # unchecked: `_NOISE` keeps it positive definite
    return root.diagonal().log().sum()


class PaperLoss(nn.Module):
    """The paper's equation 5 on one level. It is a regulariser, not an estimate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, 64, 3, 2, 1), nn.LeakyReLU(), nn.Conv2d(64, 64, 3, 2, 1), nn.LeakyReLU(),
                nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 6), nn.Tanh(),
            )
            for _ in range(2)
        )  # fmt: skip

    def forward(self, rgb: Tensor, infrared: Tensor) -> Tensor:
        a, b = self.encoders[0](rgb).float(), self.encoders[1](infrared).float()
        total = a.new_zeros(())
        for own, other in ((a, b), (b, a)):  # each is the mean of its own Gaussian, and the other's log variance
            divergence = (own - other + (other.exp() + (own - other).square()) / own.exp() - 1) / 2
            total = total + functional.binary_cross_entropy_with_logits(own, other.detach().sigmoid())
            total = total - divergence.mean()
        return total


class Redundancy(nn.ModuleList):
    """The loss in one of its forms, on the finest levels, whose `widths` are given. It is never exported."""

    def __init__(self, form: RedundancyLoss, widths: Sequence[int]) -> None:
        super().__init__([PaperLoss(width) for width in widths] if form == "paper" else [])
        self._form, self._levels = form, len(widths)

    def losses(self, levels: Sequence[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        """From each level's RGB and infrared maps."""
        if self._form == "none":
            return {}
        measures: Iterable[Callable[..., Tensor]] = (
            self if self._form == "paper" else [mutual_information] * self._levels
        )
        terms = [measure(*level) for measure, level in zip(measures, levels, strict=False)]
        return {"redundancy": _GAINS[self._form] * torch.stack(terms).mean()}
