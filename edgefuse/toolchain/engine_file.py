"""The engine file: a back end's plan, what it was built from and for, and a checksum.

    8 bytes "EDGEFUSE" | uint32 version | uint32 header length | header (JSON) | plan | SHA-256 of all before it

Integers are little-endian.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from edgefuse.errors import InputError
from edgefuse.files import StrPath, read_bytes
from edgefuse.model_info import ModelInfo, Precision
from edgefuse.schema import parse, plain

MAGIC = b"EDGEFUSE"
ENGINE_VERSION = 1
_LEAD = struct.Struct("<8sII")
_DIGEST_BYTES = 32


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


def pack_engine(header: EngineHeader, plan: bytes) -> bytes:
    text = json.dumps(plain(header)).encode()
    body = _LEAD.pack(MAGIC, ENGINE_VERSION, len(text)) + text + plan
    return body + hashlib.sha256(body).digest()


def read_engine(path: StrPath) -> tuple[EngineHeader, bytes]:
    """An engine's header and plan, once its checksum has passed: back ends trust the plans that they are given."""
    data = memoryview(read_bytes(path))
    if len(data) < _LEAD.size + _DIGEST_BYTES or data[: len(MAGIC)] != MAGIC:
        raise InputError(f"{path}: not an edgefuse engine, or damaged at its start; make one with 'edgefuse build'")
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        raise InputError(f"{path}: the engine is damaged or cut off (checksum mismatch); rebuild it")
    _, version, length = _LEAD.unpack_from(data)
    if version != ENGINE_VERSION:
        raise InputError(f"{path}: engine format {version} is not the {ENGINE_VERSION} that this release reads")
    end = _LEAD.size + length
    try:
        fields = json.loads(bytes(data[_LEAD.size : end]))
    except ValueError as error:
        raise InputError(f"{path}: the engine's header is not valid JSON: {error}") from error
    return parse(EngineHeader, fields, str(path)), bytes(data[end:-_DIGEST_BYTES])


def check_target(path: StrPath, header: EngineHeader, here: Mapping[str, str]) -> None:
    """Refuse an engine that was built for another device or version, and say how to rebuild it."""
    if dict(header.target) != dict(here):
        built, found = ("{backend} {version} on {device}".format_map(target) for target in (header.target, here))
        calib = f" --calib {header.table_file}" if header.table_file else ""
        raise InputError(
            f"{path}: built for {built}, but this is {found}; rebuild it here: "
            f"edgefuse build {header.model_file} --precision {header.precision}{calib} --out {path}"
        )
