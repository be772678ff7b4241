"""Changes to how a training image looks: what other sensors, stretches and weather would make of the scene."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from edgefuse.imaging.clouds import fractal_noise, lay_cloud

Image = NDArray[np.uint8]
Random = np.random.Generator
_LEVELS = np.arange(256) / 255
_LIT_GREY = 40


def log_uniform(rng: Random, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _through(image: Image, curves: NDArray[np.float64]) -> Image:
    """Map each channel through its column of `curves` (256 x 3, 0 to 1)."""
    return np.asarray(cv2.LUT(image, (curves.clip(0, 1) * 255).round().astype(np.uint8)[None]), np.uint8)


def jitter_colour(image: Image, rng: Random, hue: float = 0.015) -> Image:
    """YOLOv5's jitter of hue, saturation and value."""
    curves = [(_LEVELS + rng.uniform(-hue, hue)) % 1, _LEVELS * rng.uniform(0.3, 1.7), _LEVELS * rng.uniform(0.6, 1.4)]
    hsv = _through(np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), np.uint8), np.stack(curves, 1))
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL), np.uint8)


def _blurred(image: Image, rng: Random) -> Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.2)), np.uint8)


def _coarsened(image: Image, rng: Random) -> Image:
    """As if taken with larger pixels and then enlarged, which is how the network sees a small 10 m image."""
    factor = log_uniform(rng, 1.5, 4.5)
    size = [max(1, round(side / factor)) for side in image.shape[1::-1]]
    small = _blurred(np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8), rng)
    return np.asarray(cv2.resize(small, image.shape[1::-1]), np.uint8)


def optical_look(image: Image, rng: Random) -> Image:
    """Other water colours, hard stretches that clip, blue haze, softer optics and sensor noise."""
    if rng.random() < 0.3:
        image = _coarsened(image, rng)
    if rng.random() < 0.7:
        image = jitter_colour(image, rng, hue=0.5 if rng.random() < 0.25 else 0.04)
    if rng.random() < 0.35:
        sea = np.percentile(image[::8, ::8], 15, axis=(0, 1)) / 255
        floor = rng.uniform(0, 0.25) * np.sort(rng.uniform(0.3, 1.6, 3))
        curves = (_LEVELS[:, None] - sea) * rng.uniform(0.8, 2.6) + floor
        image = _through(image, curves.clip(0) ** log_uniform(rng, 0.7, 1.3))
    if rng.random() < 0.15:
        image = _blurred(image, rng)
    if rng.random() < 0.15:
        noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(1, 5)
        image = (image + noise).clip(0, 255).astype(np.uint8)
    return image


def sar_look(image: Image, rng: Random) -> Image:
    """Other stretches of amplitude, a higher noise floor and fresh speckle."""
    if rng.random() < 0.1:
        image = _blurred(image, rng)
    if rng.random() < 0.7:
        curve = _LEVELS ** log_uniform(rng, 0.6, 1.5) * log_uniform(rng, 0.55, 1.8)
        image = _through(image, np.repeat(curve[:, None], 3, 1))
    if rng.random() < 0.3:
        grain, looks = rng.uniform(1, 2), log_uniform(rng, 1.5, 12)
        speckle = rng.standard_gamma(looks, [int(side / grain) + 1 for side in image.shape[:2]], np.float32) / looks
        power = image[..., 0].astype(np.float32) ** 2 + rng.uniform(0, 50) ** 2
        amplitude = np.sqrt(power * cv2.resize(speckle, image.shape[1::-1]))
        image = np.repeat(amplitude.clip(0, 255).astype(np.uint8)[..., None], 3, 2)
    return image


def ground_look(image: Image, rng: Random) -> Image:
    """Other colours, exposures and optics."""
    image = jitter_colour(image, rng, hue=0.5 if rng.random() < 0.3 else 0.03)
    image = _through(image, np.repeat(_LEVELS[:, None] ** log_uniform(rng, 0.5, 1.7), 3, 1))
    return _blurred(image, rng) if rng.random() < 0.2 else image


def _infrared_look(heat: Image, lit: bool, rng: Random) -> Image:
    """Other gains and optics. In a lit scene the contrast may also fade, or the network would lean on heat alone."""
    curve = _LEVELS ** log_uniform(rng, 0.6, 1.6) * log_uniform(rng, 0.7, 1.4)
    if lit and rng.random() < 0.25:
        curve = curve * rng.uniform(0, 0.3) + rng.uniform(0, 0.2)
    heat = (curve.clip(0, 1) * 255).astype(np.uint8)[heat]
    return _blurred(heat, rng) if rng.random() < 0.2 else heat


def add_cloud(image: Image, rng: Random) -> tuple[Image, NDArray[np.float32]]:
    """The image under haze, scattered puffs or a bank of cloud, and the cloud's opacity."""
    shape = (image.shape[0], image.shape[1])
    field = fractal_noise(rng, shape, log_uniform(rng, 24, 160))
    opacity = ((field - rng.uniform(-0.3, 1.8)) / log_uniform(rng, 0.25, 2.5)).clip(0, 1)
    opacity = np.maximum(opacity, max(0.0, rng.uniform(-0.4, 0.4)))
    grey = rng.uniform(190, 255) + rng.uniform(0, 14) * fractal_noise(rng, shape, 32)
    return lay_cloud(image, opacity, grey), opacity


def change_look(image: Image, sensor: str | None, rng: Random) -> Image:
    """One random look for an image of RGB and, perhaps, a fourth channel of infrared."""
    colour = {"optical": optical_look, "sar": sar_look}.get(sensor or "", ground_look)(image[..., :3], rng)
    if image.shape[2] == 3:
        return colour
    return np.dstack([colour, _infrared_look(image[..., 3], lit=colour.mean() > _LIT_GREY, rng=rng)])
