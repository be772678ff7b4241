"""Trains the peer: Ultralytics' YOLO26n, from its COCO weights, on the batches that train `lean-optical`.

The batches are edgefuse's own, so the peer has the same sets, shares, stretch, ground scale and augmentation. The
network, loss, optimiser and schedule are Ultralytics'. An epoch is a fiftieth of the core time allowed, so the rate
decays in full within it on any machine, however busy.
"""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

import cv2
import torch

from bench.common import ROOT, report
from bench.yolo import SHIP_PEER, WEIGHTS, yolo_class
from edgefuse.datasets.dataset import Dataset
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.families import recipe_for
from edgefuse.training.feeding import Feed
from edgefuse.training.targets import Batch

SETS = ("sentinel2-ports", "planet", "airbus", "vhrships", "masati", "nwpu")
PIXEL_M = (2.0, 5.0)  # the ground scale of our optical models
FOLDER = SHIP_PEER.parent
_PROGRESS = FOLDER / "progress.json"
_RECIPE = recipe_for("lean", pixel_m=PIXEL_M)
_MINUTES = 54.0  # of one core, a little more than `lean-optical` took
_EPOCHS = 50
_MOST_STEPS_AN_EPOCH = 1000  # which the trainer takes for an epoch's length
_WARMUP_STEPS = 50  # within the first epoch
_SETTINGS = {
    "epochs": _EPOCHS,
    "batch": _RECIPE.batch,
    "nbs": _RECIPE.batch,  # a step after every batch
    "imgsz": _RECIPE.crop,
    "optimizer": "AdamW",  # with the next three, what its `auto` picks for a short run on one class
    "lr0": 0.002,
    "momentum": 0.9,
    "warmup_bias_lr": 0.0,
    "warmup_epochs": _WARMUP_STEPS / _MOST_STEPS_AN_EPOCH,
    "close_mosaic": 0,  # its own augmentation is not in use
    "patience": 0,  # never stop early
    "amp": False,  # which it has only on a GPU
    "deterministic": False,  # which would slow it
    "val": False,
    "plots": False,
}


def training_sets() -> list[Dataset]:
    return [Dataset(ROOT / "engines" / "data" / f"{name}.yaml") for name in SETS]


def peer_training() -> None:
    if not SHIP_PEER.exists():
        if not (WEIGHTS / "yolo26n.pt").exists():
            print(f"peer_training: skipped, since there is no {WEIGHTS / 'yolo26n.pt'}")
            return
        train_peer(str(WEIGHTS / "yolo26n.pt"), _MINUTES)
    progress = json.loads(_PROGRESS.read_text())
    report("peer_training", ("", "steps", "minutes"), [("YOLO26n", progress["steps"], progress["minutes"])])


class _TimedEpochs:
    """Stands in for Ultralytics' data loader. Each pass over it ends with its share of the time."""

    num_workers = 0
    dataset = range(_MOST_STEPS_AN_EPOCH * _RECIPE.batch)  # the trainer asks only for its length

    def __init__(self, batches: Iterator[Batch], minutes: float) -> None:
        self.steps = 0
        self._batches, self._epoch_s = batches, 60 * minutes / _EPOCHS
        self._epoch_ends: float | None = None

    def __len__(self) -> int:
        return _MOST_STEPS_AN_EPOCH

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        self._epoch_ends = (self._epoch_ends or time.process_time()) + self._epoch_s
        for _ in range(len(self)):
            self.steps += 1
            yield _their_batch(next(self._batches))
            if time.process_time() >= self._epoch_ends:
                return


def _their_batch(batch: Batch) -> dict[str, torch.Tensor]:
    corners = batch.targets.boxes / batch.images.shape[1]
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    return {
        "img": batch.images.permute(0, 3, 1, 2),
        "batch_idx": batch.targets.sample.float(),
        "cls": batch.targets.classes.float()[:, None],
        "bboxes": torch.hstack([(top_left + bottom_right) / 2, bottom_right - top_left]),
    }


def train_peer(start: str, minutes: float) -> None:
    sets = [LabelledSet(dataset.split("train"), dataset.settings["weight"]) for dataset in training_sets()]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    feed = Feed(Crops(sets, _RECIPE, ships=True, paired=False), range(sys.maxsize), device)
    epochs = _TimedEpochs(feed.batches(), minutes)
    place = {"model": start, "project": str(FOLDER), "name": "run", "exist_ok": True}
    trainer = _trainer_class(epochs)(overrides=_SETTINGS | place)
    torch.set_num_threads(1)  # a second thread would spend some of the budget waiting
    cv2.setNumThreads(1)
    trainer.train()
    shutil.copyfile(trainer.last, SHIP_PEER)
    _PROGRESS.write_text(json.dumps({"steps": epochs.steps, "minutes": minutes}))


def _trainer_class(epochs: _TimedEpochs) -> Any:
    """Ultralytics' trainer, fed from `epochs` and with no validation. The last checkpoint counts, as with ours."""
    yolo_class()
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils.torch_utils import strip_optimizer

    class Trainer(DetectionTrainer):  # type: ignore[misc]
        def get_dataset(self) -> dict[str, object]:
            return {"nc": 1, "names": {0: "ship"}, "channels": 3}

        def _build_train_pipeline(self) -> None:
            self.model.to(memory_format=torch.channels_last)  # faster on a CPU, where its own setting is ignored
            self.train_loader = self.test_loader = epochs
            self.accumulate = 1
            settings = self.args
            self.optimizer = self.build_optimizer(
                self.model, settings.optimizer, settings.lr0, settings.momentum, settings.weight_decay
            )
            self._setup_scheduler()

        def validate(self) -> tuple[dict[str, float], float]:
            return self.metrics, 0.0

        def save_model(self) -> bool:
            """Only at the end, so that the time goes on learning."""
            return bool(self.epoch + 1 == self.epochs and super().save_model())

        def read_results_csv(self) -> dict[str, object]:
            return {}

        def final_eval(self) -> None:
            strip_optimizer(self.last)

    return Trainer
