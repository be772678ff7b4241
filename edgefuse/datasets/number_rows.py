"""Text files with one row of numbers a line, such as YOLO labels and KAIST results.

Blank lines and `# comments` aside, every line must be a row: one that is not is an error that names it. Only a
title or a header above the first row is passed over, and a warning names that.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, decimal, read_text

Row = TypeVar("Row")
_COMMENT = re.compile(r"^\s*#+(\s.*)?$|\s#\s.*")  # the space tells it from a spreadsheet's error, such as #REF!
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_SHOWN_CHARACTERS = 60

log = logging.getLogger(__name__)


def fields_of(line: str) -> list[str]:
    """A line's fields. They are parted by semicolons, by spaces, or else by commas."""
    text = line.replace('"', "").strip().rstrip(",;")
    words = text.split()
    if ";" in text:
        return [field.strip() for field in text.split(";")]
    if len(words) > 1 and not any(word.startswith(",") or word.endswith(",") for word in words):
        return words
    return [field.strip() for field in text.split(",")] if text else []


def numbers_in(fields: list[str], columns: str) -> list[float]:
    """A comma that is left within a field is a decimal mark."""
    try:
        return [decimal(field) for field in fields]
    except ValueError:
        found = " ".join(fields)[:_SHOWN_CHARACTERS]
        raise ValueError(f"expected the numbers '{columns}', found '{found}'; mend or delete the line") from None


def numbered_fields(path: StrPath) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        fields = fields_of(_COMMENT.sub("", line))
        if any(fields):
            yield number, fields


def read_lines(path: StrPath, convert: Callable[[list[str]], Row]) -> list[Row]:
    """Each line's fields through `convert`, which raises ValueError for a bad line."""
    rows: list[Row] = []
    headings: list[str] = []
    for number, fields in numbered_fields(path):
        try:
            rows.append(convert(fields))
        except ValueError as error:
            if rows or not is_mostly_words(fields):
                raise InputError(f"{path}, line {number}: {error}") from error
            headings.append(f"{path}, line {number}")
    if headings and not rows:
        raise InputError(f"{headings[0]}: is not a row of numbers, and none follows it")
    for heading in headings:
        log.warning("%s: passed over as a title or header", heading)
    return rows


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def is_mostly_words(fields: list[str]) -> bool:
    """A damaged row, or one with a class's name for its number, is still mostly numbers."""
    return 2 * sum(map(is_number, fields)) < len(fields)


def read_rows(path: StrPath, columns: str, convert: Callable[[list[float]], Row]) -> list[Row]:
    """Each line's numbers through `convert`. `columns` names them, for the error."""
    return read_lines(path, lambda fields: convert(numbers_in(fields, columns)))
