"""Optimisers, their schedule, and the moving average of the weights."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgefuse.training.network import ConvNorm, Network

DEFAULT_RATES = {"muon": 3e-3, "adam": 1e-3, "sgd": 1e-2}
_BLOCK_ROWS = 64
_MOMENTUM = 0.92
_ADAM_STEP = 0.2  # the usual root mean square of AdamW's updates


def _blocks(update: Tensor) -> Tensor:
    """A convolution's update as (block, filter, weight), each block of unit length.

    Whole matrices would cost a CPU as much as the batch itself.
    """
    rows = math.gcd(len(update), _BLOCK_ROWS) if len(update) > _BLOCK_ROWS else len(update)
    blocks = update.permute(0, 2, 3, 1).reshape(len(update) // rows, rows, -1)
    return functional.normalize(blocks, dim=(1, 2))  # type: ignore[arg-type]


def _mixers(gram: Tensor) -> Tensor:
    """From blocks' Gram matrices, the matrices that move the blocks' singular values near 1 (Newton-Schulz)."""
    mixer = identity = torch.eye(gram.shape[1], device=gram.device).expand_as(gram)
    for _ in range(5):  # each step multiplies a block by a polynomial of its small Gram matrix
        step = 3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram
        mixer, gram = step @ mixer, step @ gram @ step
    return mixer


def _orthogonalised(updates: list[Tensor]) -> list[Tensor]:
    """Convolutions' updates with their singular values near 1, at unit mean square.

    All blocks of one height are worked together, since a GPU's time goes on launching such small products.
    """
    blocks = [_blocks(update) for update in updates]
    for height in {own.shape[1] for own in blocks}:
        alike = {number: own for number, own in enumerate(blocks) if own.shape[1] == height}
        grams = [own @ own.mT for own in alike.values()]
        mixers = _mixers(torch.cat(grams)).split([len(gram) for gram in grams])
        for (number, own), mixer in zip(alike.items(), mixers, strict=True):
            blocks[number] = mixer @ own * max(own.shape[1:]) ** 0.5
    return [
        own.reshape(len(update), *update.shape[2:], -1).permute(0, 3, 1, 2)
        for own, update in zip(blocks, updates, strict=True)
    ]


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024), for convolutions, which torch's does not take.

    Updates are scaled to AdamW's usual size, so that the two share a learning rate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = _orthogonalised(list(torch._foreach_lerp(gradients, momenta, _MOMENTUM)))
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates, alpha=-_ADAM_STEP * group["lr"])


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
        self._means, self._latest = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)

    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._means, self._latest, 1 / (1 + 0.02 * step))
