"""Results as the ground reads them, from `run`'s files or from packets: frames, each with a record for each ship."""

from __future__ import annotations

import base64
import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgefuse.core.detections import MAX_COORDINATE
from edgefuse.core.errors import InputError
from edgefuse.core.results import RESULT_VERSION, frame_identifier, record_id, utc

Place = tuple[float, float]  # longitude and latitude

_STATUSES = ("ok", "degraded", "failed")
_MAX_METRES = 4e7  # round the Earth


@dataclass(frozen=True)
class ShipRecord:
    """One detection. What its result does not say is None."""

    id: str
    frame: str | None
    time: dt.datetime | None
    score: float
    label: str
    sources: tuple[str, ...]
    box: tuple[float, ...]
    place: Place | None
    width_m: float | None  # of its upright box
    height_m: float | None
    length_m: float | None  # of its hull
    beam_m: float | None
    heading_deg: float | None
    chips: Mapping[str, bytes]  # by source
    sightings: tuple[str, ...] = ()  # in a merged pass, the id that it had in each frame that saw it


@dataclass(frozen=True)
class FrameRecord:
    id: str | None
    time: dt.datetime | None
    status: str
    reason: str | None
    health: Mapping[str, str]  # each source's status
    size: tuple[float, ...] | None
    pixel_m: float | None  # the longer side of a pixel
    footprint: tuple[Place, ...] | None
    seen: float | None
    not_received: int  # ships that were found on board, but left out of the downlink or lost in it
    ships: tuple[ShipRecord, ...]


def is_result(value: object) -> bool:
    """Whether this has the form of `Result.to_dict`."""
    return isinstance(value, dict) and {"version", "status", "sources", "detections"} <= value.keys()


def frame_of(result: Mapping[str, Any], where: str, default_id: str | None = None) -> FrameRecord:
    """A result's plain form, checked. `where` starts each error, and `default_id` names a frame that has no id."""
    try:
        return _frame(result, default_id)
    except KeyError as error:
        raise InputError(f"{where}: not a whole result: it lacks {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{where}: not a usable result: {error}") from error


def _frame(result: Mapping[str, Any], default_id: str | None) -> FrameRecord:
    if result["version"] != RESULT_VERSION:
        raise ValueError(f"its version, {result['version']!r}, is not the {RESULT_VERSION} that this release reads")
    if result["status"] not in _STATUSES:
        raise ValueError(f"its status must be one of {', '.join(_STATUSES)}")
    own_id, time = frame_identifier(result.get("frame_id")), utc(result.get("time"))
    frame_id = default_id if own_id is None else str(own_id)
    ships = []
    for number, item in enumerate(result["detections"], 1):
        has_id = "id" in item and own_id is not None
        # A record with an id has its own time, if one is known: its sources' images may be of another day.
        ship_time = utc(item.get("time")) or (None if "id" in item and _has_several_times(result) else time)
        ships.append(_ship(item, str(item["id"]) if has_id else record_id(frame_id, number), frame_id, ship_time))
    link, size, pixel_m = result.get("downlink", {}), result.get("size"), result.get("pixel_m")
    return FrameRecord(
        id=frame_id,
        time=time,
        status=result["status"],
        reason=str(result["reason"]) if result.get("reason") else None,
        health={name: str(source["status"]) for name, source in result["sources"].items()},
        size=_numbers("size", size, 2) if size else None,
        pixel_m=_number("pixel_m", max(pixel_m), 0, _MAX_METRES) if pixel_m else None,
        footprint=tuple(_place(*corner) for corner in result.get("footprint") or ()) or None,
        seen=_optional(result, "seen", 1),
        not_received=int(link.get("left_out", 0)) + int(link.get("lost", 0)),
        ships=tuple(ships),
    )


def _has_several_times(result: Mapping[str, Any]) -> bool:
    """Whether that is so, or cannot be ruled out because the packet that would say was lost."""
    times = {source.get("time") for source in result["sources"].values()} - {None}
    return len(times) > 1 or "downlink" in result


def _ship(item: Mapping[str, Any], ship_id: str, frame: str | None, time: dt.datetime | None) -> ShipRecord:
    return ShipRecord(
        id=ship_id,
        frame=frame,
        time=time,
        score=_number("score", item["score"], 0, 1),
        label=str(item["class"]),
        sources=tuple(str(name) for name in item.get("sources", ())),
        box=_numbers("box", item["box"], 4),
        place=None if item.get("lon") is None else _place(item["lon"], item["lat"]),
        width_m=_optional(item, "width_m", _MAX_METRES),
        height_m=_optional(item, "height_m", _MAX_METRES),
        length_m=_optional(item, "length_m", _MAX_METRES),
        beam_m=_optional(item, "beam_m", _MAX_METRES),
        heading_deg=_optional(item, "heading_deg", 360),
        chips={name: base64.b64decode(text, validate=True) for name, text in (item.get("chips") or {}).items()},
    )


def _place(lon: object, lat: object) -> Place:
    return _number("lon", lon, -180, 180), _number("lat", lat, -90, 90)


def _numbers(name: str, values: Any, count: int) -> tuple[float, ...]:
    if len(values) != count:
        raise ValueError(f"a {name} must be {count} numbers, not {len(values)}")
    return tuple(_number(name, value, -MAX_COORDINATE, MAX_COORDINATE) for value in values)


def _optional(facts: Mapping[str, Any], name: str, highest: float) -> float | None:
    return None if facts.get(name) is None else _number(name, facts[name], 0, highest)


def _number(name: str, value: object, lowest: float, highest: float) -> float:
    if not isinstance(value, int | float) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r:.40}")
    return float(value)


def chip_format(chip: bytes) -> str | None:
    """The image format, known by its first bytes, as a file name ends."""
    if chip.startswith(b"RIFF") and chip.startswith(b"WEBP", 8):
        return "webp"
    if chip.startswith(b"\xff\xd8"):
        return "jpeg"
    return "png" if chip.startswith(b"\x89PNG") else None
