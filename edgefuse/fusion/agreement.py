"""How nearly two runs on the same images agree, such as INT8 with FP32 or the board with the ground."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefuse.fusion.matching import Rows, match
from edgefuse.fusion.similarity import IOU, Metric

_SURE = 0.25


def agreement(reference: Sequence[Rows], other: Sequence[Rows]) -> float | None:
    """From 0 to 1: the share of their scores that two sets of detections have in common, box by box.

    Only boxes that either is sure of count. None if the reference has none.
    """
    if not any((rows[:, 4] >= _SURE).any() for rows in reference):
        return None
    shared = total = 0.0
    for ours, theirs in zip(reference, other, strict=True):
        partner = match(ours, theirs, Metric(IOU, 1.0, 1.0, False, 0.5), True)
        partners = np.append(theirs[:, 4], 0)[partner]
        high = np.append(np.maximum(ours[:, 4], partners), np.delete(theirs[:, 4], partner[partner >= 0]))
        shared += np.minimum(ours[:, 4], partners)[high[: len(ours)] >= _SURE].sum()
        total += high[high >= _SURE].sum()
    return float(shared / total)
