"""Fitting a stretch to a scene.

It is set from the water, not from the range of the data. So an empty, calm sea stays dark and flat instead of being
blown up into ships, and neither a pedestal nor the share of land or cloud changes how a ship looks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.radiometry import Levels, Stretch, Units, amplitude_of
from edgefuse.imaging.sampling import Blocks, colours_of, grey_of

_HIT_PIXELS = 4  # so many of a block's brightest pixels may be a radiation hit
_BOLDEST_SHARE = 0.25  # of the brightest thing stays below white, so that many specks do not outvote one ship
_FLOAT_ERROR = 1e-5  # of a level: a block that deviates less is flat
_LARGEST_STEP = 0.05  # of the brightest value: a larger step in flat water is a thing on it
_OBJECT_DEVIATIONS = 16  # what stands this far above the water's noise is a thing, not a wave

# Optical. The "foot" is the way from black up to the sea, and the unit of the other figures.
_SEA_GREY = 45  # as in an ordinary photograph of the sea
_SEA_TINT = np.array([0.75, 1.05, 1.3])  # feet of red, green and blue: with its haze off, a sea is left blue, not grey
_FOOT_DEVIATIONS = 12  # so the sea's noise spans at most four greys
_ROUGH_FOOT_DEVIATIONS = 4
_SHADE_DEVIATIONS = 3  # below the darkest part of the scene, so that it is not crushed
_FEWEST_FEET, _MOST_FEET = 5, 100  # from black to white; these give gammas of 1 and 0.38
_AREA_HEADROOM, _AREA_FEET = 1.5, 48  # haze and turbid water stay below white; what is far brighter is cloud
_LEAST_BAND_SHARE = 0.7  # of the way from the sea to white, which a band keeps however bright its haze

# Radar, in amplitude.
_WHITE_CRESTS = (3.5, 6.0)  # white is 11 to 16 dB above the crests of the sea's speckle
_SLICK_HEADROOM = 2.0  # if the darkest part is a slick, white rises up to this much, to this much above the usual level
_FAINTEST_SPECKLE = 16  # a sea more than this many deviations above zero (64 looks) stands on a pedestal
_USUAL_SPECKLE = 5  # deviations from zero up to the sea, in a Sentinel-1 image
_SHOWN_DB = 50
_POWER_SPECKLE = 0.42  # deviation of ln(value): 0.25 in a multi-looked amplitude image, 0.5 in its power

_PLAIN_DEVIATIONS = 24  # the least range of any other sensor, so that its noise does not fill the scale


@dataclass(frozen=True)
class Water:
    """The dark, smooth part of a scene, and what lies on it."""

    level: Levels
    noise: float  # the deviation within a block
    shade: float  # how far below `level` the darkest parts of the scene lie
    objects: float | None  # how far above `level` the hulls and quays in it reach; None if there are none
    areas: float  # how far above `level` the bright parts of the scene lie


def block_peaks(grey: NDArray[np.float32]) -> NDArray[np.float32]:
    """The brightest value of each block, but for what may be a radiation hit."""
    return _peaks_of_ranked(np.sort(grey, axis=1))


def _peaks_of_ranked(ranked: NDArray[np.float32]) -> NDArray[np.float32]:
    return ranked[:, max(0, ranked.shape[1] - 1 - _HIT_PIXELS)]


def find_water(blocks: Blocks) -> Water:
    grey = grey_of(blocks)
    colours = colours_of(blocks)
    means, deviations = colours.mean(axis=1), grey.std(axis=1)
    darkest, bright, brightest = np.percentile(means, [1, 95, 99.5], method="nearest")
    is_dark = means <= darkest + (brightest - darkest) / 4
    is_water = is_dark & (deviations <= np.median(deviations[is_dark]))
    level = np.median(colours[is_water], axis=0)
    noise = float(np.median(deviations[is_water]))
    if noise < _FLOAT_ERROR * np.abs(level).max():
        noise = _rounding_noise(grey[is_dark], scale=float(np.abs(grey).max()))
    shade = float((level - np.percentile(colours, 1, axis=0)).max())

    ranked, sea = np.sort(grey, axis=1), np.float32(level.mean())
    lows, peaks = ranked[:, ranked.shape[1] // 10] - sea, _peaks_of_ranked(ranked) - sea
    stands_out = peaks - lows > _OBJECT_DEVIATIONS * noise
    on_water = stands_out & (lows < peaks / 10)  # the soft edge of a cloud has no such step within one block
    objects = None
    if on_water.any():
        objects = float(max(np.percentile(peaks[on_water], 90), _BOLDEST_SHARE * peaks[on_water].max()))
    return Water(level, noise, max(shade, 0.0), objects, float(bright - level.mean()))


def _rounding_noise(dark: NDArray[np.float32], scale: float) -> float:
    """Water that is flatter than one count shows small steps, which are its noise and not things on it."""
    ranges = np.ptp(dark, axis=1)
    steps = ranges[(ranges > 0) & (ranges <= _LARGEST_STEP * scale)]
    return float(steps.min() / np.sqrt(12)) if len(steps) else 0.0


def optical_stretch(water: Water) -> Stretch:
    """Black lies just below the water in each band, which takes off haze. A gamma lifts the sea beside bright hulls."""
    foot = _FOOT_DEVIATIONS * water.noise
    # In visible light, a foot deeper than the sea's own level would flatten waves and ships alike.
    if len(water.level) == 3:
        foot = min(foot, max(float(water.level.mean()), _ROUGH_FOOT_DEVIATIONS * water.noise))
    foot = max(foot, water.shade + _SHADE_DEVIATIONS * water.noise)
    areas = min(_AREA_HEADROOM * water.areas, _AREA_FEET * foot) if foot else water.areas
    above_sea = max(_FEWEST_FEET * foot, areas, water.objects or 0.0)
    above_sea = above_sea or float(np.abs(water.level).max()) or 1.0  # a constant image
    foot = max(foot, above_sea / _MOST_FEET)
    gamma = float(np.log(_SEA_GREY / 255) / np.log(foot / (foot + above_sea)))
    white = np.maximum(water.level.mean() + above_sea, water.level + _LEAST_BAND_SHARE * above_sea)
    black = water.level - foot * (_SEA_TINT if len(water.level) == 3 else 1)
    return Stretch(black, white, water.level, gamma)


def radar_stretch(blocks: Blocks, units: Units) -> Stretch:
    """Black is no echo, and white a fixed step above the sea's speckle."""
    grey = grey_of(blocks)
    pedestal = 0.0 if units == "db" else _pedestal(grey)
    amplitude = amplitude_of(grey - np.float32(pedestal) if pedestal else grey, units)
    means, deviations = amplitude.mean(axis=1), amplitude.std(axis=1)
    is_water = means <= 2 * abs(np.percentile(means, 5, method="higher"))
    crest = float(np.percentile((means + 2 * deviations)[is_water], 25))
    white = _radar_white(amplitude, crest) if crest > 0 else float(amplitude.max())
    white = float(np.clip(_SLICK_HEADROOM * np.median(means), white, _SLICK_HEADROOM * white)) or 1.0
    sea = float(np.percentile(grey.mean(axis=1)[is_water], 25))
    if units == "db":
        white_db = 20 * float(np.log10(white))
        return even_stretch(white_db - _SHOWN_DB, white_db, np.full(blocks.shape[2], sea), units)
    white = white**2 if units == "power" else white
    return even_stretch(pedestal, pedestal + white, np.full(blocks.shape[2], sea), units)


