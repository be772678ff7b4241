"""The public `fuse` against Weighted Boxes Fusion, and its growth with the number of boxes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import edgefuse
from bench.common import interleaved, report
from bench.wbf import wbf
from edgefuse import Detections


def _sources(count: int, span: float) -> dict[str, Detections]:
    """The same ships in two sources, a few pixels apart and in different orders."""
    rng = np.random.default_rng(count)
    corners, sizes = rng.uniform(10, 10 + span, (count, 2)), rng.uniform(12, 40, (count, 2))
    boxes = np.hstack([corners, corners + sizes])
    return {
        name: Detections(rng.permutation(boxes + rng.normal(0, 1.5, boxes.shape)), rng.uniform(0.1, 1, count))
        for name in ("optical", "sar")
    }


def fuse() -> None:
    cases = {f"{count:,}": (count, 160 * count**0.5) for count in (15, 100, 1000, 10_000, 100_000)}
    cases |= {"10,000 in a chained harbour": (10_000, 2000.0), "10,000 on one spot": (10_000, 0.0)}
    rows = []
    for name, (count, span) in cases.items():
        sources = _sources(count, span)
        calls: dict[str, Callable[[], object]] = {"ours": partial(edgefuse.fuse, sources)}
        calls |= {"wbf": partial(wbf, sources, span + 100)} if count <= 1000 else {}
        times = interleaved(calls, 5, max(10, 3000 // count))
        rows.append((name, times["ours"], times.get("wbf"), times["wbf"] / times["ours"] if "wbf" in times else None))
    report("fuse", ("boxes a source", "edgefuse, ms", "WBF, ms", "x ours"), rows)
