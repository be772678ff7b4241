"""The training loop: seeded, scored on a slice of train, and resumable after a kill."""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import os
import pickle
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgefuse.core.classes import are_ships, class_key
from edgefuse.core.errors import EdgefuseError, InputError
from edgefuse.core.files import StrPath, replacing
from edgefuse.core.progress import Progress
from edgefuse.datasets.dataset import Dataset, LabelledImage, hold_out
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.families import family_of, new_network
from edgefuse.training.feeding import Feed
from edgefuse.training.history import History, write_history
from edgefuse.training.mining import HardSpots
from edgefuse.training.network import Network
from edgefuse.training.optimizers import DEFAULT_RATES, MovingAverage, make_optimizers, rate_factor
from edgefuse.training.recipe import Recipe
from edgefuse.training.recovery import renormalise
from edgefuse.training.rounding import ROUND_FROM, Rounding
from edgefuse.training.scoring import network_inputs, score_network
from edgefuse.training.settling import SETTLE_FROM, Settling
from edgefuse.training.targets import Batch
from edgefuse.training.weights import Trained, load_starting_point, save_weights

_ROUND_STEPS = 25  # between two rows of the history, and between two updates of the hard spots
_SAVE_EVERY_S = 120
_MAX_GRADIENT_NORM = 10.0
_RENORMALISING_BATCHES = 8
_FEWEST_HELD_OUT = 10  # images; on fewer, the best score is luck
_STATE_FILE = "state.pt"
_WRITTEN = ("best.safetensors", "last.safetensors", "history.json", "curves.png")

log = logging.getLogger(__name__)


def train(data: Sequence[StrPath], out: StrPath, recipe: Recipe, progress: Progress | None = None) -> History:
    """Train on the `train` splits of `data`, or carry on from where a run in `out` stopped.

    Writes best.safetensors, last.safetensors, curves.png and history.json there.
    """
    folder = Path(out)
    if not (folder / _STATE_FILE).exists() and (taken := [name for name in _WRITTEN if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]}: would be overwritten; train into a new folder")
    datasets = [Dataset(path) for path in data]
    for other in datasets[1:]:
        if list(map(class_key, other.names)) != list(map(class_key, datasets[0].names)):
            raise InputError(f"{other.path}: its classes are not those of {datasets[0].path}")
    sets, held = _split(datasets, recipe.holdout)
    if not any(len(item.labels) for one in sets for item in one.items):
        raise InputError(f"{datasets[0].path}: no labelled object is left to train on once {len(held)} are held out")
    if len(held) < _FEWEST_HELD_OUT:
        log.warning("only %d images are held out, too few to choose a checkpoint: the best will be the last", len(held))
    run = _Run(folder, recipe, datasets[0].names, sets, held)
    run.resume()
    run.finish(progress)
    return run.history


def _split(datasets: Sequence[Dataset], share: float) -> tuple[list[LabelledSet], list[LabelledImage]]:
    """The sets to learn from, and the images held out of them. A set weighs its `weight`, or else its size."""
    splits = [dataset.split(dataset.split_for("train")) for dataset in datasets]
    held = hold_out([item for items in splits for item in items], share)[1]
    held_paths, sets = {item.path for item in held}, []
    for dataset, items in zip(datasets, splits, strict=True):
        weight = dataset.settings.get("weight", len(items))
        if not isinstance(weight, int | float) or not 0 < weight < np.inf:
            raise InputError(f"{dataset.path}: 'weight' must be a number above 0")
        sets.append(LabelledSet([item for item in items if item.path not in held_paths], weight))
    return sets, held


