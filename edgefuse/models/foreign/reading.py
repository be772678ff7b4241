"""Reading another tool's ONNX file, and what its metadata declares. The file is untrusted."""

from __future__ import annotations

import ast
import graphlib
import re
from dataclasses import dataclass
from typing import Any

import onnx

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_bytes
from edgefuse.models.model_file import check_self_contained, is_ours, parse_onnx

_MAX_LITERAL_CHARACTERS = 1 << 20  # room for tens of thousands of class names
_QUANTISERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


class UnsupportedError(InputError):
    """The file is sound, but is not of a kind that can be adopted. The message gives the way forward."""

    def __init__(self, why: str) -> None:
        super().__init__(f"unsupported: {why}")


@dataclass(frozen=True)
class Declared:
    """What the exporters of Ultralytics and of classic YOLOv5 write in the metadata. Other tools leave it empty."""

    names: tuple[str, ...] | None = None
    size: tuple[int, int] | None = None  # height, width
    task: str | None = None
    end_to_end: bool = False
    family: str | None = None  # such as "yolo11n"
    by_yolo: bool = False  # whether one of those exporters wrote it
    release: tuple[int, ...] = ()  # of Ultralytics, such as (8, 4, 190)


def read_foreign(path: StrPath) -> onnx.ModelProto:
    """A valid graph of standard operators, with all its weights inside it."""
    model = parse_onnx(read_bytes(path), path)
    if is_ours(model):
        raise InputError(f"{path}: is already a model of edgefuse's; give it to 'calibrate', 'build' or 'detect'")
    check_self_contained(model, path)  # before the checker, which would look for the files that the graph names
    try:
        _sort_nodes(model.graph)
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, UnicodeDecodeError, graphlib.CycleError) as error:
        cause = " ".join(str(error).split())[:200]
        if "No Op registered" in cause:
            raise InputError(f"{path}: unsupported: {cause}; export it with standard ONNX operators") from error
        raise InputError(f"{path}: damaged, or not valid ONNX: {cause}") from error
    return model


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, if it is not: ONNX Runtime's FP16 converter leaves its casts last."""
    nodes = list(graph.node)
    maker = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    reads = {number: [maker[name] for name in node.input if name in maker] for number, node in enumerate(nodes)}
    if any(earlier >= number for number, makers in reads.items() for earlier in makers):
        in_order = [nodes[number] for number in graphlib.TopologicalSorter(reads).static_order()]
        del graph.node[:]
        graph.node.extend(in_order)


def declared_by(model: onnx.ModelProto) -> Declared:
    """The metadata of a plain detector. Any other kind of network is refused."""
    metadata = {entry.key: str(entry.value) for entry in model.metadata_props}
    operators = {node.op_type for node in model.graph.node}
    task, description = metadata.get("task"), metadata.get("description", "")
    if task not in (None, "detect", "obb"):
        raise UnsupportedError(f"its task is '{task[:40]}'; export a model whose task is 'detect' or 'obb'")
    # RT-DETR's rows look like a YOLO's, but it stretches its images to fit, where we pad them.
    if task and ("RTDETR" in metadata.get("head", "") or "GridSample" in operators):
        raise UnsupportedError("this is an RT-DETR model; export a YOLO detector")
    if "NonMaxSuppression" in operators:
        raise UnsupportedError(
            "NMS is built into it, so its shapes are not fixed; export it without NMS (Ultralytics: no nms=True)"
        )
    if operators & _QUANTISERS:
        raise UnsupportedError("it is quantised already; export it in FP32, and 'edgefuse calibrate' will make it INT8")
    family = re.search(r"\bYOLO[\w-]{1,20}", description)
    return Declared(
        names=_names(metadata["names"]) if "names" in metadata else None,
        size=_size(metadata.get("imgsz", "")),
        task=task,
        end_to_end=metadata.get("end2end", "").lower() == "true",
        family=family[0].lower() if family else None,
        by_yolo="names" in metadata,
        release=tuple(map(int, re.findall(r"[0-9]{1,9}", metadata.get("version", "")))),
    )


def _literal(text: str) -> Any:
    """The value that Python or JSON text spells out, or None. Nothing in it is run."""
    try:
        return ast.literal_eval(text[:_MAX_LITERAL_CHARACTERS])
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _names(text: str) -> tuple[str, ...] | None:
    names = _literal(text)
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names):
        return tuple(str(name) for name in names)
    return None


def _size(text: str) -> tuple[int, int] | None:
    size = _literal(text)
    sides = size if isinstance(size, list | tuple) else [size, size]
    return (sides[0], sides[1]) if len(sides) == 2 and all(isinstance(side, int) for side in sides) else None
