"""Changes to how a training image looks: what other sensors, stretches and weather would make of the scene.

Each `rng.random() < share` gives that share of images the change.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.clouds import fractal_noise, lay_cloud
from edgefuse.imaging.lighting import is_lit

Image = NDArray[np.uint8]  # H x W x channels
Random = np.random.Generator
_LEVELS = np.arange(256) / 255
_SIDE_LOBE_SHARE = 0.1  # of ships in radar


def log_uniform(rng: Random, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _image(values: object) -> Image:
    """OpenCV drops an axis of one channel."""
    return np.atleast_3d(np.asarray(values, np.uint8))


def _through(image: Image, curves: NDArray[np.float64]) -> Image:
    """Map the channels through one curve of 256 values from 0 to 1, or each through its own column."""
    return _image(cv2.LUT(image, (curves.clip(0, 1) * 255 + 0.5).astype(np.uint8).reshape(1, 256, -1)))


def _recoloured(image: Image, rng: Random, saturation: float, hue: float) -> Image:
    """Turn colours about the grey axis by up to `hue` of a full turn, and scale their distance from it."""
    angle = 2 * np.pi * rng.uniform(-hue, hue)
    grey, quarter_turn = np.full((3, 3), 1 / 3), np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / 3**0.5
    colour = np.cos(angle) * (np.eye(3) - grey) + np.sin(angle) * quarter_turn
    return _image(cv2.transform(image, grey + saturation * colour))


def _blurred(image: Image, rng: Random) -> Image:
    return _image(cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.0)))


def _coarsened(image: Image, factor: float) -> Image:
    """As if taken with pixels this many times as large, and then enlarged to the model's ground scale."""
    size = [max(1, round(side / factor)) for side in image.shape[1::-1]]
    return _image(cv2.resize(cv2.resize(image, size, interpolation=cv2.INTER_AREA), image.shape[1::-1]))


