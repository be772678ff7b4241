"""`train`: from data to weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgefuse.cli.common import Arguments, Bars, command, given
from edgefuse.core.errors import require

_RECIPE_OPTIONS: dict[str, tuple[type, str]] = {
    "steps": (int, "default: 6000; RISNet 2000"),
    "epochs": (int, "in place of steps"),
    "batch": (int, "default: 16; RISNet 8; lean 32"),
    "size": (int, "the input side at inference; default: 640"),
    "crop": (int, "the side of a training sample; default: 192; lean 128"),
    "mosaic": (float, "the chance of a cut on each axis; default: 0.5"),
    "flip": (float, "the chance of each mirroring; default: 0.5"),
    "box_gain": (float, "a factor on the box loss; default: 1"),
    "sensor": (str, "optical, sar or ground: picks the augmentation; default: optical"),
    "optimizer": (str, "muon, adam or sgd; default: muon"),
    "rate": (float, "the peak learning rate"),
    "weights": (str, "a checkpoint, a model or a reference model's name, to fine-tune"),
    "backbone": (str, "RISNet's ImageNet weights: a folder, a name on huggingface.co, or none"),
    "without": (str, "RISNet: mutual-information, channel-attention, lighting-classes, illumination, rgb, infrared"),
    "redundancy": (str, "the form of RISNet's mutual-information loss: gaussian, paper or none"),
    "holdout": (float, "the share of train that chooses the checkpoint; default: 0.05"),
    "checks": (int, "how many times the run is scored; default: 8"),
    "pixel_m": (str, "FINEST,COARSEST: the ground pixels, in metres, that images of known scale are resampled to"),
    "max_zoom": (float, "the most that a small overhead image is enlarged; default: 2; lean 1"),
    "seed": (int, "default: 0"),
}


def add_commands(commands: Any) -> None:
    parser = command(commands, "train", train)
    architectures = "yolov5n, s, m, l or x; risnet, risnet-small or risnet-lean; lean"
    parser.add_argument("architecture", metavar="ARCH", help=architectures)
    parser.add_argument("--data", action="append", required=True, metavar="DATA.yaml", help="may be repeated")
    parser.add_argument("--out", required=True, metavar="DIR", help="a run that was stopped there carries on")
    parser.add_argument("--paper", action="store_true", help="the paper's optimiser, rate, batch and epochs")
    for name, (kind, text) in _RECIPE_OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)
    parser.set_defaults(verbose=True)


def train(arguments: Arguments) -> None:
    """Train a detector on labelled images."""
    recipe = require("edgefuse.training.families", "train").recipe_for(
        arguments.architecture, paper=arguments.paper, **given(arguments, *_RECIPE_OPTIONS)
    )
    require("matplotlib", "train"), require("pycocotools", "train")
    require("edgefuse.training.trainer", "train").train(arguments.data, arguments.out, recipe, Bars())
    print(f"wrote {Path(arguments.out, 'best.safetensors')}")
