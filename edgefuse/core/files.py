"""Reading users' files with errors that name them, and writing outputs whole or not at all."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from edgefuse.core.errors import EdgefuseError, InputError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2 << 30
MAX_YAML_BYTES = 1 << 20
_MAX_ALIAS_GROWTH_BYTES = 1 << 16  # aliases of aliases let a few hundred bytes stand for gigabytes
_SEAL_BYTES = hashlib.sha256().digest_size
_SCRATCH_NAME_BYTES = 6
_holders: set[tuple[int, str]] = set()  # each locked folder, with its thread


def read_bytes(path: StrPath, limit: int = MAX_FILE_BYTES) -> bytes:
    """The whole of a file of at most `limit` bytes."""
    try:
        size = os.stat(path).st_size
        if size > limit:
            raise InputError(f"{path}: {size:,} bytes is past the limit of {limit:,} for this kind of file")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def read_text(path: StrPath, limit: int = MAX_FILE_BYTES) -> str:
    """A UTF-8 text file."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def decimal(text: str) -> float:
    """A number whose decimal mark is a point, or the comma that tools write under many locales."""
    return float(text.replace(",", "."))


def read_json(path: StrPath) -> Any:
    """The value in a JSON file."""
    data = read_bytes(path)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error


def read_yaml(path: StrPath) -> Any:
    """The plain data in a YAML file. A key given twice is an error, since one of its values would be lost."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: yaml.Node) -> Any:
            if _size_written_out(node, {}) > len(data) + _MAX_ALIAS_GROWTH_BYTES:
                raise InputError(
                    f"{path}: its aliases (*name) repeat more than the limit of {_MAX_ALIAS_GROWTH_BYTES:,} bytes"
                )
            return super().construct_document(node)

        def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
            if "\0" in node.value:  # no path can hold one, and "data\01" in double quotes does
                raise InputError(f"{path}, line {node.start_mark.line + 1}: \\0 is no text; write a path with /")
            # JSON writes a rare character as a pair of escapes, which PyYAML leaves apart. Half a pair is an error.
            return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

        def construct_whole_number(self, node: yaml.ScalarNode) -> int:
            """0400 is 400, as in YAML 1.2. PyYAML would take it for octal."""
            return int(node.value) if node.value.lstrip("+-").isdecimal() else self.construct_yaml_int(node)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise InputError(f"{path}, line {key.start_mark.line + 1}: '{key.value}' is given twice")
                    seen.add(key.value)
            return super().construct_mapping(node, deep)

    Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_whole_number)
    data = read_bytes(path, MAX_YAML_BYTES)
    try:
        return yaml.load(data, Loader)
    except InputError:
        raise
    except RecursionError as error:
        raise InputError(f"{path}: not valid YAML: it is nested too deeply, or an alias holds itself") from error
    # PyYAML lets Python's own errors through for a value that does not fit its tag, such as `!!bool maybe`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error


def _size_written_out(node: Any, known: dict[int, int]) -> int:
    """About how long a YAML node would be with every alias replaced by what it names."""
    if id(node) not in known:
        if node.id == "scalar":
            known[id(node)] = max(1, len(node.value))
        else:
            children = chain.from_iterable(node.value) if node.id == "mapping" else node.value
            known[id(node)] = 1 + sum(_size_written_out(child, known) for child in children)
    return known[id(node)]


def check_output(
    out: StrPath | None, *, reads: Iterable[StrPath | None] = (), ours: Callable[[Path], object] | None = None
) -> None:
    """Refuse an output path whose present file would be a loss. Call it before the work, so that refusal is quick.

    A file may be replaced if it is none of `reads`, and is either empty or an earlier output of the same command.
    `ours` tells the latter from its contents: a file is someone else's if `ours` returns False or raises an
    EdgefuseError, so the reader of the output's format will often do. Without `ours`, only `reads` are protected.
    """
    if out is None or not os.path.exists(out):
        return
    if not os.path.isfile(out):
        raise InputError(
            f"{out}: is a {'folder' if os.path.isdir(out) else 'device or pipe'}, but the output is a file"
        )
    for path in reads:
        if path is not None and os.path.exists(path) and os.path.samefile(out, path):
            raise InputError(f"{out}: is also an input, and would be overwritten")
    if ours is not None and os.path.getsize(out) > 0 and not _is_recognised(Path(out), ours):
        raise InputError(f"{out}: was not written by this command, and would be overwritten; move it, or name another")


def _is_recognised(path: Path, ours: Callable[[Path], object]) -> bool:
    try:
        return ours(path) is not False
    except EdgefuseError:
        return False


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "edgefuse"
    return Path(os.environ.get("EDGEFUSE_CACHE") or default)


def sync_folder(folder: StrPath) -> None:
    """Make the renames in a folder survive a power cut."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes that do the same out of a folder. The lock dies with its holder."""
    holder = (threading.get_ident(), os.path.realpath(folder))
    if holder in _holders:  # a build's check builds its FP32 baseline, and must not wait for itself
        yield
        return
    with ExitStack() as stack:
        _holders.add(holder)
        stack.callback(_holders.discard, holder)
        with suppress(OSError):  # on a read-only disk there is nothing to guard
            folder.mkdir(parents=True, exist_ok=True)
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@contextmanager
def replacing(path: StrPath, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path beside `path` that takes its place only if the block succeeds.

    `durable` also flushes it to the disk, which per-frame results can do without.
    """
    target = Path(path)
    scratch = target.parent / f".{secrets.token_hex(_SCRATCH_NAME_BYTES)}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if durable:
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
        scratch.replace(target)
        if durable:
            sync_folder(target.parent)
    except OSError as error:
        raise EdgefuseError(f"{target}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def remove_scratch_files(folder: Path) -> None:
    """Remove what `replacing` was writing in a folder when its process was killed."""
    for scratch in folder.glob(f".{'[0-9a-f]' * 2 * _SCRATCH_NAME_BYTES}.part"):
        scratch.unlink(missing_ok=True)


def write_bytes(path: StrPath, data: bytes, *, durable: bool = True) -> None:
    """Write a file whole or not at all."""
    with replacing(path, durable=durable) as scratch:
        scratch.write_bytes(data)


def write_json(path: StrPath, value: Any, *, indent: int | None = None, durable: bool = True) -> None:
    """Write strict JSON (no NaN) whole or not at all."""
    write_bytes(path, (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode(), durable=durable)


def write_sealed(path: StrPath, data: bytes) -> None:
    """Write data followed by its SHA-256, for files whose reader would not notice a flipped bit."""
    write_bytes(path, data + hashlib.sha256(data).digest())


def read_sealed(path: StrPath) -> memoryview:
    """The data of `write_sealed`, once it has been checked."""
    data = memoryview(read_bytes(path))
    if hashlib.sha256(data[:-_SEAL_BYTES]).digest() != data[-_SEAL_BYTES:]:
        raise InputError(f"{path}: damaged or cut off (checksum mismatch)")
    return data[:-_SEAL_BYTES]


def starts_with(path: StrPath, magic: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(magic)) == magic
    return False
