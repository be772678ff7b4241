"""The output folder of `run`, `detect` and `demo`. docs/reports.md says what it holds and what a rerun does to it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, locked, remove_scratch_files, write_bytes
from edgefuse.core.results import Result
from edgefuse.datasets.pairing import NamedFrame
from edgefuse.datasets.results_file import ImageId, image_id
from edgefuse.imaging.reading import open_raster
from edgefuse.outputs.earlier import EarlierRuns, stamps_of
from edgefuse.outputs.frame_files import COCO, as_json, frame_files, list_entries, source_list_name
from edgefuse.outputs.journal import WHOLE_RUN, Entry, append_entry, checksums, rewrite_journal


@dataclass(frozen=True)
class Job:
    """What a run is asked to do."""

    frames: Sequence[NamedFrame]
    sources: Sequence[str]
    overlays: bool = True
    settings: str | None = None  # a digest of all but the inputs that results depend on; None: never carry on
    input_folders: Collection[str] = ()  # those that were given whole
    other_reads: Collection[StrPath] = ()  # masks and models
    pictures: Collection[str] = ()  # PNG files that the caller will add beside the overlays


def is_unreadable(result: Result) -> bool:
    """Whether no input of this frame could be used at all. A dead sensor's can be: it has a signature."""
    return all(one.status == "failed" and one.bad_input and one.signature is None for one in result.sources.values())


