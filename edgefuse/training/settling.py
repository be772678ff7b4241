"""The last stretch of training, which readies a network for inference in INT8.

While it trains, batch norm rescales a rare, large object's activations at every layer. At inference nothing does, and
they grow to ten times the usual size, which leaves INT8 no steps for everything else. So the statistics are frozen as
inference will use them, and activations above a ceiling are penalised.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from edgefuse.training.network import ConvNorm

SETTLE_FROM = 0.85  # of the run's steps
_CEILING, _GAIN = 8.0, 0.5
_MIN_WIDTH = 64  # the narrow early layers are the dearest to watch, and stay in range


class Settling:
    def __init__(self, network: nn.Module) -> None:
        self._excess: list[Tensor] = []
        for layer in network.modules():
            if isinstance(layer, ConvNorm):
                layer.bn.eval()
                if layer.conv.weight.requires_grad and layer.conv.out_channels >= _MIN_WIDTH:
                    layer.register_forward_hook(self._watch)

    def _watch(self, _: nn.Module, __: object, output: Tensor) -> None:
        # To look first saves a CPU most of the work, but would make a GPU wait at every layer.
        if output.is_cuda or output.detach().max() > _CEILING:
            self._excess.append(torch.relu(output - _CEILING).mean())

    def penalty(self) -> Tensor:
        """For the forward pass just made."""
        excess, self._excess = self._excess, []
        return _GAIN * torch.stack(excess).sum().float().cpu() if excess else torch.zeros(())
