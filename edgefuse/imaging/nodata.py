"""Which pixels hold no measurement: those that the file marks, and fill and rims that it does not."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.sampling import Blocks, Sample, grey_of

Missing = NDArray[np.bool_] | None  # H x W, true where there is no data; None where all is there

_FILL_BY_CUSTOM = (-9999, -32767, -32768, -99999)  # no sensor measures these, tagged or not
_HUGE = 1e30  # the fill of float files is often the largest number that their type holds
_HIGH_FILL = (9999, 32767, 65535)  # also values of bright things, so fill only if they run along the image's edge
_HIGH_FILL_EDGE_SHARE = 0.1
_PATCH = np.ones((7, 7), np.uint8)  # a patch of one value this large is fill; smaller ones are measurements
_PATCH_TIPS = np.ones((15, 15), np.uint8)  # a wedge of fill narrows to less than a patch
_FILL_GAP = 3  # fill lies this many deviations of the noise below the darkest measurements

# Sentinel-1 pads its swath with noise of a few counts, where the calmest sea gives 25 or more.
_RIM_COUNTS, _RIM_RATIO = 20, 4
_CALIBRATED_RIM_RATIO = 16  # where there are no counts to go by. 24 dB is more than lies between a sea and its coast
_RIM_REST_PERCENTILE = 20  # above the blocks that straddle the rim's edge
_LEAST_ISLAND_PIXELS = 9  # more than a peak of the rim's noise
_LEAST_SWATH = 0.2  # where less than this is brighter, the dark part is the sea and the rest its ships


@dataclass(frozen=True)
class NoData:
    """The rules for one scene, in the values that its file stores."""

    value: float | None = None  # from the file's tag or the settings
    patch_values: tuple[float, ...] = ()  # fill wherever they form a patch
    rim_top: float | None = None  # and so is a patch of values no higher than this

    @classmethod
    def of(cls, value: float | None, dtype: np.dtype[Any]) -> NoData:
        """A tag is a float64, so it is rounded as the file's values were."""
        if value is None or dtype.kind in "ui":
            return cls(value)
        with np.errstate(over="ignore"):
            stored = np.array(value).astype(dtype)
        return cls(float(abs(stored) if dtype.kind == "c" else stored))

    def find(self, sample: Sample) -> Missing:
        raw = sample.raw
        lowest, highest = float(raw.min()), float(raw.max())  # NaN if any value is, which fails every test below
        marks = [] if sample.masked is None else [sample.masked]
        if raw.dtype.kind != "u" and not (max(_FILL_BY_CUSTOM) < lowest and highest < _HUGE):
            unmeasured = np.isin(raw, _FILL_BY_CUSTOM) | ~(np.abs(raw, dtype=np.float64) < _HUGE)
            marks.append(~in_all_bands(~unmeasured))
        if self.value is not None and not (self.value < lowest or self.value > highest):
            marks.append(in_all_bands(raw == self.value))
        for value in self.patch_values:
            if not (value < lowest or value > highest):
                marks.append(_patches(in_all_bands(raw == value)))
        if self.rim_top is not None and not lowest > self.rim_top:
            marks.append(_patches(in_all_bands(raw <= self.rim_top)))
        missing = np.logical_or.reduce(marks) if marks else None
        return missing if missing is not None and missing.any() else None

    def blocks(self, sample: Sample) -> Blocks:
        """The sample's blocks of measurements."""
        return sample.blocks_without(self.find(sample))

    def with_fill(self, sample: Sample, dark_water: bool) -> NoData:
        """These rules, and any fill that the sample shows. `dark_water`: the sea itself may be clipped to one value."""
        blocks = self.blocks(sample)
        values: set[float] = {
            value for value in _HIGH_FILL if _share_of_edge(sample.raw, value) >= _HIGH_FILL_EDGE_SHARE
        }
        lowest = float(blocks.min()) if len(blocks) else 0.0
        is_flat = bool((blocks == lowest).all(axis=(1, 2)).any())
        is_fill = is_flat and _lies_apart(blocks, lowest)
        if is_fill and (lowest <= 0 or not dark_water):
            values.add(lowest)
        zero_is_water = dark_water and lowest == 0 and not is_fill and blocks.any()
        if self.value is None and not zero_is_water:
            values.add(0)
        return dataclasses.replace(self, patch_values=tuple(values))

    def with_rim(self, sample: Sample, blocks: Blocks, amplitude: NDArray[np.float32], are_counts: bool) -> NoData:
        """These rules, and any rim: a part far darker than all the rest, with nothing in it.

        `blocks` are the sample's, and `amplitude` is that of their pixels.
        """
        levels = amplitude.mean(axis=1)
        darkest = float(np.percentile(levels, 1))
        in_rim = levels <= 2 * darkest
        if darkest <= 0 or in_rim.mean() > 1 - _LEAST_SWATH:
            return self
        rim, rest = np.median(levels[in_rim]), np.percentile(levels[~in_rim], _RIM_REST_PERCENTILE)
        if rest < (_RIM_RATIO if are_counts else _CALIBRATED_RIM_RATIO) * rim or (are_counts and rim > _RIM_COUNTS):
            return self
        if not np.median(np.ptp(amplitude[~in_rim], axis=1)):  # the rest is saturated, and the dark part is the sea
            return self
        below_the_gap = amplitude[in_rim] <= rest / 2
        rimmed = dataclasses.replace(self, rim_top=float(blocks[in_rim][below_the_gap].max()))
        missing = rimmed.find(sample)
        return self if missing is None or _has_islands(missing) else rimmed


def _has_islands(missing: NDArray[np.bool_]) -> bool:
    """Whether anything lies within the missing part. Then that is a dark sea, with ships or rocks in it."""
    _, _, boxes, _ = cv2.connectedComponentsWithStats((~missing).view(np.uint8))
    left, top, width, height, area = boxes[1:].T
    is_inside = (left > 0) & (top > 0) & (left + width < missing.shape[1]) & (top + height < missing.shape[0])
    return bool((is_inside & (area >= _LEAST_ISLAND_PIXELS) & (area < _LEAST_SWATH * missing.size)).any())


def in_all_bands(marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(np.logical_and.reduce([marks[..., band] for band in range(marks.shape[2])]))


def _patches(marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The marks that belong to a patch."""
    cores = cv2.erode(marks.view(np.uint8), _PATCH)
    return marks & cv2.dilate(cores, _PATCH_TIPS).view(np.bool_)


def _share_of_edge(raw: NDArray[Any], value: int) -> float:
    edge = np.concatenate([raw[0], raw[-1], raw[:, 0], raw[:, -1]]).astype(np.float64)
    return float((edge == value).all(axis=1).mean())


def _lies_apart(blocks: Blocks, lowest: float) -> bool:
    """Whether the rest of the image is noisy, as measurements are, and its noise does not reach down to `lowest`."""
    grey = grey_of(blocks)
    is_above = ~in_all_bands(blocks == lowest)
    others = grey[is_above.all(axis=1)]
    if len(others) < _LEAST_SWATH * len(blocks):
        return False
    noise = float(np.percentile(others.std(axis=1), 10))
    return bool(noise > 0 and np.percentile(grey[is_above], 1) - lowest > _FILL_GAP * noise)
