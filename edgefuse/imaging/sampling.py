"""The part of a scene from which its stretch and its sensor's health are judged."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.rasters import Raster, Window

Blocks = NDArray[np.float32]  # (blocks, pixels, bands): small squares of an image, each flattened

_PATCH_PX, _PATCHES_A_SIDE = 128, 8  # a million pixels at most, however large the scene
_PIECE_PX = _PATCH_PX * _PATCHES_A_SIDE
_ONE_READ_PX = 3 * _PIECE_PX  # up to this width, a whole row costs less to read than each of its patches
_FRAME_PIXELS = 1 << 22  # a camera's frame, which is looked at whole if that needs no copy
_BLOCK_PX = 16  # enough pixels for a deviation, and few enough to fit between the quays of a port
_SMALLEST_BLOCK_PX = 4
_BLOCKS_A_SIDE = 8  # a chip is cut finer, so that most of its blocks miss the ship in its middle


@dataclass(frozen=True, eq=False)
class Sample:
    """Raw H x W x bands values, and where the file's mask or alpha band hides them."""

    raw: NDArray[Any]
    masked: NDArray[np.bool_] | None

    @cached_property
    def blocks(self) -> Blocks:
        """Every block, hidden or not. They are cut once and shared, so they are read-only."""
        with np.errstate(over="ignore"):
            blocks = _squares(self.raw, np.float32)
        blocks.flags.writeable = False
        return blocks

    def forget_blocks(self) -> None:
        """Free them once the survey is made: they take up to 12 MB, and a scene may wait long in a queue."""
        vars(self).pop("blocks", None)

    def blocks_without(self, missing: NDArray[np.bool_] | None) -> Blocks:
        """The blocks that have all their pixels. If none has, whatever pixels there are make one block."""
        if missing is None:
            return self.blocks
        whole = ~_squares(missing[..., None], np.bool_).any(axis=(1, 2))
        if whole.any() or missing.all():
            return self.blocks[whole]
        return self.raw[~missing].astype(np.float32)[None]


class Sampled:
    """Some bands of a raster, and a `sample` of them: all of a small scene, or patches spread from edge to edge."""

    def __init__(self, raster: Raster, bands: tuple[int, ...]) -> None:
        self.raster, self.bands = raster, bands
        self._whole = Window(0, 0, raster.shape[1], raster.shape[0])
        height, width = raster.shape
        is_free_to_read = raster.in_memory and raster.dtype == np.uint8 and height * width <= _FRAME_PIXELS
        self.is_whole = is_free_to_read or max(height, width) <= _PIECE_PX
        self.sample = self._read(self._whole) if self.is_whole else self._mosaic()

    def read(self, window: Window) -> Sample:
        return self.sample if self.is_whole and window == self._whole else self._read(window)

    def everything(self) -> Iterator[Sample]:
        """The whole scene, in pieces. A sample can clear a scene, but only all of it can condemn it."""
        return iter([self.sample]) if self.is_whole else (self._read(window) for window in pieces(self.raster.shape))

    def _read(self, window: Window) -> Sample:
        raw = self.raster.read(window, self.bands)
        return Sample(np.abs(raw) if self.raster.is_complex else raw, self.raster.masked(window))

    def _mosaic(self) -> Sample:
        rows, columns = _spans(self.raster.shape[0]), _spans(self.raster.shape[1])
        grid = [self._patches(top, height, columns) for top, height in rows]
        raw = np.vstack([np.hstack([patch.raw for patch in row]) for row in grid])
        if grid[0][0].masked is None:
            return Sample(raw, None)
        return Sample(raw, np.block([[patch.masked for patch in row] for row in grid]))

    def _patches(self, top: int, height: int, columns: list[tuple[int, int]]) -> list[Sample]:
        if self.raster.shape[1] > _ONE_READ_PX:
            return [self._read(Window(left, top, width, height)) for left, width in columns]
        row = self._read(Window(0, top, self.raster.shape[1], height))
        parts = [np.s_[:, left : left + width] for left, width in columns]
        return [Sample(row.raw[part], None if row.masked is None else row.masked[part]) for part in parts]


def _spans(side: int) -> list[tuple[int, int]]:
    """The start and length of each patch along one side."""
    if side <= _PIECE_PX:
        return [(0, side)]
    starts = np.linspace(0, side - _PATCH_PX, _PATCHES_A_SIDE).astype(int)
    return [(start, _PATCH_PX) for start in starts.tolist()]


def pieces(shape: tuple[int, int]) -> Iterator[Window]:
    """Windows that cover a scene once, each small enough to hold in memory."""
    height, width = shape
    for top in range(0, height, _PIECE_PX):
        for left in range(0, width, _PIECE_PX):
            yield Window(left, top, min(_PIECE_PX, width - left), min(_PIECE_PX, height - top))


def _squares(values: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """(blocks, pixels, bands) from H x W x bands, in one pass. The last blocks are filled out by mirroring."""
    height, width, bands = values.shape
    side = int(np.clip(min(height, width) // _BLOCKS_A_SIDE, _SMALLEST_BLOCK_PX, _BLOCK_PX))
    below, beside = -height % side, -width % side
    padded = np.pad(values, [(0, below), (0, beside), (0, 0)], "symmetric") if below or beside else values
    squares = padded.reshape(len(padded) // side, side, -1, side * bands).swapaxes(1, 2)
    return squares.astype(dtype, order="C").reshape(-1, side * side, bands)


def grey_of(blocks: Blocks) -> NDArray[np.float32]:
    """(blocks, pixels): the mean of the bands."""
    bands = blocks.shape[2]
    return blocks[..., 0] if bands == 1 else blocks @ np.full(bands, 1 / bands, np.float32)


def colours_of(blocks: Blocks) -> NDArray[np.float64]:
    """(blocks, bands): each block's mean. A product is several times quicker than `mean` over the middle axis."""
    pixels = blocks.shape[1]
    return (np.full(pixels, 1 / pixels, np.float32) @ blocks).astype(np.float64)
