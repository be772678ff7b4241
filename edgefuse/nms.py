"""Non-maximum suppression of a network's candidates."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgefuse.jit import kernel


@kernel
def suppress(rows: NDArray[np.float32], conf: float, iou: float) -> NDArray[np.float64]:
    """The rows (x1, y1, x2, y2, score, class; best first) above `conf` that no better box of their class overlaps.

    Returns a new float64 array, so that the engine's buffer is free for the next frame.
    """
    count = 0
    while count < len(rows) and rows[count, 4] > conf:
        count += 1
    kept = np.empty((count, 6))
    size = 0
    for i in range(count):
        for column in range(6):
            kept[size, column] = rows[i, column]
        x1, y1, x2, y2 = kept[size, 0], kept[size, 1], kept[size, 2], kept[size, 3]
        area = (x2 - x1) * (y2 - y1)
        for j in range(size):
            width = min(x2, kept[j, 2]) - max(x1, kept[j, 0])
            if width <= 0 or kept[j, 5] != kept[size, 5]:
                continue
            shared = width * max(0.0, min(y2, kept[j, 3]) - max(y1, kept[j, 1]))
            if shared > iou * (area + (kept[j, 2] - kept[j, 0]) * (kept[j, 3] - kept[j, 1]) - shared):
                break
        else:
            size += 1
    return kept[:size]
