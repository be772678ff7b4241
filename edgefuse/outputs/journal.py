"""An output folder's record of what was written there, from what, so that a later run knows which files are its own.

It is a hidden file with a JSON value on each line: a version, then an entry for each frame, and last one for the files
that sum up a finished run. An entry is appended before its files are written, so that a kill leaves no file unknown.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from edgefuse.core.errors import InputError
from edgefuse.core.files import read_bytes, write_bytes

JOURNAL = ".edgefuse-journal"
JOURNAL_VERSION = 1
WHOLE_RUN = ""  # in place of a frame's name, marks the entry of the files that sum up the run

Stamps = dict[str, list[list[Any]]]  # for each input, each file's absolute path, size and time of change


@dataclass(frozen=True)
class Entry:
    frame: str
    files: Mapping[str, int]  # the CRC-32 of each file, by its path in the folder
    inputs: Stamps = field(default_factory=dict)
    settings: str | None = None  # a digest of all else that the result depends on; None if it is not to be reused
    status: str = "ok"
    lists: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)  # its part of each COCO results file

    @property
    def input_paths(self) -> list[str]:
        return [stamp[0] for stamps in self.inputs.values() for stamp in stamps]

    def bare(self) -> Entry:
        """Only what says whose its files are: no later run will carry on from it."""
        return replace(self, settings=None, lists={})


def stamp_of(path: Path) -> list[Any]:
    try:
        facts = os.stat(path)
    except OSError:
        return [os.path.abspath(path)]
    return [os.path.abspath(path), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def checksums(contents: Mapping[str, bytes]) -> dict[str, int]:
    return {name: zlib.crc32(data) for name, data in contents.items()}


def checksum_of(path: Path) -> int | None:
    try:
        return zlib.crc32(read_bytes(path)) if path.is_file() else None
    except InputError:
        return None


def read_journal(folder: Path) -> dict[str, Entry]:
    """The last entry of each frame."""
    path = folder / JOURNAL
    lines = read_bytes(path).splitlines() if path.is_file() else []
    if lines and lines[0] != _line({"version": JOURNAL_VERSION}).strip():
        raise InputError(f"{path}: damaged, or of a later release; delete it, or choose another --out")
    entries = {}
    for line in lines[1:]:
        with suppress(ValueError, TypeError, AttributeError, LookupError, RecursionError):  # a kill can cut a line
            entry = _entry_in(line)
            if _is_sound(entry):
                entries[entry.frame] = entry
    return entries


def _entry_in(line: bytes) -> Entry:
    """One that fails its CRC still says whose its files are, but its frame is run again."""
    facts = json.loads(line)
    is_whole = facts.pop("crc", None) == zlib.crc32(_line(facts))
    return Entry(**facts) if is_whole else Entry(**facts).bare()


def _line_of(entry: Entry) -> bytes:
    return _line(vars(entry) | {"crc": zlib.crc32(_line(vars(entry)))})


def _is_sound(entry: Entry) -> bool:
    """Its files may be removed, so they must lie in the folder, whoever wrote the journal."""
    files = [PurePosixPath(name) for name, _ in entry.files.items()]
    stay_inside = not any(file.is_absolute() or ".." in file.parts for file in files)
    return stay_inside and isinstance(entry.frame, str) and all(map(os.path.isabs, entry.input_paths))


def written_paths(folder: Path) -> set[str]:
    """The real path of each file that earlier runs wrote."""
    real_folder = os.path.realpath(folder)
    return {os.path.join(real_folder, name) for entry in read_journal(folder).values() for name in entry.files}


def rewrite_journal(folder: Path, entries: Iterable[Entry]) -> None:
    lines = [_line({"version": JOURNAL_VERSION}), *map(_line_of, entries)]
    write_bytes(folder / JOURNAL, b"".join(lines))


def append_entry(folder: Path, entry: Entry) -> None:
    with open(folder / JOURNAL, "ab") as journal:
        journal.write(_line_of(entry))


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
