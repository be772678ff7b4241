"""Training through INT8's rounding, so that a network learns not to depend on what the rounding loses.

All of SiLU's negative side lies between -0.28 and 0, which is two or three of INT8's steps, and a network trained in
floating point keeps much there. A ReLU has no such side, and is left alone.
"""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from edgefuse.models.int8 import STEPS
from edgefuse.training.network import ConvNorm

ROUND_FROM = 0.4  # of the run's steps; before that the features are still forming, and it would only cost time
_LEAST_RANGE = 1.0  # for a layer that is all but silent in a batch


class Rounding:
    """From now on, each SiLU's output is rounded to INT8's steps. Gradients pass as if it were not."""

    def __init__(self, network: nn.Module) -> None:
        for layer in network.modules():
            if isinstance(layer, ConvNorm) and layer.activation is functional.silu:
                layer.register_forward_hook(self._round)

    @staticmethod
    def _round(_: nn.Module, __: object, output: Tensor) -> None:
        values = output.detach()  # shares its memory, which SiLU's own gradient does not read
        step = values.max().clamp(min=_LEAST_RANGE) / STEPS
        values.div_(step).round_().mul_(step)
