"""The default pipeline on open ocean, with and without its screen, against SAHI over YOLO26n."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.common import elapsed_ms, report
from bench.ocean_scenes import PIXEL_M, SHAPE, Ocean, ocean_scenes
from bench.ships import SETS, val
from bench.yolo import SHIP_PEER, Sahi
from edgefuse import Pipeline
from edgefuse.core.columns import Rows
from edgefuse.core.model_info import DEFAULT_CONF
from edgefuse.evaluation.centres import score_centres
from edgefuse.imaging.reading import open_raster

_SCREENED, _UNSCREENED, _PEER = "default pipeline", "the same, `screen: false`", "SAHI over YOLO26n"
Finder = Callable[[Any], Rows]


def ocean(peer: Path = SHIP_PEER) -> None:
    """One sensor at a time, at the pipeline's own thresholds: its sources listen for faint ships too."""
    rows = []
    with Pipeline.load() as screened, Pipeline.load(screen=False) as unscreened:
        for sensor in SETS:
            scenes = list(ocean_scenes(sensor))
            finders: dict[str, Finder] = {
                _SCREENED: partial(_ships, screened, sensor),
                _UNSCREENED: partial(_ships, unscreened, sensor),
            }
            if sensor == "optical" and peer.exists():
                finders[_PEER] = Sahi(peer)
            sources = [screened(**{sensor: scene.pixels}).sources[sensor] for scene in scenes]
            skipped = 100 * sum(one.skipped for one in sources) / sum(one.tiles for one in sources)
            for name, *figures in _race(finders, scenes):
                rows.append((sensor, name, skipped if name == _SCREENED else 0, *figures))
        speed = "% of tiles skipped", "seconds", "x the default's", "km2 a second"
        report("ocean", ("", "through", *speed, "ships found", "of", "false"), rows)
        _recall(screened, unscreened)


def _ships(pipeline: Pipeline, sensor: str, image: Any) -> Rows:
    return pipeline(**{sensor: image}).detections.rows


def _race(finders: dict[str, Finder], scenes: Sequence[Ocean]) -> list[tuple[Any, ...]]:
    """They take turns on each scene."""
    seconds = dict.fromkeys(finders, 0.0)
    found: dict[str, list[Rows]] = {name: [] for name in finders}
    for scene in scenes:
        for name, finder in finders.items():
            found[name].append(finder(scene.pixels))  # meanwhile the last contender's threads stop spinning
            seconds[name] += elapsed_ms(partial(finder, scene.pixels)) / 1e3
    square_km = len(scenes) * np.prod(SHAPE) * (PIXEL_M / 1e3) ** 2
    rows = []
    for name, own_s in seconds.items():
        scores = score_centres([scene.truth for scene in scenes], found[name])
        point = scores.at(DEFAULT_CONF)
        speed = own_s, own_s / seconds[_SCREENED], square_km / own_s
        rows.append((name, *speed, point.hits, scores.objects, point.false))
    return rows


def _recall(screened: Pipeline, unscreened: Pipeline) -> None:
    """The oceans hold too few ships to show half a point, so this is on every val image as it comes."""
    rows = []
    for sensor, names in SETS.items():
        for name in names:
            items, truth = val(name), []
            for item in items:
                with closing(open_raster(item.path)) as raster:
                    truth.append(item.truth_with_hulls(raster.shape))
            recalls = []
            for pipeline in (unscreened, screened):
                scores = score_centres(truth, [_ships(pipeline, sensor, item.path) for item in items])
                recalls.append(100 * scores.at(DEFAULT_CONF).recall)
            rows.append((name, scores.objects, *recalls, recalls[0] - recalls[1]))
    report("ocean-recall", ("val of", "ships", "recall, no screen", "recall, screen", "points lost"), rows)
