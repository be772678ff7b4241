"""Trains the peer: Ultralytics' YOLO26n, from its COCO weights, on the batches that train `lean-optical`.

The batches are edgefuse's own, so the peer has the same sets, shares, stretch, ground scale, aiming and augmentation.
The network, loss, optimiser and schedule are Ultralytics'. An epoch is a minute of this process's CPU time, so the
rate decays in full within the budget on any machine, however busy. A run that is stopped resumes at its last minute.
"""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from typing import Any

import cv2
import torch

from bench.common import ROOT, report
from bench.yolo import WEIGHTS, yolo_class
from edgefuse.datasets.dataset import Dataset
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.recipe import Recipe
from edgefuse.training.targets import Batch

SETS = ("sentinel2-ports", "planet", "airbus", "vhrships", "masati", "nwpu")
PIXEL_M = (2.0, 5.0)  # the ground scale of our optical models
FOLDER = WEIGHTS / "ships"
TRAINED = FOLDER / "yolo26n.pt"
_PROGRESS = FOLDER / "progress.json"
_RECIPE = Recipe("lean", pixel_m=PIXEL_M)
_CPU_MINUTES = 50
_MOST_STEPS_A_MINUTE = 1000  # which the trainer takes for an epoch's length; a core does about a tenth of it
_WARMUP_STEPS = 50  # within the first minute
_SETTINGS = {
    "epochs": _CPU_MINUTES,
    "batch": _RECIPE.batch,
    "nbs": _RECIPE.batch,  # a step after every batch: a short run needs steps more than it needs large batches
    "imgsz": _RECIPE.crop,
    "optimizer": "AdamW",  # with the next three, what its `auto` picks for a short run on one class
    "lr0": 0.002,
    "momentum": 0.9,
    "warmup_bias_lr": 0.0,
    "warmup_epochs": _WARMUP_STEPS / _MOST_STEPS_A_MINUTE,
    "close_mosaic": 0,  # its own augmentation is not in use
    "patience": 0,  # never stop early
    "device": "cpu",
    "amp": False,
    "val": False,
    "plots": False,
}


def training_sets() -> list[Dataset]:
    return [Dataset(ROOT / "engines" / "data" / f"{name}.yaml") for name in SETS]


def peer_training() -> None:
    if not TRAINED.exists():
        if not (WEIGHTS / "yolo26n.pt").exists():
            print(f"peer_training: skipped, since there is no {WEIGHTS / 'yolo26n.pt'}")
            return
        _train()
    progress = json.loads(_PROGRESS.read_text())
    row = ("YOLO26n", progress["steps"], progress["cpu_s"] / 60)
    report("peer_training", ("", "steps", "CPU minutes"), [row])


class _Minutes:
    """Stands in for Ultralytics' data loader. Each pass over it lasts a minute of CPU time."""

    num_workers = 0

    def __init__(self, crops: Crops, steps: int) -> None:
        self._crops = crops
        self.steps = steps
        self.dataset = range(_MOST_STEPS_A_MINUTE * _RECIPE.batch)  # the trainer asks only for its length

    def __len__(self) -> int:
        return _MOST_STEPS_A_MINUTE

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        end = time.process_time() + 60
        for _ in range(len(self)):
            if time.process_time() >= end:
                return
            self.steps += 1
            yield _their_batch(self._crops[self.steps - 1])


def _their_batch(batch: Batch) -> dict[str, torch.Tensor]:
    corners = batch.targets.boxes / batch.images.shape[1]
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    return {
        "img": batch.images.permute(0, 3, 1, 2),
        "batch_idx": batch.targets.sample.float(),
        "cls": batch.targets.classes.float()[:, None],
        "bboxes": torch.hstack([(top_left + bottom_right) / 2, bottom_right - top_left]),
    }


def _train() -> None:
    last = FOLDER / "run" / "weights" / "last.pt"
    resuming = last.exists() and _PROGRESS.exists()
    before = json.loads(_PROGRESS.read_text()) if resuming else {"steps": 0, "cpu_s": 0.0}
    began = time.process_time()
    sets = [LabelledSet(dataset.split("train"), dataset.settings["weight"]) for dataset in training_sets()]
    minutes = _Minutes(Crops(sets, _RECIPE, ships=True, paired=False), before["steps"])

    def note_progress(_: object) -> None:
        cpu_s = before["cpu_s"] + time.process_time() - began
        _PROGRESS.write_text(json.dumps({"steps": minutes.steps, "cpu_s": cpu_s}))

    start = {"model": str(last), "resume": str(last)} if resuming else {"model": str(WEIGHTS / "yolo26n.pt")}
    place = {"project": str(FOLDER), "name": "run", "exist_ok": True}
    trainer = _trainer_class(minutes)(overrides=_SETTINGS | start | place)
    trainer.add_callback("on_model_save", note_progress)
    torch.set_num_threads(1)  # a second thread would spend some of the budget waiting
    cv2.setNumThreads(1)
    trainer.train()
    shutil.copyfile(last, TRAINED)


def _trainer_class(minutes: _Minutes) -> Any:
    """Ultralytics' trainer, fed from `minutes` and with no validation. The last checkpoint counts, as with ours."""
    yolo_class()
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils.torch_utils import strip_optimizer

    class Trainer(DetectionTrainer):  # type: ignore[misc]
        def get_dataset(self) -> dict[str, object]:
            return {"nc": 1, "names": {0: "ship"}, "channels": 3}

        def _build_train_pipeline(self) -> None:
            self.model.to(memory_format=torch.channels_last)  # faster on a CPU, where its own setting is ignored
            self.train_loader = self.test_loader = minutes
            self.accumulate = 1
            settings = self.args
            self.optimizer = self.build_optimizer(
                self.model, settings.optimizer, settings.lr0, settings.momentum, settings.weight_decay
            )
            self._setup_scheduler()

        def validate(self) -> tuple[dict[str, float], float]:
            return self.metrics, 0.0

        def final_eval(self) -> None:
            strip_optimizer(self.last)

    return Trainer