class _Run:
    def __init__(
        self, folder: Path, recipe: Recipe, names: tuple[str, ...], sets: list[LabelledSet], held: list[LabelledImage]
    ) -> None:
        items = [item for one in sets for item in one.items]
        labels = b"".join(os.fsencode(item.path.name) + item.labels.tobytes() for item in items)
        self.identity = dataclasses.asdict(recipe) | {"data": hashlib.sha256(labels).hexdigest()}
        earlier = load_starting_point(recipe.weights) if recipe.weights else None
        if earlier is not None:
            if earlier.network.architecture not in (recipe.architecture, *family_of(recipe.architecture).starts_from):
                raise InputError(f"{recipe.weights}: is a {earlier.network.architecture}, not a {recipe.architecture}")
            recipe = _inheriting(recipe, earlier)
        self.folder, self.recipe, self.names, self.held = folder, recipe, names, held
        self.state_file = folder / _STATE_FILE
        self.steps, self.step = recipe.steps_for(len(items)), 0
        self.history: History = []
        paired = len(family_of(recipe.architecture).inputs) > 1
        self.crops = Crops(sets, recipe, ships=are_ships(names), paired=paired)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = self._first_network(earlier)
        rate = recipe.rate or DEFAULT_RATES[recipe.optimizer]
        self.optimizers = make_optimizers(self.network, recipe.optimizer, rate)
        self.average, self.hard_spots = MovingAverage(self.network), HardSpots()
        self.rounding: Rounding | None = None
        self.settling: Settling | None = None
        self.parts: list[Any] = [self.network, self.average.network, self.hard_spots, *self.optimizers]

    def _first_network(self, earlier: Trained | None) -> Network:
        torch.manual_seed(self.recipe.seed)
        network = new_network(self.recipe, len(self.names), earlier.network if earlier else None)
        if earlier is None and not self.state_file.exists():
            network.begin(self.recipe)
        if earlier is None or earlier.network.design.class_count != len(self.names):
            network.fit_to_objects(self.crops.object_sizes())
        if earlier is not None and earlier.folded and not self.state_file.exists():
            batches = [self.crops[step] for step in range(_RENORMALISING_BATCHES)]
            renormalise(
                network, lambda: [network.learn(network_inputs(network, one.images), one.targets) for one in batches]
            )
        return network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]

    def resume(self) -> None:
        if not self.state_file.exists():
            self._save()  # from now on the folder is known to be this run's
            return
        try:
            state = torch.load(self.state_file, self.device, weights_only=True)
            changed = [key for key, value in self.identity.items() if state["identity"].get(key) != value]
            if changed:
                raise InputError(f"{self.folder}: holds a run with other {', '.join(changed)}; train into a new folder")
            for part, saved in zip(self.parts, state["parts"], strict=True):
                part.load_state_dict(saved)
        except (RuntimeError, LookupError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.state_file}: damaged; delete it to start the run again") from error
        self.step, self.history = state["step"], state["history"]
        log.info("resuming at step %d of %d", self.step, self.steps)

    def finish(self, progress: Progress | None) -> None:
        checks = {round(self.steps * (number + 1) / self.recipe.checks) for number in range(self.recipe.checks)}
        ends = sorted({*checks, *range(0, self.steps, _ROUND_STEPS)})
        saved_at = time.monotonic()
        feed = Feed(self.crops, range(self.step, self.steps), self.device)
        batches = feed.batches()
        for end in [end for end in ends if end > self.step]:
            feed.hard_spots = self.hard_spots.state_dict()
            self._round(batches, end, progress)
            if end in checks:
                self._keep_if_best()
            if end in checks or time.monotonic() - saved_at > _SAVE_EVERY_S:
                self._save()
                saved_at = time.monotonic()

    def _round(self, batches: Iterator[Batch], end: int, progress: Progress | None) -> None:
        """Learn up to that step, and record the mean losses."""
        on_gpu = self.device.type == "cuda"
        # Where the processor would only emulate BF16, it is slower than FP32.
        bf16 = torch.cuda.is_bf16_supported(False) if on_gpu else bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        recent = []
        while self.step < end:
            recent.append(self._learn(next(batches), bf16))
            if progress:
                progress("training", self.step, self.steps)
        means = {name: float(torch.stack([losses[name] for losses in recent]).mean()) for name in recent[0]}
        self.history.append({"step": self.step} | means)

    def _learn(self, batch: Batch, bf16: bool) -> dict[str, torch.Tensor]:
        torch.manual_seed(self.recipe.seed << 32 | self.step)  # dropout, too, is the same after a resume
        if self.rounding is None and self.step >= ROUND_FROM * self.steps:
            self.rounding = Rounding(self.network)
        if self.settling is None and self.step >= SETTLE_FROM * self.steps:
            self.settling = Settling(self.network)
        images = network_inputs(self.network, batch.images.to(self.device, non_blocking=True))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            losses, presence = self.network.learn(images, batch.targets.to(self.device))
        losses["box"] = losses["box"] * self.recipe.box_gain
        losses["range"] = self.settling.penalty() if self.settling else torch.zeros(())
        (sum(losses.values(), torch.zeros(())) * self.recipe.batch).backward()
        if presence is not None:
            self.hard_spots.note(presence, batch.origins)
        if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM).isfinite():
            raise EdgefuseError(f"training diverged at step {self.step}; train into a new folder at a lower --rate")
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate_factor(self.step, self.steps, self.recipe.schedule)
            optimizer.step()
            optimizer.zero_grad()
        self.average.update(self.step)
        self.step += 1
        return {name: loss.detach() for name, loss in losses.items()}

    def _keep_if_best(self) -> None:
        recipe = self.recipe
        max_zoom = None if recipe.sensor == "ground" else recipe.max_zoom
        trained = Trained(self.average.network, self.names, recipe.sensor, None, recipe.pixel_m, max_zoom)
        save_weights(self.folder / "last.safetensors", trained)
        scores = score_network(trained, recipe.size, self.held)
        # Once there is a settled network, no earlier one can be the best: it might not survive INT8.
        since = SETTLE_FROM * self.steps if self.settling else 0
        rivals = [row["ap50"] + row["ap"] for row in self.history if "ap" in row and row["step"] > since]
        if scores["ap50"] + scores["ap"] >= max(rivals, default=0.0) or len(self.held) < _FEWEST_HELD_OUT:
            save_weights(self.folder / "best.safetensors", trained)
        self.history[-1] |= scores
        summary = "AP50 {ap50:.3f}, AP50-95 {ap:.3f}, F1 {f1:.3f}".format_map(scores)
        log.info("step %d: %s on %d held out", self.step, summary, len(self.held))
        write_history(self.folder, self.history)

    def _save(self) -> None:
        state = {"identity": self.identity, "step": self.step, "history": self.history}
        with replacing(self.state_file) as scratch, scratch.open("wb") as file:
            torch.save(state | {"parts": [part.state_dict() for part in self.parts]}, file)


def _inheriting(recipe: Recipe, earlier: Trained) -> Recipe:
    """A fine-tuned network works at the ground scale of its starting point, unless the recipe gives another."""
    return dataclasses.replace(recipe, pixel_m=recipe.pixel_m or earlier.pixel_m)
