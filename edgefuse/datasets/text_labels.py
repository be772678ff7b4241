"""Labels as a text file an image: YOLO's boxes, turned rectangles and polygons, and DOTA's."""

from __future__ import annotations

from pathlib import Path

from edgefuse.core.files import decimal
from edgefuse.datasets.labels import ImageLabels, Label
from edgefuse.datasets.number_rows import is_mostly_words, is_number, numbered_fields, numbers_in, read_lines, read_rows

_EDGE_SLACK = 0.01  # labelling tools round a box on the border to just outside the image
_CORNER_SLACK = 0.5  # and leave the corners of a turned rectangle wherever they fall
_DOTA_HEADERS = ("imagesource:", "gsd:", "acquisition")
_DOTA_COLUMNS = "x1 y1 x2 y2 x3 y3 x4 y4"
_DOTA_NUMBERS = 8  # of a row's four corners


def read_yolo(path: Path, class_count: int, has_keypoints: bool = False) -> ImageLabels:
    """Rows of `class cx cy w h`, or of a class and a polygon's corners, in fractions. A repeated row counts once."""
    rows = read_rows(path, "class cx cy w h", lambda row: (tuple(row), _yolo_label(row, class_count, has_keypoints)))
    return ImageLabels(list(dict(rows).values()), in_fractions=True)


def _yolo_label(row: list[float], class_count: int, has_keypoints: bool) -> Label:
    kind, *values = row[:5] if has_keypoints else row
    is_box = len(values) == 4
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected the 5 numbers 'class cx cy w h', or a class and a polygon, found {len(row)}")
    if not (0 <= kind < class_count and kind.is_integer()):
        raise ValueError(f"class {kind:g} is not one of the data set's classes, 0 to {class_count - 1}")
    slack = _EDGE_SLACK if is_box else _CORNER_SLACK
    if not all(-slack <= value <= 1 + slack for value in values):
        raise ValueError("coordinates must be fractions of the image size, from 0 to 1")
    if is_box:
        x, y, width, height = values
        label = Label(int(kind), (x, y, width, height))
    else:
        label = Label.of_polygon(int(kind), values)
    if not label.has_area:
        raise ValueError("the box has no area")
    return label


def is_dota(path: Path) -> bool:
    """DOTA's rows end in a class's name, where YOLO's hold only numbers."""
    for _, fields in numbered_fields(path):
        if fields[0].lower().startswith(_DOTA_HEADERS):
            return True
        if not is_mostly_words(fields):  # the first row, below any title
            name = fields[_DOTA_NUMBERS] if len(fields) > _DOTA_NUMBERS else ""
            return name[:1].isalpha() and not is_number(name)
    return False


def read_dota(path: Path) -> ImageLabels:
    """Rows of four corners in pixels, the class's name, and 1 or 2 if the object is difficult."""
    return ImageLabels([label for label in read_lines(path, _dota_label) if label])


def _dota_label(fields: list[str]) -> Label | None:
    if fields[0].lower().startswith(_DOTA_HEADERS):
        return None
    corners, words = fields[:_DOTA_NUMBERS], fields[_DOTA_NUMBERS:]
    difficulty = decimal(words.pop()) if len(words) > 1 and is_number(words[-1]) else 0
    if difficulty not in (0, 1, 2):
        raise ValueError(f"'difficult' must be 0, 1 or 2, not {difficulty:g}")
    if not 0 < len(words) <= _DOTA_NUMBERS:  # more are a second row, whose line break was lost
        raise ValueError(f"expected '{_DOTA_COLUMNS} class difficult', found {len(fields)} fields")
    return Label.of_polygon(" ".join(words), numbers_in(corners, _DOTA_COLUMNS), ignored=difficulty != 0)
