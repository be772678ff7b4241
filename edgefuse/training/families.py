"""The detector families, and the recipe and first network of a run of any of them."""

from __future__ import annotations

import dataclasses
from typing import Any

from edgefuse.core.errors import InputError, suggest
from edgefuse.core.schema import parse
from edgefuse.training.lean.network import Lean
from edgefuse.training.network import Network
from edgefuse.training.recipe import Recipe
from edgefuse.training.risnet.lean import LeanRisNet
from edgefuse.training.risnet.network import RisNet
from edgefuse.training.yolov5.network import YoloV5

# By their name in weights.
FAMILIES: dict[str, type[Network]] = {"yolov5": YoloV5, "risnet": RisNet, "lean": Lean, "risnet-lean": LeanRisNet}


def family_of(architecture: str) -> type[Network]:
    known = {name: family for family in FAMILIES.values() for name in family.architectures}
    if architecture not in known:
        raise InputError(f"unknown architecture '{architecture}'; {suggest(architecture, known)}")
    return known[architecture]


def recipe_for(architecture: str, *, paper: bool = False, **settings: Any) -> Recipe:
    """The architecture's defaults, or its paper's settings, under whichever `settings` are not None."""
    architecture = architecture.strip().lower()
    family = family_of(architecture)
    given = {key: value for key, value in settings.items() if value is not None}
    for name, other in FAMILIES.items():
        if foreign := [key for key in other.own_keys if key in given and key not in family.own_keys]:
            raise InputError(f"'{foreign[0]}' is a setting of {name}, not of {architecture}")
    if paper and not family.paper:
        raise InputError(f"{architecture} has no paper whose settings --paper could select")
    chosen = {**family.defaults, **(family.paper if paper else {})}
    if "steps" in given:
        chosen.pop("epochs", None)
    chosen["crop"] = min(chosen.get("crop", Recipe.crop), given.get("size", Recipe.size))
    return parse(Recipe, chosen | given | {"architecture": architecture}, "train")


def new_network(recipe: Recipe, class_count: int, earlier: Network | None = None) -> Network:
    """A network for a recipe, with all the weights of an `earlier` one but the output layers of other classes."""
    family: Any = family_of(recipe.architecture)
    design = family.design_for(recipe, class_count)
    if (
        earlier is not None
        and earlier.architecture == recipe.architecture
        and not (recipe.without or recipe.redundancy)
    ):
        design = earlier.design
    network: Network = family(dataclasses.replace(design, class_count=class_count))
    if earlier is not None:
        network.take_weights(earlier)
    return network
