"""Cutting a scene into overlapping tiles, and the share of the scene that each answers for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import BOTTOM_RIGHT, TOP_LEFT, Rows
from edgefuse.imaging.rasters import Window

Span = tuple[int, int]  # a start and a size, along one axis

EDGE_PX = 4  # a box this near a tile's inner edge may be part of something larger
_INWARDS = np.array([1, 1, -1, -1])  # for each of x1, y1, x2, y2
_SHARED_PX = 8  # cores reach this far past their seams, so a speck on a seam is in both, however each tile sees it


def tile_step(size: int, overlap: int) -> int:
    """The furthest apart that tiles of this size may start. An overlap past three quarters would only repeat work."""
    return max(size - overlap, size // 4, 1)


def plan_tiles(shape: tuple[int, int], tile: tuple[int, int], overlap: int | tuple[int, int]) -> list[Window]:
    """The fewest tiles, row by row, that cover a scene with at least `overlap` between them. Pairs are down, across.

    Columns are evenly spread. Rows go in equal steps from the top, as a strip's must, so both find the same ships.
    """
    down, across = overlap if isinstance(overlap, tuple) else (overlap, overlap)
    height, width = min(tile[0], shape[0]), min(tile[1], shape[1])
    last_top, last_left = shape[0] - height, shape[1] - width
    tops = [*range(0, last_top, tile_step(height, down)), last_top]
    steps = math.ceil(last_left / tile_step(width, across))
    lefts = [round(step * last_left / max(steps, 1)) for step in range(steps + 1)]
    return [Window(left, top, width, height) for top in tops for left in lefts]


class Cores:
    """The part of each planned tile that is nearer its own middle than any other's, and a few pixels more."""

    def __init__(self, windows: Sequence[Window], shape: tuple[int, int]) -> None:
        columns, rows = _spans(windows)
        across, down = _core_spans(columns), _core_spans(rows)
        self.of: dict[Window, Window] = {}
        for window in windows:
            (left, width), (top, height) = across[window.left], down[window.top]
            self.of[window] = Window(left, top, width, height)
        self._windows, self._shape, self._frames = windows, shape, corners_of(list(self.of.values()))

    def showing_more_of(self, rows: Rows, window: Window) -> set[Window]:
        """The tiles that show more of those of a tile's boxes that run from its core over its edge."""
        cut = rows[~inside(rows, clear_of_edges(corners_of([window]), self._shape))]
        cut = cut[touching(cut, corners_of([self.of[window]]))[:, 0]]
        _, numbers = touching(cut, self._frames).nonzero()
        return {self._windows[number] for number in numbers.tolist()}


class Coverage:
    """The part of a scene that some of its planned tiles answer for: each, for what is nearest its middle."""

    def __init__(self, planned: Sequence[Window], examined: Iterable[Window]) -> None:
        columns, rows = _spans(planned)
        self._across, self._down = np.array(_seams(columns)), np.array(_seams(rows))
        column_of = {left: number for number, (left, _) in enumerate(columns)}
        row_of = {top: number for number, (top, _) in enumerate(rows)}
        self._examined = np.zeros((len(rows), len(columns)), np.bool_)
        for window in examined:
            self._examined[row_of[window.top], column_of[window.left]] = True

    @property
    def share(self) -> float:
        areas = np.outer(np.diff(self._down), np.diff(self._across))
        return float(areas[self._examined].sum() / areas.sum())

    def holds(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For (N, 2) x, y pixels of the scene, whether they were examined."""
        columns = np.searchsorted(self._across[1:-1], points[:, 0], "right")
        rows = np.searchsorted(self._down[1:-1], points[:, 1], "right")
        return self._examined[rows, columns]


def _spans(windows: Sequence[Window]) -> tuple[list[Span], list[Span]]:
    """A plan's columns and rows, in order."""
    columns = sorted({(window.left, window.width) for window in windows})
    rows = sorted({(window.top, window.height) for window in windows})
    return columns, rows


def _seams(spans: Sequence[Span]) -> list[int]:
    """Along one axis: the scene's start, the middle of each overlap, and its end."""
    middles = [(start + size + next_start) // 2 for (start, size), (next_start, _) in pairwise(spans)]
    return [0, *middles, sum(spans[-1])]


def _core_spans(spans: Sequence[Span]) -> dict[int, Span]:
    """Along one axis, from the start of each tile to the span of its core."""
    cores = {}
    for (start, size), (before, after) in zip(spans, pairwise(_seams(spans)), strict=True):
        low = max(0, before - start - _SHARED_PX)
        high = min(size, after - start + _SHARED_PX)
        cores[start] = (start + low, high - low)
    return cores


def corners_of(windows: Sequence[Window]) -> Rows:
    """Each window as a frame: x1, y1, x2, y2."""
    return np.array([(left, top, left + width, top + height) for left, top, width, height in windows], np.float64)


def clear_of_edges(tiles: Rows, shape: tuple[int, int], edge_px: float = EDGE_PX) -> Rows:
    """The frame in each tile within which a box is whole. The scene's own border cuts nothing."""
    on_border = tiles == [0, 0, shape[1], shape[0]]
    return np.asarray(tiles + np.where(on_border, -edge_px, edge_px) * _INWARDS, np.float64)


def inside(rows: Rows, frames: Rows) -> NDArray[np.bool_]:
    """Whether each box lies within its own frame, or within the only one."""
    within = (rows[:, TOP_LEFT] > frames[:, TOP_LEFT]) & (rows[:, BOTTOM_RIGHT] < frames[:, BOTTOM_RIGHT])
    return np.asarray(within.all(1))


def touching(rows: NDArray[np.floating[Any]], frames: NDArray[np.number[Any]]) -> NDArray[np.bool_]:
    """For each box and each frame, whether they overlap."""
    starts_before_end = rows[:, None, TOP_LEFT] < frames[:, BOTTOM_RIGHT]
    ends_after_start = rows[:, None, BOTTOM_RIGHT] > frames[:, TOP_LEFT]
    return np.asarray((starts_before_end & ends_after_start).all(2))
