"""World files: six lines that lay an image's pixels on a map.

GDAL reads them too, but takes a line that is no number for 0, or for its first digits, and so moves the scene.
"""

from __future__ import annotations

from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import decimal, read_text

_LINES = 6  # some programs write remarks below them


def read_world_file(path: Path) -> tuple[float, ...]:
    """The affine transform from the first pixel's outer corner. The file itself gives that pixel's middle."""
    lines = [line for line in read_text(path).splitlines() if line.strip()][:_LINES]
    try:
        x_across, y_across, x_down, y_down, x, y = map(decimal, lines)
    except ValueError as error:
        raise InputError(f"{path.name}: expected six lines of one number each: {error}") from error
    return x_across, x_down, x - (x_across + x_down) / 2, y_across, y_down, y - (y_across + y_down) / 2
