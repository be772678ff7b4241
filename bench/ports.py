"""How a network does in a port that it never saw. Val has only two, so the eight of train are held out in turn.

The shipped models have seen those eight. So a short run of `lean` is made on the other optical sets, and carried on
once for each pair of ports, with the other six added. Runs are kept in out/bench/ports.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from bench.common import OUT, ROOT, report
from edgefuse.core.columns import Rows
from edgefuse.datasets.dataset import Dataset, LabelledImage
from edgefuse.training.families import recipe_for
from edgefuse.training.scoring import centre_scores, detect_all
from edgefuse.training.trainer import train
from edgefuse.training.weights import load_weights

PORTS = ROOT / "engines" / "data" / "sentinel2-ports.yaml"
OTHER_SETS = [PORTS.with_stem(name) for name in ("planet", "airbus", "vhrships", "masati", "nwpu")]
RUNS = OUT / "ports"
_FOLDS = 4
_FIRST_STEPS, _FOLD_STEPS = 2000, 600
_SETTINGS: dict[str, Any] = {"pixel_m": [2, 5], "holdout": 0.001, "checks": 1}


def _trained(name: str, data: Sequence[Path], **settings: Any) -> Path:
    train(data, RUNS / name, recipe_for("lean", **_SETTINGS, **settings))
    return RUNS / name / "last.safetensors"


def _set_of(name: str, items: Sequence[LabelledImage]) -> Path:
    """A data.yaml of only these ports, with the whole set's weight."""
    whole = yaml.safe_load(PORTS.read_text())
    folder = (PORTS.parent / whole["path"]).resolve()
    images = [str(item.path.resolve().relative_to(folder)) for item in items]
    path = RUNS / f"{name}.yaml"
    path.write_text(yaml.safe_dump(whole | {"path": str(folder), "train": images}))
    return path


def ports() -> None:
    items, val = Dataset(PORTS).split("train"), Dataset(PORTS).split("val")
    first = _trained("first", OTHER_SETS, steps=_FIRST_STEPS)
    found: dict[Path, Rows] = {}
    found_in_val: list[Rows] = []
    for fold in range(_FOLDS):
        name, held = f"fold-{fold}", items[fold::_FOLDS]
        taught = _set_of(name, [item for number, item in enumerate(items) if number % _FOLDS != fold])
        network = load_weights(_trained(name, [taught, *OTHER_SETS], steps=_FOLD_STEPS, weights=str(first)))
        found |= zip([item.path for item in held], detect_all(network, 640, held), strict=True)
        found_in_val += detect_all(network, 640, val)

    scores = {item.path.stem.title(): centre_scores([item], [found[item.path]]) for item in items}
    scores["All eight"] = centre_scores(items, [found[item.path] for item in items])
    scores[f"Val, by each of the {_FOLDS} networks"] = in_val = centre_scores(val * _FOLDS, found_in_val)
    rows = []
    for name, own in scores.items():
        point = own.at(in_val.best.conf)  # val chooses the threshold, as it does for the shipped models
        rows.append((name, own.objects, point.f1, point.precision, point.recall, own.ap))
    report("ports", ("held out", "ships", "F1", "precision", "recall", "AP"), rows)
