"""Calibration: INT8 ranges from a model's own activations, chosen and checked by how well INT8 then detects."""

from __future__ import annotations

import hashlib
import heapq
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from edgefuse.backends import Engine, load_on_cpu
from edgefuse.core.columns import SCORE, Rows
from edgefuse.core.errors import EdgefuseError, InputError, suggest
from edgefuse.core.files import StrPath, read_bytes
from edgefuse.core.model_info import DEFAULT_IOU, ModelInfo
from edgefuse.core.progress import Progress
from edgefuse.fusion.agreement import agreement
from edgefuse.imaging.reading import ImageLike, opened
from edgefuse.imaging.scene import Pixels
from edgefuse.models.graphs import graph_for
from edgefuse.models.model_file import parse_model
from edgefuse.models.placement import scale_groups
from edgefuse.models.ranges import METHODS, Magnitudes
from edgefuse.models.rounding_bias import RoundingBias
from edgefuse.models.table import COLLAPSE_BELOW, DRIFT_BELOW, TABLE_VERSION, Table
from edgefuse.tiling.nms import suppress
from edgefuse.tiling.views import Views, ViewSettings

DEFAULT_IMAGES = 200
_CHECK_IMAGES = 32  # they are held in memory, and run once for each method
_BIAS_IMAGES = 32  # a mean over every pixel settles in far fewer images than a range does
_FAINT = 0.02  # so that a box which INT8 only weakens is still there to compare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    table: Table
    agreement: dict[str, float | None]  # for each method tried


class _Sample(NamedTuple):
    """A view to check INT8 on. Samples order by how much FP32 finds in them."""

    total_score: float
    number: int
    images: list[Pixels]
    found: Rows


class _Measured(NamedTuple):
    magnitudes: dict[str, Magnitudes]
    fullest: list[_Sample]
    views: int
    views_sha256: str


def _spread(items: Sequence[object], count: int) -> NDArray[np.int64]:
    """Indices of at most `count` items from end to end, so that a set in order of time gives day and night."""
    return np.unique(np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(np.int64))


def _network_inputs(
    frames: Sequence[Sequence[ImageLike]], info: ModelInfo, settings: ViewSettings, count: int
) -> Iterator[list[Pixels]]:
    chosen = _spread(frames, count)
    for number in chosen:
        if len(frames[number]) != len(info.inputs):
            raise InputError(f"this model takes ({', '.join(info.inputs)}); give a folder of each, or a data.yaml")
        with ExitStack() as files:
            views = Views([opened(image, "image", files) for image in frames[number]], info, settings)
            for tile in _spread(views.windows, math.ceil(count / len(chosen))):
                buffers = [np.empty((*info.size, channels), np.uint8) for channels in info.channels]
                views.show(views.windows[tile], buffers)
                yield buffers


def _run(engine: Engine, images: list[Pixels]) -> dict[str, NDArray[np.float32]]:
    for buffer, image in zip(engine.inputs[0], images, strict=True):
        buffer[...] = image
    engine.start(0)
    return engine.wait(0)


def _boxes(outputs: dict[str, NDArray[np.float32]], info: ModelInfo) -> Rows:
    return suppress(outputs["detections"], _FAINT, info.iou or DEFAULT_IOU)


def _tapped(model: onnx.ModelProto, info: ModelInfo, tensors: Iterable[str]) -> Engine:
    """The FP32 model, with these tensors among its outputs."""
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in tensors)
    return load_on_cpu(tapped.SerializeToString(), info.inputs)


def _measure(
    model: onnx.ModelProto, info: ModelInfo, float_layers: Sequence[str], views: Iterable[list[Pixels]]
) -> _Measured:
    """Run the FP32 model with every tensor that INT8 rounds as an output."""
    magnitudes = {name: Magnitudes() for group in scale_groups(model.graph, float_layers) for name in group}
    fullest: list[_Sample] = []
    count, digest = 0, hashlib.sha256()
    with closing(_tapped(model, info, magnitudes)) as engine:
        for images in views:
            count += 1
            digest.update(b"".join(image.tobytes() for image in images))
            outputs = _run(engine, images)
            for name, tensor in magnitudes.items():
                tensor.add(outputs[name])
            found = _boxes(outputs, info)
            heapq.heappush(fullest, _Sample(float(found[:, SCORE].sum()), count, images, found))
            if len(fullest) > _CHECK_IMAGES:
                heapq.heappop(fullest)
    return _Measured(magnitudes, fullest, count, digest.hexdigest())


