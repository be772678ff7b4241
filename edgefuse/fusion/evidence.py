"""Weighted Dempster-Shafer combination: the paper's rule, and the two safe forms of it that score detections."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefuse.detections import numbers
from edgefuse.errors import InputError
from edgefuse.jit import kernel

Floats = NDArray[np.float64]
Verdict = tuple[float, float, float, float]  # score, belief, plausibility, conflict

SCORE_FLOOR = 1e-6  # scores of exactly 0 or 1 would be infinite evidence


@kernel
def paper_rule(masses: Floats, out: Floats) -> float:
    """Equations 5 to 11 on (source, hypothesis) masses. Fills `out`, Theta last, and returns the conflict."""
    sources, hypotheses = masses.shape
    out[:hypotheses], out[hypotheses] = 0.0, 1.0
    kept = 1.0
    for i in range(sources):
        theta = 1.0
        for k in range(hypotheses):
            theta -= _weighted(masses, i, k)
        theta = max(theta, 0.0)
        total = float(out[hypotheses]) * theta
        for k in range(hypotheses):
            mass = _weighted(masses, i, k)
            out[k] = out[k] * (mass + theta) + out[hypotheses] * mass
            total += out[k]
        out[hypotheses] = out[hypotheses] * theta
        # The weights keep this above 0: sources that contradict each other outright are both left with only Theta.
        for k in range(hypotheses + 1):
            out[k] /= total
        kept *= total
    return max(0.0, 1 - kept)


@kernel
def _weighted(masses: Floats, i: int, k: int) -> float:
    """A mass times its mean compatibility with the other sources' masses on that hypothesis."""
    own, compatibility = float(masses[i, k]), 0.0
    if len(masses) == 1 or own == 0:
        return own
    for j in range(len(masses)):
        if j != i:
            ratio = min(own, masses[j, k]) / max(own, masses[j, k])
            compatibility += 2 * ratio / (1 + ratio * ratio)
    return own * compatibility / (len(masses) - 1)


def combine(masses: ArrayLike) -> Floats:
    """The paper's rule on one row of masses for each source. Returns each hypothesis's mass, then Theta's.

    A row may add up to less than 1; the rest is that source's mass on Theta.
    """
    table = numbers(masses, "masses").copy()
    if table.ndim != 2 or not table.size:
        raise InputError(f"masses must have one row a source and one column a hypothesis, not the shape {table.shape}")
    if not ((table >= 0).all() and (table.sum(1) <= 1 + 1e-6).all()):
        raise InputError("each source's masses must be at least 0 and add up to at most 1")
    out = np.empty(table.shape[1] + 1)
    paper_rule(table, out)
    return out


@kernel
def paper_verdict(masses: Floats, out: Floats) -> Verdict:
    """The paper's rule on rows of (score, 1 - score)."""
    conflict = paper_rule(masses, out)
    return out[0], out[0], min(1.0, out[0] + out[2]), conflict


@kernel
def unfitted_verdict(masses: Floats, out: Floats, pair: Floats) -> Verdict:
    """The paper's rule, one look at a time from the best down, passing over any look that would lower the belief.

    That keeps the score at or above the best source's, and rising with each source's. `masses` must be sorted.
    """
    belief = plausibility = float(masses[0, 0])
    for look in range(1, len(masses)):
        pair[0, 0], pair[0, 1], pair[1, 0], pair[1, 1] = belief, 1 - belief, masses[look, 0], masses[look, 1]
        paper_rule(pair, out)
        if out[0] > belief:
            belief, plausibility = out[0], min(1.0, out[0] + out[2])
    return belief, belief, plausibility, paper_rule(masses, out) if len(masses) > 1 else 0.0


@kernel
def log_odds(score: float) -> float:
    score = min(max(score, SCORE_FLOOR), 1 - SCORE_FLOOR)
    return math.log(score / (1 - score))


@kernel
def fitted_verdict(weight_for: float, weight_against: float) -> Verdict:
    """Dempster's rule on simple support functions, whose masses are 1 - exp(-weight) and whose weights add.

    The score is the target's share of the two plausibilities, which lies between its belief and its plausibility.
    """
    score = 1 / (1 + math.exp(min(weight_against - weight_for, 700.0)))
    doubt_for, doubt_against = math.exp(-weight_for), math.exp(-weight_against)
    plausibility = score / (1 - score * doubt_for) if score * doubt_for < 1 else 1.0
    return (
        score,
        min(score, plausibility * (1 - doubt_for)),
        min(1.0, plausibility),
        (1 - doubt_for) * (1 - doubt_against),
    )
