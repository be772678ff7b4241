"""An INT8 graph's Q/DQ pairs, spelled as OpenVINO's own FakeQuantize, which gives the same values without two faults.

- Given signed pairs, OpenVINO (2026.5 at least) rounds whatever passes through a Concat to whole numbers.
- It stores a signed tensor as bytes with zero at 128. Without VNNI, x86 adds two byte-by-weight products in 16 bits,
  which holds 2 x 129 x 127 and silently saturates above that. So zero is put as low as each tensor allows: at 0 after
  a ReLU, and a few steps up after a SiLU. The steps and the top of the range stay as they are. Where a tensor has no
  such floor, the weights that read it give up their last bit on those processors.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgefuse.backends.openvino_stem import widen_stems

_DOMAIN = "org.openvinotoolkit"
_LOWEST, _HIGHEST, _LEVELS = -128, 127, 256
_MOVERS = {"Concat", "MaxPool", "Resize", "Slice", "Split"}
_RESHAPERS = {"Cast", "DequantizeLinear", "QuantizeLinear", "Reshape", "Transpose"}
_SCALERS = {"Clip", "Div", "FakeQuantize", "Mul", "Sub"}
_LEAST_OF_ACTIVATION = {"Relu": 0.0, "Sigmoid": 0.0, "HardSwish": -0.375}
_LEAST_SILU = -0.2785


def with_fake_quantize(serialised: bytes, sums_in_16_bits: bool) -> bytes:
    model = onnx.load_model_from_string(serialised)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    # Weights keep their pairs, which OpenVINO reads rightly.
    pairs = [node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] not in stored]
    scales = {node.output[0]: float(numpy_helper.to_array(stored[node.input[1]])) for node in pairs}
    sources = {node.output[0]: node.input[0] for node in pairs}
    lowest_steps = _lowest_steps(graph, scales)
    on_steps: dict[str, float] = {}  # the scale of each tensor that is rounded already
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.output[0] in sources:
            continue
        if node.op_type == "DequantizeLinear" and node.input[0] in sources:
            source, scale, result = sources[node.input[0]], scales[node.input[0]], node.output[0]
            if on_steps.get(source) == scale:
                nodes.append(helper.make_node("Identity", [source], [result]))
            else:
                nodes += _rounding(graph, source, result, scale, lowest_steps[scale])
            on_steps[result] = scale
            continue
        nodes.append(node)
        moved = {on_steps.get(name) for name in _moved(node)}
        if len(moved) == 1 and None not in moved:
            on_steps |= dict.fromkeys(node.output, on_steps[node.input[0]])
    if sums_in_16_bits:
        _halve_weights(graph, {name for name, scale in on_steps.items() if lowest_steps[scale] < _LOWEST // 2})
    _transpose_last(nodes, {tensor.name for tensor in graph.initializer if not tensor.dims})
    respelled = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    widen_stems(respelled)
    opsets = [*model.opset_import, helper.make_opsetid(_DOMAIN, 1)]
    return bytes(helper.make_model(respelled, opset_imports=opsets, ir_version=model.ir_version).SerializeToString())


def _moved(node: NodeProto) -> list[str]:
    """The inputs of a layer that only copies values, or none."""
    nearest = all(attribute.s == b"nearest" for attribute in node.attribute if attribute.name == "mode")
    if node.op_type not in _MOVERS or not nearest:
        return []
    return list(node.input if node.op_type == "Concat" else node.input[:1])


def _lowest_steps(graph: onnx.GraphProto, scales: dict[str, float]) -> dict[float, int]:
    """For each scale, the lowest step that its tensors can take. Those that meet in a Concat must share a zero too."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    numbers = {name: float(numpy_helper.to_array(tensor)) for name, tensor in stored.items() if not tensor.dims}
    sigmoids = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    least: dict[str, float] = defaultdict(lambda: -math.inf)
    least |= {value.name: 0.0 for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8}
    lowest: dict[float, int] = defaultdict(int)
    for node in graph.node:
        bound = -math.inf
        if node.output[0] in scales:
            scale = scales[node.output[0]]
            step = round(max(least[node.input[0]] / scale, _LOWEST))
            lowest[scale] = min(lowest[scale], step)
            bound = step * scale
        elif node.op_type in _LEAST_OF_ACTIVATION:
            bound = _LEAST_OF_ACTIVATION[node.op_type]
        elif node.op_type == "Mul" and sigmoids.get(node.input[1]) == node.input[0]:
            bound = _LEAST_SILU
        elif node.op_type in ("Div", "Mul") and least[node.input[0]] >= 0 and numbers.get(node.input[1], 0) > 0:
            bound = 0.0
        elif node.op_type == "Add":
            bound = sum(least[name] for name in node.input)
        elif node.op_type in _RESHAPERS:
            bound = least[node.input[0]]
        elif _moved(node):
            bound = min(least[name] for name in _moved(node))
        least |= dict.fromkeys(node.output, bound)
    return lowest


def _rounding(graph: onnx.GraphProto, source: str, result: str, scale: float, lowest: int) -> list[NodeProto]:
    """Layers that round `source` to whole steps of `scale`, as its pair would. Their constants go into `graph`."""

    def steps(count: int) -> str:
        name = f"{result}:step {count}"
        graph.initializer.append(numpy_helper.from_array(np.array(count * scale, np.float32), name))
        return name

    ends = [steps(lowest), steps(lowest + _LEVELS - 1)]
    nodes = []
    if lowest > _LOWEST:  # OpenVINO's INT8 kernels need all 256 levels, of which the upper ones must stay unused
        nodes.append(helper.make_node("Clip", [source, ends[0], steps(_HIGHEST)], [f"{result}:clipped"]))
        source = nodes[0].output[0]
    return [*nodes, helper.make_node("FakeQuantize", [source, *ends, *ends], [result], domain=_DOMAIN, levels=_LEVELS)]


def _halve_weights(graph: onnx.GraphProto, signed: set[str]) -> None:
    """Double the weights' steps in the convolutions that read `signed` tensors: 2 x 255 x 64 fits in 16 bits."""
    filters = {node.input[1] for node in graph.node if node.op_type == "Conv" and node.input[0] in signed}
    scales = {node.input[1] for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] in filters}
    for tensor in graph.initializer:
        if tensor.name in scales:
            tensor.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(tensor), tensor.name))


def _transpose_last(nodes: list[NodeProto], numbers: set[str]) -> None:
    """Move each Transpose past the scaling and rounding that follow it.

    An INT8 convolution reads channels last, as images come. Right before one, a Transpose costs nothing; further up,
    the image is transposed there and back.
    """
    readers = Counter(name for node in nodes for name in node.input)
    for position in range(len(nodes) - 1):
        transpose, after = nodes[position : position + 2]
        if transpose.op_type != "Transpose" or after.op_type not in _SCALERS:
            continue
        between, result = transpose.output[0], after.output[0]
        if after.input[0] == between and readers[between] == 1 and numbers.issuperset(after.input[1:]):
            after.input[0], after.output[0] = transpose.input[0], between
            transpose.input[0], transpose.output[0] = between, result
            nodes[position : position + 2] = after, transpose
