"""The engine file: a back end's plan, what it was built from and for, and a checksum.

    8 bytes "EDGEFUSE" | uint32 version | uint32 header length | header (JSON) | plan | SHA-256 of all before it

Integers are little-endian.
"""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_sealed, starts_with, write_sealed
from edgefuse.core.model_info import ModelInfo, Precision
from edgefuse.core.schema import parse, plain

MAGIC = b"EDGEFUSE"
ENGINE_VERSION = 1
_LEAD = struct.Struct("<8sII")


@dataclass(frozen=True)
class EngineHeader:
    model: ModelInfo
    model_file: str
    model_sha256: str
    precision: Precision
    target: Mapping[str, str]
    key: str  # a hash of everything that decides the plan; an engine is stale when its key is not today's
    table_file: str | None = None
    table_sha256: str | None = None
    dla: int | None = None
    workspace_mb: int | None = None  # what its builder was allowed, if that was not the default


def write_engine(path: StrPath, header: EngineHeader, plan: bytes) -> None:
    text = json.dumps(plain(header)).encode()
    write_sealed(path, _LEAD.pack(MAGIC, ENGINE_VERSION, len(text)) + text + plan)


def is_engine(path: Path) -> bool:
    """By its first bytes or, in case those are damaged, by its name."""
    return starts_with(path, MAGIC) or path.suffix.lower() in (".engine", ".plan", ".trt")


def read_engine(path: StrPath) -> tuple[EngineHeader, bytes]:
    """An engine's header and plan, once its checksum has passed: back ends trust the plans that they are given."""
    if os.path.isfile(path) and not starts_with(path, MAGIC):
        raise InputError(f"{path}: not an edgefuse engine, or damaged at its start; make one with 'edgefuse build'")
    data = read_sealed(path)
    if len(data) < _LEAD.size:
        raise InputError(f"{path}: damaged or cut off")
    _, version, length = _LEAD.unpack_from(data)
    if version != ENGINE_VERSION:
        raise InputError(f"{path}: engine format {version} is not the {ENGINE_VERSION} that this release reads")
    end = _LEAD.size + length
    try:
        fields = json.loads(bytes(data[_LEAD.size : end]))
    except ValueError as error:
        raise InputError(f"{path}: the engine's header is not valid JSON: {error}") from error
    return parse(EngineHeader, fields, str(path)), bytes(data[end:])


def describe_target(target: Mapping[str, str]) -> str:
    text = f"{target.get('backend')} {target.get('version')} on {target.get('device')}"
    return f"{text} ({target['hardware']})" if "hardware" in target else text


def check_target(path: StrPath, header: EngineHeader, here: Mapping[str, str]) -> None:
    """Refuse an engine that was built for another device or version, and say how to rebuild it."""
    # An engine from before some fact was recorded is judged on the others.
    if any(here.get(fact) != value for fact, value in header.target.items()):
        built, found = describe_target(header.target), describe_target(here)
        calib = f" --calib {header.table_file}" if header.table_file else ""
        raise InputError(
            f"{path}: built for {built}, but this is {found}; rebuild it here: "
            f"edgefuse build {header.model_file} --precision {header.precision}{calib} --out {path}"
        )