def _radar_white(amplitude: NDArray[np.float32], crest: float) -> float:
    """The level that one pixel in a thousand passes, held within _WHITE_CRESTS."""
    lowest, highest = (crests * crest for crests in _WHITE_CRESTS)
    bright, clipped = amplitude[amplitude > lowest], amplitude.size // 1000 + 1
    return min(float(np.partition(bright, -clipped)[-clipped]), highest) if len(bright) >= clipped else lowest


def _pedestal(grey: NDArray[np.float32]) -> float:
    """Speckle grows with the echo, so a sea that is bright and yet smooth has had a constant added."""
    means = grey.mean(axis=1)
    is_darkest = means <= np.percentile(means, 10, method="higher")
    level, noise = float(np.median(means[is_darkest])), float(np.median(grey[is_darkest].std(axis=1)))
    return level - _USUAL_SPECKLE * noise if level > _FAINTEST_SPECKLE * noise > 0 else 0.0


def plain_stretch(blocks: Blocks) -> Stretch:
    """Nearly the whole range of the data, for a sensor that may not be looking at water."""
    grey = grey_of(blocks)
    black, white = np.percentile(grey, [0.05, 99.95]).tolist()
    white = max(white, black + _PLAIN_DEVIATIONS * float(np.percentile(grey.std(axis=1), 25)))
    return even_stretch(black, white, dark_level(blocks))


def even_stretch(black: float, white: float, sea: Levels, units: Units | None = None) -> Stretch:
    """One range for all bands."""
    if not white > black:  # a constant image
        white = black + max(abs(black), 1.0)
    return Stretch(np.full(len(sea), float(black)), np.full(len(sea), float(white)), sea, units=units)


def dark_level(blocks: Blocks) -> Levels:
    return np.asarray(np.percentile(colours_of(blocks), 25, axis=0), np.float64)


def units_by_speckle(blocks: Blocks) -> Units:
    """Positive values are amplitude or power, whose speckle is twice as wide on a logarithmic scale."""
    grey = grey_of(blocks)
    positive = grey[(grey > 0).all(axis=1)]
    speckle = float(np.median(np.log(positive).std(axis=1))) if len(positive) else 0.0
    return "power" if speckle > _POWER_SPECKLE else "amplitude"
