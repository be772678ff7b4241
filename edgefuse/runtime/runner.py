"""Sharing an engine's buffers between the images in flight, from any thread."""

from __future__ import annotations

import math
import threading
from collections import deque
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from edgefuse.backends import SLOTS, Engine
from edgefuse.core.errors import BackendError, EdgefuseError
from edgefuse.runtime.calls import Owner
from edgefuse.tiling.nms import Outputs

_PATTERN_SIDES = (2, 8, 32)  # blocks of the sizes that each of a network's levels responds to
_FINGERPRINT_ROWS = 16


@dataclass(eq=False)
class Run:
    """One pass of the network. Whichever thread waits for it leaves here a copy of its outputs, or its failure."""

    slot: int
    outcome: Outputs | Exception | None = None

    def outputs(self) -> Outputs:
        """Of a run that has ended. Raises what the engine raised."""
        if isinstance(self.outcome, Exception):
            raise self.outcome
        assert self.outcome is not None
        if not np.isfinite(self.outcome["detections"]).all():
            raise BackendError("the network gave NaN or infinite values: its weights are corrupt, or overflowed")
        return self.outcome


class Runner:
    """Runs end in the order that they started. Hold one `turn()` from `free_inputs` until `start` has returned.

    An interrupt may come between any two lines here. So the only state is the queue of runs: a run joins it before
    the engine starts and leaves it after its outputs are copied, and a slot is free when no run there has it.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.closed = engine, False
        self.run_s = 0.0  # about how long one run takes; `warm_up` times one
        self._lock, self._owner = threading.RLock(), Owner()
        self._running: deque[Run] = deque()

    def warm_up(self) -> Outputs:
        """Pay for each slot's first run now, and not on the first real frame. Returns the outputs for a black image."""
        for slot in range(SLOTS):
            for buffer in self.engine.inputs[slot]:
                buffer[...] = 0
            began = perf_counter()
            self.engine.start(slot)
            outputs = self.engine.wait(slot)
            self.run_s = perf_counter() - began
        return outputs

    def turn(self) -> AbstractContextManager[object]:
        self._owner.check()
        return self._lock

    def free_inputs(self) -> list[NDArray[np.uint8]]:
        """The buffers that the next `start` will run on; if all are in use, this waits for the oldest run."""
        if self.closed:
            raise EdgefuseError("this detector is closed")
        while len(self._running) == SLOTS:
            self._end_oldest()
        return list(self.engine.inputs[self._free_slot()])

    def start(self) -> Run:
        run = Run(self._free_slot())
        self._running.append(run)
        self.engine.start(run.slot)  # if this raises, nobody holds the run, and what its slot holds reaches nobody
        return run

    def wait(self, run: Run) -> None:
        with self.turn():
            while run in self._running:
                self._end_oldest()

    def _free_slot(self) -> int:
        busy = [run.slot for run in self._running]
        return next(slot for slot in range(SLOTS) if slot not in busy)

    def _end_oldest(self) -> None:
        run = self._running[0]
        if run.outcome is None:
            try:
                run.outcome = {name: values.copy() for name, values in self.engine.wait(run.slot).items()}
            except Exception as error:  # it belongs to that run, whose owner may be another thread
                with suppress(Exception):  # the error may have cut the wait short, and a free slot must be idle
                    self.engine.wait(run.slot)
                run.outcome = error
        self._running.popleft()

    def fingerprint(self) -> NDArray[np.float64]:
        """A summary of the engine's raw output for a fixed pattern. It changes if weights are corrupted in memory."""
        noise = np.random.default_rng(0)
        with self.turn():
            for buffer in self.free_inputs():
                height, width, channels = buffer.shape
                buffer[...] = 0
                for side in _PATTERN_SIDES:
                    shape = (math.ceil(height / side), math.ceil(width / side), channels)
                    blocks = noise.integers(0, 255 // len(_PATTERN_SIDES), shape, np.uint8)
                    buffer += blocks.repeat(side, 0).repeat(side, 1)[:height, :width]
            run = self.start()
            self.wait(run)
        ordered = np.sort(run.outputs()["detections"], axis=0)
        parts = np.array_split(ordered, min(_FINGERPRINT_ROWS, len(ordered)))
        return np.array([part.mean(0, np.float64) for part in parts])

    def close(self) -> None:
        if not self._owner.is_here:  # the engine is the parent's to free
            return
        with self._lock:
            while self._running:
                self._end_oldest()
            if not self.closed:
                self.closed = True
                self.engine.close()
