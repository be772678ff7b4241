"""Scoring a network while it trains, through the Detector that will fly it: the same tiles, scale and NMS."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgefuse.backends import SLOTS
from edgefuse.core.columns import Rows
from edgefuse.core.model_info import MODEL_VERSION, ModelInfo
from edgefuse.datasets.dataset import LabelledImage
from edgefuse.evaluation.centres import CentreScores, score_centres
from edgefuse.evaluation.engines import SCORING_CONF
from edgefuse.evaluation.precision import score
from edgefuse.evaluation.truth import Truth
from edgefuse.models.engine_file import EngineHeader
from edgefuse.runtime.detector import DEFAULT_CONF, Detector
from edgefuse.runtime.settings import SourceSettings
from edgefuse.training.network import Network
from edgefuse.training.weights import Trained

_CANDIDATES = 1000


def network_inputs(network: Network, images: Tensor) -> list[Tensor]:
    """From uint8 (sample, H, W, channels) with the inputs side by side. One channel stands for three equal ones."""
    planes = images.permute(0, 3, 1, 2) / 255
    return list(planes.expand(-1, sum(network.channels), -1, -1).split(list(network.channels), 1))


class TorchEngine:
    """An Engine that runs a network as it is."""

    def __init__(self, network: Network, size: int) -> None:
        self._network, self._device = network, next(network.parameters()).device
        self.inputs: Sequence[Sequence[NDArray[np.uint8]]] = [
            [np.zeros((size, size, count), np.uint8) for count in network.channels] for _ in range(SLOTS)
        ]

    def start(self, slot: int) -> None:
        """All the work is done in `wait`."""

    @torch.no_grad()
    def wait(self, slot: int) -> dict[str, NDArray[np.float32]]:
        images = torch.from_numpy(np.dstack(self.inputs[slot]))[None].to(self._device)
        outputs = self._network.outputs(network_inputs(self._network, images), _CANDIDATES)
        return {name: output.cpu().numpy() for name, output in zip(self._network.output_names, outputs, strict=True)}

    def close(self) -> None:
        """The network belongs to its trainer."""


def detect_all(trained: Trained, size: int, items: Sequence[LabelledImage]) -> list[Rows]:
    """Each image's detections, down to the faint ones that AP needs."""
    network = trained.network
    info = ModelInfo(
        network.architecture, trained.names or (), (size, size), network.inputs, network.channels, "in training", (),
        trained.sensor, False, MODEL_VERSION, trained.pixel_m, trained.max_zoom,
    )  # fmt: skip
    header = EngineHeader(info, "in training", "", "fp32", {"backend": "torch"}, "")
    engine, found = TorchEngine(network, size), []
    with Detector(engine, header, SourceSettings(model="in training", conf=SCORING_CONF)) as detector:
        common = detector.settings
        for item in items:
            detector.settings = dataclasses.replace(common, pixel_m=item.pixel_m, **vars(item.radiometry))
            files = (item.path, item.infrared)[: len(network.inputs)]
            found.append(detector.observe(*files).detections.rows)
    return found


def centre_scores(items: Sequence[LabelledImage], found: Sequence[Rows]) -> CentreScores:
    truth = Truth.of("held out", items, ())
    return score_centres(truth.rows_with_hulls, found, [item.min_length_px for item in items])


def score_network(trained: Trained, size: int, items: Sequence[LabelledImage]) -> dict[str, float]:
    """AP50, AP50-95, and F1 by centres at the default threshold."""
    found = detect_all(trained, size, items)
    boxes = score(Truth.of("held out", items, ()).rows, found)
    return {"ap50": boxes.ap50, "ap": boxes.ap, "f1": centre_scores(items, found).at(DEFAULT_CONF).f1}
