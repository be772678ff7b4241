"""What the trainer and the exporter ask of a detector, and the layer that all of them are built from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn


class ConvNorm(nn.Module):
    """Convolution, batch norm and an activation. Export folds the first two into one."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, activation: Callable[[Tensor], Tensor] | None
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn(self.conv(x))
        return y if self.activation is None else self.activation(y)


class Network(nn.Module, ABC):
    """Images are one (batch, channels, H, W) tensor an input, from 0 to 1, with sides that are multiples of 32."""

    design: Any  # a frozen dataclass with `class_count`, from which the network can be made again
    architecture: str
    inputs: tuple[str, ...]
    channels: tuple[int, ...]
    output_names: tuple[str, ...]
    float_layers: tuple[str, ...]  # prefixes of the layers that INT8 leaves alone
    pretrained_layers: tuple[str, ...] = ()  # prefixes of the layers that learn at a tenth of the rate

    @abstractmethod
    def fit_anchors(self, sizes: NDArray[np.float64]) -> None:
        """Shape the anchors to (N, 2) widths and heights in pixels."""

    @abstractmethod
    def losses(self, images: list[Tensor], targets: Tensor) -> dict[str, Tensor]:
        """Weighted losses by name. `targets` rows are image number, class, x1, y1, x2, y2 in pixels."""

    @abstractmethod
    def outputs(self, images: list[Tensor], count: int) -> tuple[Tensor, ...]:
        """For one image, the model's outputs; first its `count` best rows of x1, y1, x2, y2, score, class."""