class OutputFolder:
    """Making one refuses a job that would cost the user a file. Nothing is changed until a frame has been read."""

    def __init__(self, folder: StrPath, job: Job) -> None:
        self.folder, self.job = Path(folder), job
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{folder}: is a file, but the output is a folder")
        inputs = [path for frame in job.frames for paths in frame.files.values() for path in paths]
        self._reads = {_identity(path) for path in (*inputs, *job.other_reads)} if self.folder.exists() else set()
        self._stamps = {frame.name: stamps_of(frame) for frame in job.frames}  # before the files are read
        self._numbers = Counter(image_id(frame.name) for frame in job.frames)
        self._held: list[tuple[NamedFrame, Result]] = []  # unreadable frames, until one has been read
        self._has_begun = False
        with locked(self.folder) if self.folder.exists() else nullcontext():  # other runs may be writing here
            self._earlier = EarlierRuns(self.folder, {frame.name: job.pictures for frame in job.frames})
            for name in (COCO, *map(source_list_name, job.sources), *job.pictures):
                self._check(name)
        self._entries = self._earlier.done(job.frames, job.settings) if job.settings else {}
        self._gone = self._earlier.gone(job.frames, job.input_folders)
        self.carried_on = len(self._entries)  # frames that a stopped run had finished
        self.pending = [frame for frame in job.frames if frame.name not in self._entries]
        for frame in self.pending:
            self._check_frame(frame)

    @property
    def statuses(self) -> Counter[str]:
        return Counter([entry.status for entry in self._entries.values()] + ["failed"] * len(self._held))

    @property
    def detections(self) -> int:
        return sum(len(entry.lists[COCO]) for entry in self._entries.values())

    @property
    def other_frames(self) -> int:
        """How many results of earlier runs on other inputs stay in the folder."""
        return len(self._earlier.entries.keys() - self._stamps.keys() - self._gone - {WHOLE_RUN})

    def _check(self, name: str) -> None:
        """Refuse to write this file if one that is read, or one of the user's, is in its place."""
        path = self.folder / name
        if not os.path.lexists(path):
            return
        if _identity(path) in self._reads:
            raise InputError(f"{path}: is also an input, and would be overwritten; choose another --out")
        if not self._earlier.wrote(name):
            raise InputError(
                f"{path}: is not as an earlier run left it, and would be overwritten; move it, or choose another --out"
            )

    def _check_frame(self, frame: NamedFrame) -> None:
        paths = next(iter(frame.files.values()))
        if f"{frame.name}.json".casefold() == COCO:
            raise InputError(f"{paths[0]}: its result would overwrite {COCO}; give it another name")
        earlier = self._earlier.entries.get(frame.name)
        if earlier and len(paths) > 1 and _is_another_scene(earlier, paths):
            raise InputError(
                f"{self.folder / frame.name}.json: is the result of {earlier.input_paths[0]}, whose band files are "
                f"named like those of {paths[0]}; choose another --out"
            )
        self._check(f"{frame.name}.json")
        if self.job.overlays:
            self._check(f"{frame.name}.png")
        try:
            self._check(f"{frame.name}.geojson")
            self._check(f"{frame.name}.csv")
        except InputError:
            if _has_coordinates(paths):  # or else neither is written
                raise

    def add(self, frame: NamedFrame, name_by: str, result: Result, pictures: Mapping[str, bytes]) -> None:
        """Write one frame's result, named after its input `name_by`, and the pictures of it."""
        if not self._has_begun:
            if is_unreadable(result):
                self._held.append((frame, result))
                return
            self._begin()
        name, file_name = frame.name_by(name_by), frame.file_names[name_by]
        contents = {**pictures, **frame_files(name, result)}
        for file in contents:
            self._check(file)
        if name != frame.name and name in self._earlier.entries:
            self._remove(self._earlier.entries[name].files)
        engine_failed = any(one.status == "failed" and not one.bad_input for one in result.sources.values())
        entry = Entry(
            frame=frame.name,
            files=checksums(contents),
            inputs=self._stamps[frame.name],
            settings=None if engine_failed else self.job.settings,  # another try may do better
            status=result.status,
            lists=list_entries(result, self._image_id(name, file_name), file_name),
        )
        self._write(entry, contents, durable=False)
        self._entries[frame.name] = entry

    def finish(self) -> None:
        """Sum up the run. If no frame could be read, nothing is written, unless that would leave a stale result."""
        if not self._has_begun:
            if not (self._entries or self._gone or any(self._has_changed(frame) for frame, _ in self._held)):
                return
            self._begin()
        entries = [self._entries[frame.name] for frame in self.job.frames]
        contents = {
            name: as_json([item for entry in entries for item in entry.lists[name]])
            for name in (*map(source_list_name, self.job.sources), COCO)
        }
        self._write(Entry(WHOLE_RUN, checksums(contents)), contents, durable=True)

    def _has_changed(self, frame: NamedFrame) -> bool:
        earlier = self._earlier.entries.get(frame.name)
        return earlier is not None and earlier.inputs != self._stamps[frame.name]

    def _image_id(self, name: str, file_name: str) -> ImageId:
        """A name of digits is that number, as in COCO. Beside 7.jpg, though, 007.jpg goes by its file name."""
        number = image_id(name)
        return file_name if self._numbers[number] > 1 and str(number) != name else number

    def _begin(self) -> None:
        """Remove all that this run replaces, so that whenever it stops, the folder holds nothing stale."""
        stale = {WHOLE_RUN} | self._gone | {frame.name for frame in self.pending}
        with locked(self.folder):
            self._earlier.read_journal()
            entries = self._earlier.entries
            self._remove(file for name in stale & entries.keys() for file in reversed(list(entries[name].files)))
            if self._earlier.was_stopped and self._stamps.keys() & entries.keys():
                remove_scratch_files(self.folder)
            kept = (entry for name, entry in entries.items() if name not in stale)
            rewrite_journal(self.folder, (one if one.frame in self._entries else one.bare() for one in kept))
        self._has_begun = True
        held, self._held = self._held, []
        for frame, result in held:
            self.add(frame, next(iter(frame.files)), result, {})

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.folder / name
            if self._earlier.wrote(name) and _identity(path) not in self._reads:
                path.unlink()
                with suppress(OSError):  # it holds more
                    for inner in Path(name).parents[:-1]:
                        (self.folder / inner).rmdir()

    def _write(self, entry: Entry, contents: Mapping[str, bytes], durable: bool) -> None:
        with locked(self.folder):
            append_entry(self.folder, entry)
            for name, data in contents.items():
                write_bytes(self.folder / name, data, durable=durable)


def _identity(path: StrPath) -> tuple[int, int] | str:
    """The same for every name of one file."""
    try:
        facts = os.stat(path)
    except OSError:
        return os.path.abspath(path)
    return facts.st_dev, facts.st_ino


def _is_another_scene(earlier: Entry, band_files: Sequence[Path]) -> bool:
    there = {_identity(path) for path in earlier.input_paths if os.path.exists(path)}
    return bool(there) and not there & set(map(_identity, band_files))


def _has_coordinates(paths: Sequence[Path]) -> bool:
    try:
        with closing(open_raster(paths)) as raster:
            return raster.geo is not None
    except InputError:
        return False
