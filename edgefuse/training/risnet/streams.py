"""Two ResNets side by side, trading features through differential channel attention."""

from __future__ import annotations

import re
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from edgefuse.core.errors import EdgefuseError, InputError, require
from edgefuse.training.network import ConvNorm
from edgefuse.training.recipe import Part
from edgefuse.training.risnet.design import Preset

_MEAN, _DEVIATION = 0.449, 0.226  # ImageNet's, over all three colours
_COLOUR_MEANS, _COLOUR_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def cameras(images: list[Tensor], without: tuple[Part, ...]) -> tuple[Tensor, Tensor]:
    """What each stream sees. With one camera left out both see the other, so the network's size stays the same."""
    rgb, infrared = images
    if "rgb" in without:
        return torch.cat([infrared] * 3, 1), infrared
    return rgb, (rgb.mean(1, keepdim=True) if "infrared" in without else infrared)


class Block(nn.Module):
    """A residual block whose branch may read another map than its shortcut."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.width = width * 4 if bottleneck else width
        plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.width, 1, 1)]
        self.branch = nn.Sequential(*(ConvNorm(*layer, torch.relu) for layer in plan[:-1]), ConvNorm(*plan[-1], None))
        same = stride == 1 and inputs == self.width
        self.shortcut = nn.Identity() if same else ConvNorm(inputs, self.width, 1, stride, None)

    def forward(self, x: Tensor, mixed: Tensor) -> Tensor:
        return torch.relu(self.branch(mixed) + self.shortcut(x))


class Stream(nn.Module):
    """A ResNet's stem and its blocks in one list. The stem and first stage never learn."""

    def __init__(self, preset: Preset, channels: int) -> None:
        super().__init__()
        self.stem = ConvNorm(channels, 64, 7, 2, torch.relu)
        blocks: list[Block] = []
        for stage, count in enumerate(preset.blocks):
            for number in range(count):
                stride = 2 if stage and not number else 1
                blocks.append(Block(blocks[-1].width if blocks else 64, 64 << stage, stride, preset.bottleneck))
        self.widths = [block.width for block in blocks]
        self.blocks = nn.ModuleList(blocks)
        self.fixed = preset.blocks[0]
        for part in (self.stem, *blocks[: self.fixed]):
            part.requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        x = torch.max_pool2d(self.stem((image - _MEAN) / _DEVIATION), 3, 2, 1)
        for block in self.blocks[: self.fixed]:
            x = block(x, x)
        return x

    def train(self, mode: bool = True) -> Stream:
        """Batch norms keep ImageNet's statistics: a few crops of night streets would make poor ones."""
        return super().train(False)

    def load_imagenet(self, tensors: dict[str, Tensor], preset: Preset) -> None:
        """Take a ResNet's weights under timm's or torchvision's names."""
        own = {}
        for name in self.state_dict():
            theirs = re.sub(r"stem\.(conv|bn)", r"\g<1>1", name)
            if block := re.match(r"blocks\.(\d+)\.", name):
                stage, number = [(s, n) for s, count in enumerate(preset.blocks) for n in range(count)][int(block[1])]
                theirs = re.sub(r"branch\.(\d)\.(conv|bn)", lambda m: f"{m[2]}{int(m[1]) + 1}", name[block.end() :])
                theirs = theirs.replace("shortcut.conv", "downsample.0").replace("shortcut.bn", "downsample.1")
                theirs = f"layer{stage + 1}.{number}.{theirs}"
            own[name] = tensors[theirs] + (1e-5 - 1e-3) if name.endswith("running_var") else tensors[theirs]
        # One mean and deviation serve all colours, so the difference from ImageNet's moves into the stem.
        means, deviations = (torch.tensor(values).view(1, 3, 1, 1) for values in (_COLOUR_MEANS, _COLOUR_DEVIATIONS))
        stem = own["stem.conv.weight"] / deviations
        own["stem.bn.running_mean"] = own["stem.bn.running_mean"] - (stem * (_MEAN - means)).sum((1, 2, 3))
        own["stem.conv.weight"] = _DEVIATION * (stem.sum(1, keepdim=True) if self.stem.conv.in_channels == 1 else stem)
        self.load_state_dict(own)


class Attention(nn.Module):
    """Each stream takes in the other's channels, weighted by how the two differ (the paper's equations 8 and 9)."""

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        self.learned = None
        if learned:
            last = nn.Linear(width // 16, width)
            nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)  # it starts as MBNet's plain tanh
            self.learned = nn.Sequential(nn.Linear(width, width // 16), nn.ReLU(), last)

    def _weights(self, difference: Tensor) -> Tensor:
        return torch.tanh(difference if self.learned is None else difference + self.learned(difference))[
            ..., None, None
        ]

    def forward(self, rgb: Tensor, infrared: Tensor) -> tuple[Tensor, Tensor]:
        difference = rgb.mean((2, 3)) - infrared.mean((2, 3))
        return rgb + self._weights(-difference) * infrared, infrared + self._weights(difference) * rgb


class Streams(nn.Module):
    """Gives each level's unmixed (RGB, infrared) maps, from stride 8 up."""

    def __init__(self, preset: Preset, learned_attention: bool) -> None:
        super().__init__()
        self.preset = preset
        self.rgb, self.infrared = Stream(preset, 3), Stream(preset, 1)
        widths = self.rgb.widths
        self.attention = nn.ModuleList(Attention(width, learned_attention) for width in widths[self.rgb.fixed :])
        self.last = nn.ModuleList(Block(widths[-1], preset.last_width, 2, preset.bottleneck) for _ in range(2))
        self.taps = [sum(preset.blocks[: stage + 1]) - 1 for stage in range(1, len(preset.blocks))]
        self.widths = [widths[tap] for tap in self.taps] + [preset.last_width * (4 if preset.bottleneck else 1)]

    def forward(self, rgb: Tensor, infrared: Tensor) -> list[tuple[Tensor, Tensor]]:
        plain = mixed = self.rgb(rgb), self.infrared(infrared)
        levels = []
        for number, attention in enumerate(self.attention, self.rgb.fixed):
            plain = self.rgb.blocks[number](plain[0], mixed[0]), self.infrared.blocks[number](plain[1], mixed[1])
            mixed = attention(*plain)
            if number in self.taps:
                levels.append(plain)
        return [*levels, (self.last[0](plain[0], mixed[0]), self.last[1](plain[1], mixed[1]))]

    def load_imagenet(self, source: str | None) -> None:
        """Start both streams from a local file or folder, or from a model of that name on huggingface.co."""
        source = source or self.preset.imagenet_weights
        path = Path(source) / "model.safetensors" if Path(source).is_dir() else Path(source)
        if not Path(source).exists():
            hub = require("huggingface_hub", "train")
            vars(require("huggingface_hub.constants", "train"))["HF_HUB_DISABLE_TELEMETRY"] = True
            try:
                path = Path(hub.hf_hub_download(source, "model.safetensors"))
            except Exception as error:  # the hub's client lets its HTTP library's errors through
                cause = str(error).splitlines()[0]
                raise EdgefuseError(f"{source}: not a folder, nor to be had from huggingface.co: {cause}") from error
        try:
            tensors = safetensors.torch.load_file(path)
            for stream in (self.rgb, self.infrared):
                stream.load_imagenet(tensors, self.preset)
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{path}: not weights like {self.preset.imagenet_weights}: {cause}") from error
