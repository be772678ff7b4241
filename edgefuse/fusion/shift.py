"""The misalignment between two sources, from their detections alone.

Each confident box of one source votes for its offset to every similar box of the other.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.columns import CLASS, SCORE, Rows
from edgefuse.core.jit import kernel
from edgefuse.fusion.evidence import Floats
from edgefuse.fusion.similarity import box_of, shape_iou

Flags = NDArray[np.bool_]

CONFIDENT = 0.25  # the score from which a detector alone reports a box
_MAX_VOTERS, _MAX_VOTES = 24, 256  # enough to tell, and they bound the time
_MIN_SHAPE_IOU = 0.2
_TOLERANCE_PX, _TOLERANCE_BOXES = 3.0, 0.15  # votes this close agree; the larger counts
_LEAST_TURNOUT = 0.4  # the share of the boxes that could have voted for a shift that must have
_NEARBY_PX = 128.0  # two like boxes this close, with nothing else paired, are likelier one ship than two
_FAR_PX, _CHANCE_VOTES = 512.0, 2  # over this range, so many votes may agree by chance
_UNPAIRED_FOR_EACH_PAIR = 4  # with more on both sides, the few pairs that there are came by chance
_X, _Y, _TOLERANCE, _VOTER, _PARTNER, _VOTE_COLUMNS = range(6)


@kernel
def confident(rows: Rows) -> Flags:
    flags = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        flags[i] = rows[i, SCORE] >= CONFIDENT
    return flags


@kernel
def _votes(a: Rows, voting: Flags, b: Rows, standing: Flags, limit: float) -> tuple[Floats, int]:
    """The votes of a sample of `a`'s flagged boxes for `b`'s within `limit`, and how many boxes cast any."""
    votes = np.empty((_MAX_VOTES, _VOTE_COLUMNS))
    stride = 1 + voting.sum() // _MAX_VOTERS
    count = voters = passed = 0
    for i in range(len(a)):
        if not voting[i]:
            continue
        passed += 1
        if (passed - 1) % stride or count == _MAX_VOTES:
            continue
        box, before = box_of(a, i), count
        for j in range(len(b)):
            other = box_of(b, j)
            x, y = box.x - other.x, box.y - other.y
            if x * x + y * y > limit * limit or not standing[j] or a[i, CLASS] != b[j, CLASS] or count == _MAX_VOTES:
                continue
            if shape_iou(box, other) >= _MIN_SHAPE_IOU:
                votes[count, _X], votes[count, _Y] = x, y
                votes[count, _VOTER], votes[count, _PARTNER] = i, j
                votes[count, _TOLERANCE] = max(_TOLERANCE_PX, _TOLERANCE_BOXES * math.sqrt(box.width * box.height))
                count += 1
        voters += count > before
    return votes[:count], voters


@kernel
def _support(votes: Floats, x: float, y: float) -> tuple[int, float, float]:
    """How many distinct pairs agree with a shift, and their mean."""
    support, sum_x, sum_y = 0, 0.0, 0.0
    voter = partner = -1.0
    for k in range(len(votes)):
        agrees = (votes[k, _X] - x) ** 2 + (votes[k, _Y] - y) ** 2 <= votes[k, _TOLERANCE] ** 2
        if agrees and votes[k, _VOTER] != voter and votes[k, _PARTNER] != partner:
            support += 1
            sum_x += votes[k, _X]
            sum_y += votes[k, _Y]
            voter, partner = votes[k, _VOTER], votes[k, _PARTNER]
    return support, sum_x / max(support, 1), sum_y / max(support, 1)


@kernel
def _favourite(votes: Floats) -> tuple[int, float, float]:
    """The `_support` of the vote that has most."""
    best, x, y = 0, 0.0, 0.0
    for k in range(len(votes)):
        support, mean_x, mean_y = _support(votes, votes[k, _X], votes[k, _Y])
        if support > best:
            best, x, y = support, mean_x, mean_y
    return best, x, y


@kernel
def estimate_shift(a: Rows, b: Rows, limit: float, least_votes: int) -> tuple[float, float]:
    """The x and y to add to `b`'s boxes to lay them on `a`'s; zero unless the evidence is clear.

    A shift needs twice the votes of no shift and of any rival. So one moving ship, or a row of moored ones that fits
    in several ways, moves nothing.
    """
    standing = confident(b)
    votes, voters = _votes(a, confident(a), b, standing, limit)
    unshifted = _support(votes, 0.0, 0.0)[0]
    if 2 * unshifted > voters:
        return 0.0, 0.0
    _, x, y = _favourite(votes)
    best, x, y = _support(votes, x, y)
    if best < max(least_votes, 2 * unshifted) or best < _LEAST_TURNOUT * min(voters, int(standing.sum())):
        return 0.0, 0.0
    for k in range(len(votes)):
        is_rival = math.hypot(votes[k, _X] - x, votes[k, _Y] - y) > 2 * votes[k, _TOLERANCE]
        if is_rival and 2 * _support(votes, votes[k, _X], votes[k, _Y])[0] > best:
            return 0.0, 0.0
    return x, y


@kernel
def is_out_of_register(a: Rows, unpaired_a: Flags, b: Rows, unpaired_b: Flags, pairs: int, simultaneous: bool) -> bool:
    """Whether the confident boxes that stay unpaired on both sides say more than the `pairs` that were made.

    They do if one offset would pair more of them than that, or if there are far more of them. Images of different
    times hold different ships, though, and there a single pair vouches for the register.
    """
    unpaired = min(unpaired_a.sum(), unpaired_b.sum())
    if unpaired <= pairs:
        return False
    if unpaired > max(1, _UNPAIRED_FOR_EACH_PAIR * pairs) and (simultaneous or not pairs):
        return True
    nearby = _favourite(_votes(a, unpaired_a, b, unpaired_b, _NEARBY_PX)[0])[0]
    far = _favourite(_votes(a, unpaired_a, b, unpaired_b, _FAR_PX)[0])[0]
    return nearby > pairs or far > max(pairs, _CHANCE_VOTES)
