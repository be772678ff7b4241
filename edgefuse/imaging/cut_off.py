"""Files cut off in a part that GDAL does without.

Tags that were edited after the pixels were written lie at a TIFF's end. If that end is lost, GDAL opens the file
without its coordinates, its nodata value or its scale. It passes over half an .aux.xml in the same way.
"""

from __future__ import annotations

import os
import re
import struct
from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_bytes

_BIG_TIFF = 43  # the version in its header
# The size of a value, by the number of its type in TIFF 6.0 and BigTIFF.
_VALUE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8}
_AUX_END = re.compile(rb"</PAMDataset\s*>|<PAMDataset\s*/>", re.IGNORECASE)


def check_tiff_tags(path: StrPath) -> None:
    """Refuse a TIFF, one that GDAL can open, if a tag of its first page runs past its end."""
    with open(path, "rb") as file:
        order = "<" if file.read(2) == b"II" else ">"

        def unpack(layout: str) -> tuple[int, ...]:
            return struct.unpack(order + layout, file.read(struct.calcsize(order + layout)))

        is_big = unpack("H") == (_BIG_TIFF,)
        to_directory, tag_count, word = ("4xQ", "Q", "Q") if is_big else ("I", "H", "I")
        file.seek(*unpack(to_directory))
        entries = [unpack("HH" + 2 * word) for _ in range(*unpack(tag_count))]
    size = os.path.getsize(path)
    for tag, kind, count, offset in entries:
        length = count * _VALUE_BYTES.get(kind, 0)
        is_in_its_entry = length <= struct.calcsize(order + word)
        if not is_in_its_entry and offset + length > size:
            raise InputError(f"{path}: damaged or cut off: its tag {tag} runs past the end of the file")


def check_aux_file(path: Path) -> None:
    """Refuse an .aux.xml that stops before its last tag."""
    if not _AUX_END.search(read_bytes(path)):
        raise InputError(f"{path}: damaged or cut off; mend it, or delete it to read the image without its tags")
