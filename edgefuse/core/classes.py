"""Matching classes by name, between sources, data sets and results."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from edgefuse.core.model_info import Sensor

SHIP_NAMES = ("ship", "ships", "vessel", "vessels", "boat", "boats")


def class_key(name: object) -> str:
    """Two names are one class if their keys are equal: letter case, outer space and how accents are stored aside."""
    return unicodedata.normalize("NFC", str(name).strip().casefold())


def are_ships(names: Sequence[str]) -> bool:
    """Whether every class of a model is a ship, by the last word of its name, as in "cargo ship"."""
    last_words = [class_key(name).replace("_", " ").replace("-", " ").rpartition(" ")[2] for name in names]
    return bool(names) and all(word in SHIP_NAMES for word in last_words)


def numbered_names(count: int) -> tuple[str, ...]:
    """Names for the classes of a model whose file gives none."""
    return tuple(f"class{number}" for number in range(count))


def sensor_implied_by(names: Sequence[str]) -> Sensor | None:
    """A model that knows people is a ground camera's: no satellite sees them, and its objects outgrow tiles."""
    return "ground" if "person" in map(class_key, names) else None


def shared_classes(lists: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], list[list[int]]]:
    """Every class of several lists of names, as first spelt, and for each list its names' places among them."""
    spellings: dict[str, str] = {}
    for names in lists:
        for name in names:
            spellings.setdefault(class_key(name), name)
    places = {key: place for place, key in enumerate(spellings)}
    return tuple(spellings.values()), [[places[class_key(name)] for name in names] for names in lists]
