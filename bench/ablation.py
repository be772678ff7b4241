"""What near infrared and the mutual-information loss are each worth on ships, over three seeds.

Each run trains `risnet-lean` from nothing on the Sentinel-2 ports, the one set with real near infrared, so that neither
camera has a head start. Runs are kept in out/bench/ablation, and one that is finished is not made again.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from bench.common import OUT, ROOT, report
from edgefuse.datasets.dataset import Dataset
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.families import recipe_for
from edgefuse.training.risnet.lean import LeanRisNet
from edgefuse.training.risnet.redundancy import mutual_information
from edgefuse.training.scoring import centre_scores, detect_all, network_inputs
from edgefuse.training.trainer import train
from edgefuse.training.weights import load_weights

PORTS = ROOT / "engines" / "data" / "sentinel2-ports.yaml"
SEEDS = (0, 1, 2)
VARIANTS: dict[str, dict[str, Any]] = {
    "RGB alone": {"without": "infrared", "redundancy": "none"},
    "Near infrared alone": {"without": "rgb", "redundancy": "none"},
    "Both, no loss": {"redundancy": "none"},
    "Both, the paper's loss": {"redundancy": "paper"},
    "Both, the Gaussian loss": {"redundancy": "gaussian"},
}
_SHORT_RUN: dict[str, Any] = {"steps": 800, "pixel_m": [2, 5], "holdout": 0.001, "checks": 1}


def _figures(number: int, settings: dict[str, Any], seed: int) -> tuple[float, float, float]:
    """On val: AP and the best F1 by centres, and the nats a channel that the streams share at stride 8."""
    folder = OUT / "ablation" / f"{number}-{seed}"
    train([PORTS], folder, recipe_for("risnet-lean", seed=seed, **_SHORT_RUN, **settings))
    trained, val = load_weights(folder / "last.safetensors"), Dataset(PORTS).split("val")
    scores = centre_scores(val, detect_all(trained, 640, val))
    assert isinstance(trained.network, LeanRisNet)
    same_crops = recipe_for("risnet-lean", pixel_m=trained.pixel_m, batch=64)
    images = Crops([LabelledSet(val, 1)], same_crops, ships=True, paired=True)[0].images
    with torch.no_grad():
        finest = trained.network.streams(network_inputs(trained.network, images))[0]
    return scores.ap, scores.best.f1, float(mutual_information(*finest))


def ablation() -> None:
    rows = []
    for number, (name, settings) in enumerate(VARIANTS.items()):
        columns = np.transpose([_figures(number, settings, seed) for seed in SEEDS])
        rows.append((name, *(f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in columns)))
    report("ablation", ("", "AP", "best F1", "shared, nats a channel"), rows)
