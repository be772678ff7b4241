"""The layers of an adopted graph: those to spell another way, their names, and which of them stay in float."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgefuse.models.foreign.static import shape_of

_RESHAPERS = ("Transpose", "Reshape")


def respell_box_bins(graph: onnx.GraphProto) -> None:
    """Write the mean of each box side's bins (YOLOv8's DFL) as the weighted sum that it is, in place.

    Exporters spell it as a convolution, and so it would be rounded to INT8 or FP16 with the network, though it is
    decoding. It is known by its form: one 1 x 1 filter with no bias, over a softmax.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    made_by = {name: node for node in graph.node for name in node.output}

    def is_softmax(name: str) -> bool:
        while name in made_by and made_by[name].op_type in _RESHAPERS:
            name = made_by[name].input[0]
        return name in made_by and made_by[name].op_type == "Softmax"

    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type != "Conv" or len(node.input) != 2 or node.input[1] not in constants:
            continue
        filters, _, *kernel = constants[node.input[1]].dims
        steps = {attribute.name: set(attribute.ints) for attribute in node.attribute}
        plain = steps.get("strides", {1}) == {1} and steps.get("pads", {0}) == {0}
        if filters == 1 and set(kernel) == {1} and plain and is_softmax(node.input[0]):
            mean = node.output[0]
            graph.initializer.append(numpy_helper.from_array(np.array([1]), f"{mean}/axis"))
            weighing = helper.make_node("Mul", list(node.input), [f"{mean}/weighed"])
            node.CopyFrom(helper.make_node("ReduceSum", [f"{mean}/weighed", f"{mean}/axis"], [mean]))
            graph.node.insert(position, weighing)


def respell_row_picking(graph: onnx.GraphProto) -> None:
    """Write torch's way of picking whole rows, GatherElements over repeated indices, as a Gather, in place.

    End-to-end models pick their best rows so. OpenVINO (2026.5) drops a Slice before GatherElements, and then fails.
    """
    shapes = {value.name: shape_of(value.type) or () for value in (*graph.value_info, *graph.output)}
    repeated_from = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Expand"}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type != "GatherElements" or node.input[1] not in repeated_from:
            continue
        table, rows, picked = node.input[0], repeated_from[node.input[1]], node.output[0]
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0) % len(shapes[picked])
        count = shapes[picked][axis]
        one_index_a_row = tuple(count if side == axis else 1 for side in range(len(shapes[picked])))
        whole_rows = tuple(count if side == axis else length for side, length in enumerate(shapes.get(table, ())))
        if shapes.get(rows) == one_index_a_row and shapes[picked] == whole_rows:
            graph.initializer.append(numpy_helper.from_array(np.array([count]), f"{picked}/count"))
            flattening = helper.make_node("Reshape", [rows, f"{picked}/count"], [f"{picked}/rows"])
            node.CopyFrom(helper.make_node("Gather", [table, f"{picked}/rows"], [picked], axis=axis))
            graph.node.insert(position, flattening)


def name_convolutions(graph: onnx.GraphProto) -> None:
    """Name each convolution after its layer, such as model.2.cv1.conv, and give it weights of its own, in place.

    Tables and `--float-layer` choose layers by the start of their names, so no name may be the start of another.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    names = [
        node.input[1].removesuffix(".weight") if node.input[1].endswith(".weight") else node.name or "conv"
        for node in convolutions
    ]
    in_order = sorted(names)
    unclear = {name for name, following in zip(in_order, in_order[1:], strict=False) if following.startswith(name)}
    readers = Counter(name for node in graph.node for name in node.input)
    for number, (node, name) in enumerate(zip(convolutions, names, strict=True)):
        node.name = f"{name}@{number:04}" if name in unclear else name
        if node.input[1] in constants and readers[node.input[1]] > 1:  # one reader may be INT8 and another not
            readers[node.input[1]] -= 1
            graph.initializer.append(constants[node.input[1]])
            graph.initializer[-1].name = node.input[1] = f"{node.input[1]}@{number}"


def float_layers(graph: onnx.GraphProto) -> tuple[str, ...]:
    """The convolutions that INT8 must leave alone: the stem, the head, and any but plain 2-D ones."""
    filters = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 4}
    unusual = {node.name for node in graph.node if node.op_type == "Conv" and node.input[1] not in filters}
    return tuple(sorted(_stem(graph) | _head(graph) | unusual))


def _stem(graph: onnx.GraphProto) -> set[str]:
    """The convolutions with no other between them and the image.

    Symmetric INT8 holds only half of a pixel's 256 levels, and dark water or a night street has few to spare. A network
    that was not trained for it feels that. The price, on a CPU, is about a tenth of YOLO11n's time.
    """
    pixels = {value.name for value in graph.input}
    stem = set()
    for node in graph.node:
        if not pixels.intersection(node.input):
            continue
        if node.op_type == "Conv":
            stem.add(node.name)
        else:
            pixels.update(node.output)
    return stem


def _head(graph: onnx.GraphProto) -> set[str]:
    """The convolutions with no other between them and an output. Their values are decoded as they are."""
    decoded = {value.name for value in graph.output}
    head = set()
    for node in reversed(graph.node):
        if not decoded.intersection(node.output):
            continue
        if node.op_type == "Conv":
            head.add(node.name)
        else:
            decoded.update(node.input)
    return head
