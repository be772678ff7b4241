"""A network's first convolution, respelled so that OpenVINO's INT8 kernel gives the same values with less work.

That kernel multiplies channels four at a time, so it spends as long on a radar's one channel, or a camera's three, as
on four. A convolution that strides over several pixels of a row can read them as the channels of one wider pixel. In
memory they are that already.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

_CHANNELS_AT_A_TIME = 4
_TO_PLANES = [0, 3, 1, 2]
_KEEP_ZERO = {"Cast", "Clip", "Div", "FakeQuantize", "Mul"}  # padding may be added before these in place of after


def widen_stems(graph: onnx.GraphProto) -> None:
    """Change each input's first convolution, where that saves work and nothing else reads the input."""
    for image in graph.input:
        path = _path_to_stem(graph, image.name)
        if path:
            _, height, width, channels = (side.dim_value for side in image.type.tensor_type.shape.dim)
            _widen(graph, path[0], path[-1], (height, width, channels))


def _path_to_stem(graph: onnx.GraphProto, tensor: str) -> list[NodeProto]:
    """The layers from an image to its convolution, if they only scale every pixel alike and then transpose."""
    readers = Counter(name for node in graph.node for name in node.input)
    reader_of = {node.input[0]: node for node in graph.node if node.input}
    numbers = {stored.name for stored in graph.initializer if not stored.dims}
    path: list[NodeProto] = []
    while readers[tensor] == 1 and tensor in reader_of:
        node = reader_of[tensor]
        path.append(node)
        if node.op_type not in _KEEP_ZERO or not numbers.issuperset(node.input[1:]):
            break
        tensor = node.output[0]
    if not path or path[-1].op_type != "Transpose" or _attributes(path[-1]).get("perm") != _TO_PLANES:
        return []
    planes = path[-1].output[0]
    if readers[planes] != 1 or planes not in reader_of or reader_of[planes].op_type != "Conv":
        return []
    return [*path, reader_of[planes]]


def _widen(graph: onnx.GraphProto, first: NodeProto, stem: NodeProto, shape: tuple[int, int, int]) -> None:
    height, width, channels = shape
    given, filters = _attributes(stem), _stored_filters(graph, stem)
    if filters is None or given.get("group", 1) != 1 or given.get("dilations", [1, 1]) != [1, 1]:
        return
    if given.get("auto_pad", b"NOTSET") != b"NOTSET":
        return
    down, across = given.get("strides", [1, 1])
    top, left, bottom, right = given.get("pads", [0, 0, 0, 0])
    count, _, rows, columns = filters.dims
    padded_width = left + width + right
    if columns % across or padded_width % across or _work(across * channels) >= across * _work(channels):
        return

    weights = numpy_helper.to_array(filters).reshape(count, channels, rows, columns // across, across)
    weights = weights.transpose(0, 4, 1, 2, 3).reshape(count, across * channels, rows, columns // across)
    filters.CopyFrom(numpy_helper.from_array(weights, filters.name))
    changed = {"kernel_shape": weights.shape[2:], "strides": [down, 1], "pads": [top, 0, bottom, 0]}
    del stem.attribute[:]
    stem.attribute.extend(helper.make_attribute(name, value) for name, value in changed.items())

    # Whole rows are padded, since Pad is slow on an axis as short as a pixel's channels.
    steps = [
        ("Reshape", [1, height, width * channels]),
        ("Pad", [0, 0, left * channels, 0, 0, right * channels]),
        ("Reshape", [1, height, padded_width // across, across * channels]),
    ]
    image = tensor = first.input[0]
    first.input[0] = f"{image}:widened {len(steps) - 1}"
    for number, (operation, sizes) in enumerate(steps):
        result = f"{image}:widened {number}"
        graph.initializer.append(numpy_helper.from_array(np.array(sizes, np.int64), f"{result}:sizes"))
        graph.node.insert(number, helper.make_node(operation, [tensor, f"{result}:sizes"], [result]))
        tensor = result


def _stored_filters(graph: onnx.GraphProto, convolution: NodeProto) -> onnx.TensorProto | None:
    """The weights behind a convolution's Q/DQ pair. None if it has no pair, or shares them."""
    readers = Counter(name for node in graph.node for name in node.input)
    maker_of = {node.output[0]: node for node in graph.node}
    name = convolution.input[1]
    for operation in ("DequantizeLinear", "QuantizeLinear"):
        if readers[name] != 1 or name not in maker_of or maker_of[name].op_type != operation:
            return None
        name = maker_of[name].input[0]
    return next((stored for stored in graph.initializer if stored.name == name and readers[name] == 1), None)


def _work(channels: int) -> int:
    return math.ceil(channels / _CHANNELS_AT_A_TIME)


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
