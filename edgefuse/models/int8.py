"""The INT8 graph: explicit, symmetric Q/DQ pairs, one scale a filter for weights, and float biases."""

from __future__ import annotations

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgefuse.models.placement import int8_convolutions, scale_groups
from edgefuse.models.table import Table

STEPS = 127  # on each side of zero
_LEAST_SCALE = 1e-12  # for a filter or a tensor that is all zeros


def tensor_scales(graph: onnx.GraphProto, table: Table) -> dict[str, float]:
    """The size of a step in each tensor that is rounded."""
    scales: dict[str, float] = {}
    for group in scale_groups(graph, table.float_layers, table.ranges):
        widest = max(table.ranges[name] for name in group)
        scales |= dict.fromkeys(group, max(widest / STEPS, _LEAST_SCALE))
    return scales


def filter_scales(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """The size of a step in each filter."""
    largest = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    return np.asarray(np.maximum(largest / STEPS, _LEAST_SCALE), np.float32)


def to_int8(model: onnx.ModelProto, table: Table) -> None:
    """Rewrite an FP32 model in place. The rounded form of each tensor NAME is NAME:dq."""
    graph = model.graph
    _correct_biases(graph, table)
    scales: dict[str, NDArray[np.float32]] = {
        name: np.array(scale, np.float32) for name, scale in tensor_scales(graph, table).items()
    }
    stored = {tensor.name: tensor for tensor in graph.initializer}
    filters = sorted({node.input[1] for node in int8_convolutions(graph, table.float_layers)})
    for name in filters:
        scales[name] = filter_scales(numpy_helper.to_array(stored[name]))

    nodes = [node for name in filters for node in _pair(name, axis=0)]
    for original in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = [f"{name}:dq" if name in scales else name for name in node.input]
        nodes.append(node)
        for name in node.output:
            if name in scales:
                nodes += _pair(name)
    del graph.node[:]
    graph.node.extend(nodes)
    for name, scale in scales.items():
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}:scale"))
        graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), f"{name}:zero"))


def _correct_biases(graph: onnx.GraphProto, table: Table) -> None:
    """Each corrected bias is a new tensor, since a convolution may have had none, or shared one."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    replaced = set()
    for node in int8_convolutions(graph, table.float_layers):
        source, weights, *own_bias = filter(None, node.input)
        if node.output[0] not in table.bias_corrections or not all(name in stored for name in own_bias):
            continue
        bias = np.array(table.bias_corrections[node.output[0]], np.float32)
        if own_bias:
            bias += numpy_helper.to_array(stored[own_bias[0]])
        node.input[:] = source, weights, f"{node.output[0]}:bias"
        graph.initializer.append(numpy_helper.from_array(bias, node.input[2]))
        replaced.update(own_bias)
    unused = replaced - {name for node in graph.node for name in node.input}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name in unused:
            del graph.initializer[position]


def _pair(name: str, axis: int | None = None) -> list[onnx.NodeProto]:
    operands = [f"{name}:scale", f"{name}:zero"]
    return [
        helper.make_node("QuantizeLinear", [name, *operands], [f"{name}:q"], f"{name}:q", axis=axis),
        helper.make_node("DequantizeLinear", [f"{name}:q", *operands], [f"{name}:dq"], f"{name}:dq", axis=axis),
    ]