def optical_look(image: Image, rng: Random, enlarged: bool) -> Image:
    """Coarser pixels, other colours or none, hard stretches that clip, haze, other optics and sensor noise."""
    if not enlarged and rng.random() < 0.35:
        image = _coarsened(image, log_uniform(rng, 1.2, 2.4))
    elif rng.random() < 0.15:
        image = _image(cv2.addWeighted(image, 1.8, _blurred(image, rng), -0.8, 0))  # sharpened
    if rng.random() < 0.8:
        panchromatic = rng.random() < 0.1
        saturation = 0.0 if panchromatic else log_uniform(rng, 0.55, 1.7)
        image = _recoloured(image, rng, saturation, hue=0.5 if rng.random() < 0.12 else 0.05)
        tint = 0.0 if panchromatic else 1.0
        sea = np.sort(image[::8, ::8].reshape(-1, 3), axis=0)[image[::8, ::8, 0].size // 8] / 255
        new_sea = sea * rng.uniform(0.4, 1.2) + rng.uniform(0, 0.3) ** 2 * 2 + tint * rng.normal(0, 0.02, 3)
        gain = log_uniform(rng, 0.55, 1.9) * (1 + tint * rng.normal(0, 0.05, 3))
        image = _through(image, ((_LEVELS[:, None] - sea) * gain + new_sea).clip(0) ** log_uniform(rng, 0.75, 1.3))
    if rng.random() < 0.1:
        noise = rng.standard_normal(image.shape, np.float32) * np.float32(rng.uniform(1, 5))
        image = _image((image + noise).clip(0, 255))
    return image


def sar_look(image: Image, rng: Random, enlarged: bool) -> Image:
    """Other stretches of amplitude, a higher noise floor, fresh speckle and coarser pixels."""
    if rng.random() < 0.7:
        image = _through(image, _LEVELS ** log_uniform(rng, 0.6, 1.5) * log_uniform(rng, 0.6, 1.9))
    if rng.random() < 0.3:
        grain, looks = rng.uniform(1, 2), log_uniform(rng, 2, 12)
        speckle = rng.standard_gamma(looks, [int(side / grain) + 1 for side in image.shape[:2]], np.float32) / looks
        power = np.square(image, dtype=np.float32) + rng.uniform(0, 55) ** 2
        image = _image(np.sqrt(power * cv2.resize(speckle, image.shape[1::-1])[..., None]).clip(0, 255))
    if not enlarged and rng.random() < 0.2:
        image = _coarsened(image, log_uniform(rng, 1.2, 3.2))
    return image


def add_side_lobes(image: Image, centres: NDArray[np.float64], lengths: NDArray[np.float64], rng: Random) -> None:
    """Give some ships the cross that a strong reflector makes in radar, along range and azimuth."""
    for (x, y), length in zip(centres, lengths, strict=True):
        if rng.random() < _SIDE_LOBE_SHARE and 0 <= x < image.shape[1] and 0 <= y < image.shape[0]:
            rows, columns = np.indices(image.shape[:2], np.float32)
            right, down = columns - np.float32(x), rows - np.float32(y)
            angle = np.float32(rng.normal(0, 0.2))  # a map's grid is turned from the orbit's by ten degrees or so
            across = np.abs(right * np.cos(angle) + down * np.sin(angle))
            along = np.abs(down * np.cos(angle) - right * np.sin(angle))
            width, echo = max(0.8, length * rng.uniform(0.03, 0.14)), np.zeros(image.shape[:2], np.float32)
            for out, aside in ((across, along), (along, across)):
                echo += np.exp(-np.square(aside / width)) / (1 + np.square(out / (length * rng.uniform(0.15, 1.0))))
            echo *= rng.uniform(120, 350) * rng.uniform(0.6, 1.4, echo.shape)
            image[...] = np.hypot(image, echo[..., None]).clip(0, 255)


def ground_look(image: Image, rng: Random, enlarged: bool) -> Image:
    """Other colours, exposures and optics."""
    image = _recoloured(image, rng, rng.uniform(0.3, 1.7), hue=0.5 if rng.random() < 0.3 else 0.03)
    image = _through(image, (_LEVELS * rng.uniform(0.6, 1.4)) ** log_uniform(rng, 0.5, 1.7))
    return _blurred(image, rng) if rng.random() < 0.2 else image


def _near_infrared_look(infrared: Image, rng: Random, enlarged: bool) -> Image:
    """Other gains and optics, and haze or glint on the water."""
    if not enlarged and rng.random() < 0.35:
        infrared = _coarsened(infrared, log_uniform(rng, 1.2, 2.4))
    curve = _LEVELS ** log_uniform(rng, 0.7, 1.4) * log_uniform(rng, 0.6, 1.6)
    return _through(infrared, curve + rng.uniform(0, 0.5) ** 3 * 2)


def _thermal_look(heat: Image, lit: bool, rng: Random) -> Image:
    """Other gains and optics. In a lit scene the contrast may also fade, or the network would lean on heat alone."""
    curve = _LEVELS ** log_uniform(rng, 0.6, 1.6) * log_uniform(rng, 0.7, 1.4)
    if lit and rng.random() < 0.25:
        curve = curve * rng.uniform(0, 0.3) + rng.uniform(0, 0.2)
    heat = _through(heat, curve)
    return _blurred(heat, rng) if rng.random() < 0.2 else heat


def add_cloud(image: Image, rng: Random) -> tuple[Image, NDArray[np.float32]]:
    """The image under haze, scattered puffs or a bank of cloud, and the cloud's opacity."""
    shape = (image.shape[0], image.shape[1])
    field = fractal_noise(rng, shape, log_uniform(rng, 24, 160))
    opacity = ((field - rng.uniform(-0.3, 1.8)) / log_uniform(rng, 0.25, 2.5)).clip(0, 1)
    opacity = np.maximum(opacity, max(0.0, rng.uniform(-0.4, 0.4)))
    grey = rng.uniform(190, 255) + rng.uniform(0, 14) * fractal_noise(rng, shape, 32)
    return lay_cloud(image, opacity, grey), opacity


def change_look(image: Image, sensor: str | None, rng: Random, enlarged: bool = False) -> Image:
    """One random look for a grey or RGB image, or for RGB with a fourth channel of infrared.

    An image that was `enlarged` is soft already, and is made no coarser.
    """
    look = {"optical": optical_look, "sar": sar_look}.get(sensor or "", ground_look)
    changed = look(image[..., :3], rng, enlarged)
    if image.shape[2] < 4:
        return changed
    if sensor == "optical":
        return np.dstack([changed, _near_infrared_look(image[..., 3:], rng, enlarged)])
    return np.dstack([changed, _thermal_look(image[..., 3:], is_lit(changed), rng)])
