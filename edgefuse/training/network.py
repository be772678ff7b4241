"""What a detector family owns, and the layer that all of them are built from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from edgefuse.core.columns import Rows
from edgefuse.models.model_file import CANDIDATES
from edgefuse.training.recipe import Recipe
from edgefuse.training.targets import Targets

NORM_EPSILON = 1e-3


class ConvNorm(nn.Module):
    """Convolution, batch norm and an activation. Export folds the first two into one."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, activation: Callable[[Tensor], Tensor] | None
    ) -> None:
        super().__init__()
        padding = (kernel - stride + 1) // 2  # so that the map shrinks by exactly the stride
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, eps=NORM_EPSILON, momentum=0.03)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn(self.conv(x))
        return y if self.activation is None else self.activation(y)


class Lesson(NamedTuple):
    """What one training pass gives."""

    losses: dict[str, Tensor]  # weighted, by name; one is "box"
    presence: Tensor | None = None  # (sample, row, column): the best score in each cell, for mining false alarms


class Network(nn.Module, ABC):
    """A detector family: subclass this, and add it to `families.FAMILIES`.

    Images are one (batch, channels, H, W) tensor an input, from 0 to 1, with sides that are multiples of 32.
    """

    architectures: ClassVar[tuple[str, ...]]
    design_type: ClassVar[Any]  # a frozen dataclass with `class_count`, which is all that the constructor takes
    defaults: ClassVar[Mapping[str, Any]] = {}  # recipe keys in which it differs from the rest
    paper: ClassVar[Mapping[str, Any]] = {}  # the keys that `--paper` sets
    own_keys: ClassVar[tuple[str, ...]] = ()  # recipe keys that no other family takes
    starts_from: ClassVar[tuple[str, ...]] = ()  # other architectures whose weights it can take
    candidates: ClassVar[int] = CANDIDATES  # rows that leave the graph

    design: Any
    architecture: str
    inputs: tuple[str, ...]
    channels: tuple[int, ...]
    output_names: tuple[str, ...]
    float_layers: tuple[str, ...]  # prefixes of the layers that INT8 leaves alone
    pretrained_layers: tuple[str, ...] = ()  # prefixes of the layers that learn at a tenth of the rate

    @classmethod
    @abstractmethod
    def design_for(cls, recipe: Recipe, class_count: int) -> Any:
        """The design of a new network."""

    def begin(self, recipe: Recipe) -> None:
        """Load whatever a new network starts from, if that is not random."""

    def take_weights(self, earlier: Network) -> None:
        """Take every tensor that an earlier network has under the same name and in the same shape."""
        own, tensors = self.state_dict(), earlier.state_dict().items()
        fitting = {name: tensor for name, tensor in tensors if name in own and own[name].shape == tensor.shape}
        self.load_state_dict(fitting, strict=False)

    def fit_to_objects(self, sizes: Rows) -> None:
        """Suit the output layers to objects of these (N, 2) widths and heights in pixels."""

    def recover(self, constants: Mapping[str, Tensor], size: tuple[int, int]) -> dict[str, Tensor]:
        """Those of its tensors that export stored in another form, from the constants of a model of that size."""
        return {}

    def make_grey(self) -> None:
        """Take one channel in place of three equal ones, if that changes no output."""

    @abstractmethod
    def learn(self, images: list[Tensor], targets: Targets) -> Lesson: ...

    @abstractmethod
    def outputs(self, images: list[Tensor], count: int) -> tuple[Tensor, ...]:
        """For one image, the model's outputs; first its `count` best rows of x1, y1, x2, y2, score, class."""
