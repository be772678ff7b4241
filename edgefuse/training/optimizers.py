"""Optimisers, their schedule, and the moving average of the weights."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.training.network import ConvNorm, Network

DEFAULT_RATES = {"muon": 3e-3, "adam": 1e-3, "sgd": 1e-2}
_BLOCK_ROWS = 64


def _orthogonalised(update: Tensor) -> Tensor:
    """A convolution's update with its singular values moved near 1 (Newton-Schulz), at unit mean square.

    Done on blocks of filters: whole matrices would cost a CPU as much as the batch itself.
    """
    rows = math.gcd(len(update), _BLOCK_ROWS) if len(update) > _BLOCK_ROWS else len(update)
    x = update.permute(0, 2, 3, 1).reshape(len(update) // rows, rows, -1)
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram, mixer = x @ x.mT, torch.eye(rows, device=x.device).expand(len(x), rows, rows)
    identity = mixer
    for _ in range(5):  # each step multiplies x by a polynomial of its small Gram matrix, so x is touched once
        step = 3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram
        mixer, gram = step @ mixer, step @ gram @ step
    x = mixer @ x * max(x.shape[1:]) ** 0.5
    return x.reshape(len(update), *update.shape[2:], -1).permute(0, 3, 1, 2)


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024), for convolutions, which torch's does not take.

    Updates are scaled to AdamW's usual size, so that the two share a learning rate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 0.08)
                update = _orthogonalised(weight.grad.lerp(momentum, 0.92))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-0.2 * group["lr"])


def make_optimizers(network: Network, kind: str, rate: float) -> list[torch.optim.Optimizer]:
    """The optimisers that between them train `network`. Each group's "peak" is its rate before the schedule."""
    # Output layers have rows of unlike meaning, which Muon must not mix.
    hidden = {id(layer.conv.weight) for layer in network.modules() if isinstance(layer, ConvNorm)}
    groups: dict[tuple[bool, float, float], list[nn.Parameter]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            peak = rate / 10 if kind == "muon" and name.startswith(network.pretrained_layers) else rate
            decay = 0.0 if weight.ndim == 1 else 0.05 if kind == "muon" else 5e-4
            groups.setdefault((kind == "muon" and id(weight) in hidden, peak, decay), []).append(weight)
    plain, muon = (
        [
            {"params": weights, "peak": peak, "weight_decay": decay}
            for (by_muon, peak, decay), weights in groups.items()
            if by_muon == wanted
        ]
        for wanted in (False, True)
    )
    if kind == "sgd":
        return [torch.optim.SGD(plain, rate, momentum=0.937, nesterov=True)]
    if kind == "adam":
        return [torch.optim.Adam(plain, rate, betas=(0.937, 0.999))]
    return [torch.optim.AdamW(plain, rate, betas=(0.9, 0.99)), Muon(muon, {"lr": rate})]


def rate_factor(step: int, steps: int, schedule: str) -> float:
    """The share of the peak rate at a step: a warm-up, then a straight fall to 1% or tenfold drops at each fifth."""
    fall = 0.1 ** (5 * step // steps) if schedule == "drops" else 1 - 0.99 * step / steps
    return float(min(1.0, (step + 1) / min(100, 0.1 * steps + 1)) * fall)


class MovingAverage:
    """An exponential moving average of a network's weights, whose memory is 2% of the steps so far."""

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        pairs = zip(self.network.state_dict().values(), network.state_dict().values(), strict=True)
        self._pairs = [pair for pair in pairs if pair[0].is_floating_point()]

    def update(self, step: int) -> None:
        for mean, now in self._pairs:
            mean.lerp_(now, 1 / (1 + 0.02 * step))
