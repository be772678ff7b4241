"""Noticing a sensor that gives the same frame again although the world has moved on.

Repeating itself is no fault: a retry or a benchmark gives the very same frame many times. The world shows that it has
moved on by two signs: the source's time is another, or another working source shows a new picture of other ships.
One sign, once, is let pass, as when a user compares two optical images against one radar image. A second is not.
"""

from __future__ import annotations

import datetime as dt
import threading
from collections.abc import Mapping
from typing import NamedTuple

from edgefuse.core.columns import Rows
from edgefuse.core.results import SourceResult
from edgefuse.fusion.agreement import agreement
from edgefuse.fusion.timing import are_apart

REASON = "the sensor is frozen: its raw values repeat, although time or another input has moved on"
_SAME_SHIPS = 0.5  # the agreement from which two pictures are of one scene, as when only the exposure differs


class _Picture(NamedTuple):
    signature: int
    ships: Rows


class _World(NamedTuple):
    """What went with a source's frame."""

    time: dt.datetime | None
    others: dict[str, _Picture]


class _Run(NamedTuple):
    """A source's latest frames, which are all alike."""

    signature: int
    worlds: tuple[_World, ...]  # the one or two in which they were believed
    frozen: bool = False


Memory = dict[str, _Run]  # by source; it is replaced and never changed, and it pickles


class FrozenWatch:
    def __init__(self) -> None:
        self.memory: Memory = {}
        self._lock = threading.RLock()

    def judge(self, sources: Mapping[str, SourceResult], max_gap_s: float) -> dict[str, SourceResult]:
        """One frame's sources, with those that are frozen failed."""
        pictures = {
            name: _Picture(source.signature, source.detections.rows.copy())
            for name, source in sources.items()
            if source.status != "failed" and source.signature is not None
        }
        judged = dict(sources)
        with self._lock:
            memory = dict(self.memory)
            for name, picture in pictures.items():
                time = sources[name].time
                # An image that is known to be of another time, such as one from an archive, may be used again.
                others = {
                    other: theirs
                    for other, theirs in pictures.items()
                    if other != name and not are_apart({name: time, other: sources[other].time}, max_gap_s)
                }
                memory[name], believed = _followed(memory.get(name), picture.signature, _World(time, others))
                if not believed:
                    judged[name] = sources[name].withdrawn(REASON)
            self.memory = memory
        return judged


def _followed(run: _Run | None, signature: int, now: _World) -> tuple[_Run, bool]:
    """The run with this frame added, and whether the frame is to be believed."""
    if run is None or run.signature != signature:
        return _Run(signature, (now,)), True
    signs = [_signs_of_change(world, now) for world in run.worlds]
    if 0 in signs:
        place = signs.index(0)
        then = run.worlds[place]
        if run.frozen:  # only the very frame that was believed before; losing the other source thaws nothing
            return run, then.time == now.time and then.others.keys() == now.others.keys()
        known = _World(then.time or now.time, now.others | then.others)
        return run._replace(worlds=(*run.worlds[:place], known, *run.worlds[place + 1 :])), True
    if signs == [1] and not run.frozen:
        return run._replace(worlds=(*run.worlds, now)), True
    return run._replace(frozen=True), False


def _signs_of_change(then: _World, now: _World) -> int:
    time_moved = then.time is not None and now.time is not None and then.time != now.time
    others_moved = any(_differ(then.others[name], now.others[name]) for name in then.others.keys() & now.others.keys())
    return int(time_moved) + int(others_moved)


def _differ(a: _Picture, b: _Picture) -> bool:
    return a.signature != b.signature and (agreement([a.ships], [b.ships]) or 0.0) < _SAME_SHIPS
