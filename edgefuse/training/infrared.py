"""Training a model of two overhead cameras on sets that have only one, and for the day that one fails."""

from __future__ import annotations

import numpy as np

from edgefuse.tiling.views import LOST_CAMERA_GREY
from edgefuse.training.looks import Image, Random

_WATER_PERCENTILE = 10  # of a coastal image, which is taken to be water
_WATER_GREY = 8  # water absorbs near infrared, and shows at about this level once stretched
_FOLIAGE_GAIN = 4.0  # leaves reflect several times as much near infrared as green
_LOST_INFRARED_SHARE, _LOST_COLOUR_SHARE = 0.2, 0.04  # of samples; colour alone is worth more, so is practised more


def with_stand_in_infrared(image: Image) -> Image:
    """An RGB image with a fourth channel like near infrared: its red, with water black and foliage bright."""
    red, green, blue = np.moveaxis(image.astype(np.float32), 2, 0)
    above_water = (red - np.percentile(red[::4, ::4], _WATER_PERCENTILE)).clip(0)
    greenness = (green - np.maximum(red, blue)).clip(0)
    foliage = np.minimum(greenness, above_water)  # green water is no brighter in red than other water
    return np.dstack([image, (_WATER_GREY + above_water + _FOLIAGE_GAIN * foliage).clip(0, 255).astype(np.uint8)])


def lose_a_camera(sample: Image, rng: Random) -> None:
    """In some samples, show one camera as the runtime does when it is missing or dead."""
    draw = rng.random()
    if draw < _LOST_INFRARED_SHARE:
        sample[..., 3:] = LOST_CAMERA_GREY
    elif draw < _LOST_INFRARED_SHARE + _LOST_COLOUR_SHARE:
        sample[..., :3] = LOST_CAMERA_GREY
