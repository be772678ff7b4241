"""Trained weights in and out: our safetensors, with their facts as JSON in the metadata, and the original's files."""

from __future__ import annotations

import ast
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from onnx import numpy_helper
from torch import Tensor

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, write_bytes
from edgefuse.core.model_info import Sensor
from edgefuse.core.schema import parse
from edgefuse.models.model_file import read_model
from edgefuse.models.reference import reference_models
from edgefuse.training.families import FAMILIES
from edgefuse.training.network import Network
from edgefuse.training.pickles import Record, read_pickle
from edgefuse.training.recovery import recovered_network
from edgefuse.training.yolov5.network import YoloV5
from edgefuse.training.yolov5.original import design_of, tensors_of

WEIGHTS_VERSION = 1


@dataclass(frozen=True)
class Trained:
    network: Network
    names: tuple[str, ...] | None  # None where the file has none
    sensor: Sensor | None = None
    chosen: str | None = None  # which of a checkpoint's sets of weights: "ema" or "model"
    pixel_m: tuple[float, float] | None = None  # as in ModelInfo
    max_zoom: float | None = None
    folded: bool = False  # whether it came from a model, whose batch norms are folded away


def save_weights(path: StrPath, trained: Trained) -> None:
    network = trained.network
    family = next(name for name, kind in FAMILIES.items() if type(network) is kind)
    facts = {"version": WEIGHTS_VERSION, "family": family, "design": asdict(network.design)}
    facts |= {
        "names": trained.names,
        "sensor": trained.sensor,
        "pixel_m": trained.pixel_m,
        "max_zoom": trained.max_zoom,
    }
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_bytes(path, safetensors.torch.save(tensors, {"edgefuse": json.dumps(facts)}))


def load_starting_point(name: str) -> Trained:
    """What `train --weights` takes: a checkpoint, one of our models, or a reference model's name."""
    path = reference_models()[name][0] if name in reference_models() else Path(name)
    if path.suffix.lower() != ".onnx":
        return load_weights(path)
    model, info = read_model(path)
    constants = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    try:
        network = recovered_network(constants, info)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Trained(network, info.names, info.sensor, None, info.pixel_m, info.max_zoom, folded=True)


def load_weights(path: StrPath) -> Trained:
    """A checkpoint of ours or of the original YOLOv5, with its network ready for inference."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    with open(path, "rb") as file:
        zipped = file.read(2) == b"PK" or Path(path).suffix.lower() in (".pt", ".pth")
    content = read_pickle(path) if zipped else None
    try:
        return _from_checkpoint(content) if zipped else _from_safetensors(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: damaged, or not the weights of a YOLOv5, RISNet or lean network: {cause}") from error


def _from_checkpoint(content: Any) -> Trained:
    holder = {"model": content} if isinstance(content, Record) or "model.24.anchors" in content else content
    chosen = "ema" if holder.get("ema") else "model"
    model = holder[chosen]
    carriers = [part for part in (model, holder.get("model"), holder) if isinstance(part, dict) and part.get("names")]
    tensors = tensors_of(model) if isinstance(model, Record) else dict(model)
    return _original(tensors, carriers[0]["names"] if carriers else None, chosen)


def _from_safetensors(path: StrPath) -> Trained:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    tensors = safetensors.torch.load_file(path)
    if "edgefuse" not in metadata:
        try:
            return _original(tensors, ast.literal_eval(metadata["names"]) if "names" in metadata else None, None)
        except SyntaxError as error:
            raise InputError("its 'names' is not a list of class names") from error
    facts = json.loads(metadata["edgefuse"])
    if facts["version"] != WEIGHTS_VERSION:
        raise InputError(f"weights format {facts['version']} is not the {WEIGHTS_VERSION} that this release reads")
    family: Any = FAMILIES[facts["family"]]
    network = _filled(family(parse(family.design_type, facts["design"], "design")), tensors)
    pixel_m = facts.get("pixel_m") and tuple(facts["pixel_m"])
    return Trained(network, _names(facts["names"]), facts["sensor"], None, pixel_m, facts.get("max_zoom"))


def _original(tensors: dict[str, Tensor], names: Any, chosen: str | None) -> Trained:
    design, tensors = design_of(tensors)
    return Trained(_filled(YoloV5(design), tensors), _names(names), None, chosen)


def _names(names: Any) -> tuple[str, ...] | None:
    if isinstance(names, dict):
        names = [name for _, name in sorted((int(number), name) for number, name in names.items())]
    return tuple(str(name) for name in names) if names else None


def _filled(network: Network, tensors: dict[str, Tensor]) -> Network:
    missing, unexpected = network.load_state_dict(tensors, strict=False)
    if odd := [name for name in missing + unexpected if not name.endswith("num_batches_tracked")]:
        raise InputError(f"its layers are not those of {network.architecture}: {odd[0]} and {len(odd) - 1} more differ")
    for name, tensor in network.state_dict().items():
        if not torch.isfinite(tensor).all():
            raise InputError(f"{name} holds NaN or infinite values: the file is damaged, or its training diverged")
    return network.eval()
