"""Batches for the training loop. A GPU learns faster than one core makes crops, so other cores make its crops."""

from __future__ import annotations

import os
from collections.abc import Iterator

import cv2
import torch

from edgefuse.training.crops import Crops
from edgefuse.training.mining import Spot
from edgefuse.training.targets import Batch

_MOST_WORKERS = 8  # which make crops about as fast as one process can launch a step's kernels

Order = tuple[int, list[Spot]]  # a step, and the hard spots to aim at in it


class Feed(torch.utils.data.Dataset[Batch]):
    """The batches of `steps`, each aimed at `hard_spots` as they stood when it was ordered."""

    def __init__(self, crops: Crops, steps: range, device: torch.device) -> None:
        self.hard_spots: list[Spot] = []
        self._crops, self._steps, self._on_gpu = crops, steps, device.type == "cuda"

    def __getitem__(self, order: Order) -> Batch:
        step, self._crops.aiming.hard_spots = order
        return self._crops[step]

    def batches(self) -> Iterator[Batch]:
        orders = ((step, self.hard_spots) for step in self._steps)
        workers = min(_MOST_WORKERS, (os.cpu_count() or 1) - 1) if self._on_gpu else 0
        yield from torch.utils.data.DataLoader(
            self,
            batch_size=None,
            sampler=orders,
            num_workers=workers,
            pin_memory=self._on_gpu,
            worker_init_fn=_start_worker,
            multiprocessing_context="fork" if workers else None,  # any other start copies every image to each worker
        )


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)  # OpenCV's threads do not survive a fork
