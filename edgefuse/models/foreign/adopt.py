"""From another tool's ONNX detector to a model of ours. It needs no torch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from edgefuse.backends import load_on_cpu
from edgefuse.core.classes import numbered_names, sensor_implied_by
from edgefuse.core.errors import BackendError, InputError
from edgefuse.core.files import StrPath, write_bytes
from edgefuse.core.model_info import MODEL_VERSION, ModelInfo, Sensor
from edgefuse.core.schema import within
from edgefuse.models.foreign import layers
from edgefuse.models.foreign.conventions import Conventions
from edgefuse.models.foreign.layouts import Array, Layout, recognise
from edgefuse.models.foreign.opsets import at_our_opset
from edgefuse.models.foreign.reading import Declared, UnsupportedError, declared_by, read_foreign
from edgefuse.models.foreign.static import make_static, widen_to_fp32
from edgefuse.models.foreign.wrapping import INPUT, ImageInput, add_decoding, add_input
from edgefuse.models.lint import MAX_TOP_K, lint
from edgefuse.models.model_file import CANDIDATES, IR_VERSION, SIDE_STEP, check_size, pack_model

_DEFAULT_SIZE = (640, 640)
_CHANNEL_COUNTS = (1, 3)
_NO_NMS = 1.0
# The overlap at which Ultralytics' `predict` drops a box. It was lowered after 8.4.190, and by this release.
_EARLIER_ULTRALYTICS_IOU, _ULTRALYTICS_IOU, _IOU_LOWERED_BY = 0.7, 0.5, (8, 4, 255)
_THEIRS = "theirs/"  # before the name of each of the network's tensors, so that none is also one of ours


def adopt(
    graph: StrPath,
    out: StrPath,
    *,
    size: tuple[int, int] | None = None,
    sensor: Sensor | None = None,
    names: Sequence[str] | None = None,
    candidates: int = CANDIDATES,
    screen: bool = False,
    half: bool = False,
    pixel_m: tuple[float, float] | None = None,
    max_zoom: float | None = None,
    conventions: Conventions | None = None,
) -> ModelInfo:
    """Write the model. `size` (height, width) fixes a dynamic graph; it and `names` default to the graph's own."""
    within("candidates", candidates, 1, MAX_TOP_K)
    conventions = conventions or Conventions()
    theirs = read_foreign(graph)
    try:
        declared = _with_names(declared_by(theirs), names)
        image = _image_input(theirs, size, declared)
        model = _network_of(theirs, image)
        add_input(model.graph, image, conventions)
        has_sines = any(node.op_type == "Sin" for node in model.graph.node)
        layout = recognise(_trial(model), declared, conventions, image.size, has_sines)
        add_decoding(model.graph, layout, conventions, image.size, candidates)
        model = make_static(model, model.graph.input[0])
        if faults := lint(model):
            raise UnsupportedError(f"TensorRT could not build it: {faults[0]}; export it without post-processing")
    except InputError as error:
        raise InputError(f"{graph}: {error}") from error

    names = declared.names or numbered_names(layout.class_count)
    info = ModelInfo(
        architecture=declared.family or "foreign",
        names=names,
        size=image.size,
        inputs=(INPUT,),
        channels=(image.channels,),
        weights=Path(graph).name,
        float_layers=layers.float_layers(model.graph),
        sensor=sensor or sensor_implied_by(names),
        screen=screen,
        version=MODEL_VERSION,
        pixel_m=pixel_m,
        max_zoom=max_zoom,
        iou=_own_iou(layout, declared),
        turned_nms=layout.turned,
        final_hulls=layout.turned,
    )
    write_bytes(out, pack_model(model, info, half))
    return info


def _with_names(declared: Declared, names: Sequence[str] | None) -> Declared:
    if names and declared.names and len(names) != len(declared.names):
        raise InputError(f"has {len(declared.names)} classes, but --names gives {len(names)}")
    return dataclasses.replace(declared, names=tuple(names)) if names else declared


def _inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}  # old exporters list these as inputs too
    return [value for value in model.graph.input if value.name not in weights]


def _image_input(model: onnx.ModelProto, size: tuple[int, int] | None, declared: Declared) -> ImageInput:
    inputs = _inputs_of(model)
    shapes = [[max(0, side.dim_value) for side in value.type.tensor_type.shape.dim] for value in inputs]  # 0: dynamic
    if len(inputs) != 1 or len(shapes[0]) != 4:
        raise UnsupportedError(f"its inputs are {shapes}; export a detector whose one input is a batch of images")
    batch, *sides = shapes[0]
    if batch > 1:
        raise UnsupportedError(f"it takes {batch} images at once; export it with batch=1")
    channels_first = sides[0] in _CHANNEL_COUNTS or sides[-1] not in _CHANNEL_COUNTS
    channels, *fixed = sides if channels_first else [sides[-1], *sides[:-1]]
    if channels not in (0, *_CHANNEL_COUNTS):
        raise UnsupportedError(f"it takes {channels} channels; export a detector of grey or RGB images")

    wanted = size or declared.size or _DEFAULT_SIZE
    height, width = fixed[0] or wanted[0], fixed[1] or wanted[1]
    if size and (height, width) != tuple(size):
        raise InputError(
            f"its input is fixed at {height} x {width}; drop --size, or export it at that size or with dynamic=True"
        )
    if all(fixed) and (height % SIDE_STEP or width % SIDE_STEP):
        raise UnsupportedError(f"its input is {height} x {width}; export it at multiples of {SIDE_STEP}")
    check_size((height, width))
    is_uint8 = inputs[0].type.tensor_type.elem_type == TensorProto.UINT8
    return ImageInput((height, width), channels or 3, channels_first, is_uint8)


def _network_of(theirs: onnx.ModelProto, image: ImageInput) -> onnx.ModelProto:
    """Their network in the form that ours have: FP32, static, in our operator set, with its layers named."""
    widen_to_fp32(theirs)
    own_input = helper.make_tensor_value_info(_inputs_of(theirs)[0].name, TensorProto.FLOAT, image.shape)
    model = at_our_opset(make_static(theirs, own_input))
    model.ir_version = IR_VERSION
    layers.respell_row_picking(model.graph)
    layers.respell_box_bins(model.graph)
    layers.name_convolutions(model.graph)
    return compose.add_prefix(model, _THEIRS, rename_nodes=False, inplace=True)


def _trial(model: onnx.ModelProto) -> dict[str, Array]:
    """The network's outputs for an image of random blocks."""
    try:
        with closing(load_on_cpu(model.SerializeToString(), [INPUT])) as engine:
            (pixels,) = engine.inputs[0]
            height, width, channels = pixels.shape
            blocks = np.random.default_rng(0).integers(0, 256, (height // SIDE_STEP, width // SIDE_STEP, channels))
            pixels[...] = blocks.repeat(SIDE_STEP, axis=0).repeat(SIDE_STEP, axis=1)
            engine.start(0)
            outputs = engine.wait(0)
            return {value.name: np.array(outputs[value.name], np.float32) for value in model.graph.output}
    except BackendError as error:
        raise UnsupportedError(f"it does not run: {error}") from error


def _own_iou(layout: Layout, declared: Declared) -> float | None:
    """The NMS that the network's makers run it with. Classic YOLOv5's is our default."""
    if layout.scoring == "ranked":
        return _NO_NMS
    if layout.scoring != "classes" or not layout.parts[0].transposed:
        return None
    return _ULTRALYTICS_IOU if declared.release >= _IOU_LOWERED_BY else _EARLIER_ULTRALYTICS_IOU