def _with_corrections(
    model: onnx.ModelProto, info: ModelInfo, tables: Mapping[str, Table], views: Iterable[list[Pixels]]
) -> dict[str, Table]:
    """Corrections depend on the ranges, so they take a second look at the images. One look serves every table."""
    biases = {method: RoundingBias(model.graph, table) for method, table in tables.items()}
    tensors = sorted({name for bias in biases.values() for name in bias.tensors})
    with closing(_tapped(model, info, tensors)) as engine:
        for images in views:
            outputs = _run(engine, images)
            for bias in biases.values():
                bias.add(outputs)
    return {method: replace(tables[method], bias_corrections=bias.corrections()) for method, bias in biases.items()}


def _int8_agreement(model: onnx.ModelProto, info: ModelInfo, table: Table, samples: list[_Sample]) -> float | None:
    with closing(load_on_cpu(graph_for(model, "int8", table), info.inputs, "int8")) as engine:
        int8 = [_boxes(_run(engine, sample.images), info) for sample in samples]
    shared = agreement([sample.found for sample in samples], int8)
    return None if shared is None else round(shared, 4)


def _reporting(views: Iterable[list[Pixels]], expected: int, progress: Progress | None) -> Iterator[list[Pixels]]:
    for done, images in enumerate(views, 1):
        yield images
        if progress:
            progress("calibrating", done, max(done, expected))


def calibrate(
    model_path: StrPath,
    frames: Sequence[Sequence[ImageLike]],
    *,
    method: str = "auto",
    count: int = DEFAULT_IMAGES,
    float_layers: Sequence[str] = (),
    settings: ViewSettings | None = None,
    progress: Progress | None = None,
) -> Calibration:
    """Calibrate on about `count` views of `frames`, each of which holds one image for each of the model's inputs.

    `auto` tries every method and keeps the one whose detections are nearest FP32's. `float_layers` are prefixes of
    more convolutions to leave in floating point. Raises if INT8 has collapsed.
    """
    if method not in ("auto", *METHODS):
        raise InputError(f"unknown method '{method}'; {suggest(method, ('auto', *METHODS))}")
    if not frames or count < 1:
        raise InputError("calibration needs at least one image")
    data = read_bytes(model_path)
    model, info = parse_model(data, model_path)
    layers = [node.name for node in model.graph.node if node.op_type == "Conv"]
    for prefix in float_layers:
        if not any(layer.startswith(prefix) for layer in layers):
            raise InputError(f"{model_path}: no layer starts with '{prefix}'; {suggest(prefix, layers)}")
    floats = (*info.float_layers, *float_layers)
    settings = settings or ViewSettings()
    views = _network_inputs(frames, info, settings, count)
    measured = _measure(model, info, floats, _reporting(views, min(count, len(frames)), progress))

    tables = {}
    for name in METHODS if method == "auto" else (method,):
        tables[name] = Table(
            version=TABLE_VERSION,
            model_sha256=hashlib.sha256(data).hexdigest(),
            method=name,
            images=measured.views,
            images_sha256=measured.views_sha256,
            ranges={tensor: float(f"{values.range(name):.5g}") for tensor, values in measured.magnitudes.items()},
            float_layers=floats,
        )
    few_views = _network_inputs(frames, info, settings, min(count, _BIAS_IMAGES))
    for done, (name, table) in enumerate(_with_corrections(model, info, tables, few_views).items(), 1):
        tables[name] = replace(table, agreement=_int8_agreement(model, info, table, measured.fullest))
        if progress:
            progress("checking INT8", done, len(tables))
    best = max(tables.values(), key=lambda table: table.agreement or 0.0)
    _judge(model_path, best.agreement)
    return Calibration(best, {name: table.agreement for name, table in tables.items()})


def _judge(model_path: StrPath, shared: float | None) -> None:
    remedy = "use more varied images, keep sensitive layers in floating point (--float-layer), or build FP16"
    if shared is None:
        log.warning("%s: detects nothing in these images, so INT8 is unchecked; use images with targets", model_path)
    elif shared < COLLAPSE_BELOW:
        raise EdgefuseError(f"{model_path}: INT8 has collapsed: it agrees {shared:.0%} with FP32; {remedy}")
    elif shared < DRIFT_BELOW:
        log.warning("%s: INT8 drifts: it agrees only %.0f%% with FP32; %s", model_path, 100 * shared, remedy)
