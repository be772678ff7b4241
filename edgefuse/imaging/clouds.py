"""Synthetic cloud, for training and for simulated scenes."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray


def fractal_noise(rng: np.random.Generator, shape: tuple[int, int], feature_px: float) -> NDArray[np.float32]:
    """A smooth field of mean 0 and deviation 1, with features from `feature_px` down to a few pixels."""
    field = np.zeros(shape, np.float32)
    weight, roughness = 1.0, rng.uniform(0.4, 0.6)
    while feature_px >= 3:
        grid = rng.standard_normal([int(side / feature_px) + 2 for side in shape], np.float32)
        field += weight * cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)
        feature_px, weight = feature_px / 2, weight * roughness
    return (field - field.mean()) / (field.std() + np.float32(1e-6))


def lay_cloud(image: NDArray[np.uint8], opacity: NDArray[np.float32], grey: NDArray[np.float32]) -> NDArray[np.uint8]:
    """An RGB image under cloud of the given H x W opacity (0 to 1) and brightness."""
    blended = image + opacity[..., None] * (grey[..., None] - image)
    return np.asarray(blended.clip(0, 255), np.uint8)
