"""How many decoded blocks GDAL may keep. It has one cache for all files, by default 5% of the machine's memory.

Scenes are read in rows of overlapping windows. So a block is decoded only once if the cache holds the rows of blocks
that one row of windows touches, and any more is never read again.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence

_LEAST_BYTES = 16 << 20  # so that a file of ordinary size stays whole
_MOST_BYTES = 256 << 20  # past this, decoding twice is better than running out of memory
_RECORD_BYTES = 512  # GDAL also counts its record of each block, at less than this; a cache just too small never hits

_claims: weakref.WeakSet[Claim] = weakref.WeakSet()
_lock = threading.RLock()


class Claim:
    """One open file's share of the cache. It grows with the tallest window read.

    `value_bytes` has an entry for every band and mask, since most files decode them all together.
    """

    def __init__(self, shape: tuple[int, int], block_shape: tuple[int, int], value_bytes: Sequence[int]) -> None:
        self._block_height, block_width = block_shape
        self._block_rows = math.ceil(shape[0] / self._block_height)
        block_bytes = sum(self._block_height * block_width * size + _RECORD_BYTES for size in value_bytes)
        self._row_bytes = math.ceil(shape[1] / block_width) * block_bytes
        self.bytes = 0
        with _lock:
            _claims.add(self)

    def cover(self, window_height: int) -> None:
        touched = min(math.ceil(window_height / self._block_height) + 1, self._block_rows)
        self.bytes = max(self.bytes, touched * self._row_bytes)

    def release(self) -> None:
        self.bytes = 0


def cache_bytes() -> int:
    """What all the open files need."""
    with _lock:
        needed = sum(claim.bytes for claim in _claims)
    return min(max(needed, _LEAST_BYTES), _MOST_BYTES)
