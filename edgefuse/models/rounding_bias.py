"""How far INT8 moves each filter's output on average, so that its bias can move it back.

Rounding errors do not cancel. An edge filter's weights sum to zero, but its rounded weights do not, so it answers to
plain brightness. A quiet channel's small values all round to zero, and a range that clips only ever lowers a value.
Layer after layer, the detector's scores sag. A corrected bias costs nothing when the engine runs.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from edgefuse.core.jit import kernel
from edgefuse.models.int8 import STEPS, filter_scales, tensor_scales
from edgefuse.models.placement import int8_convolutions
from edgefuse.models.table import Table

Levels = NDArray[np.float64]  # one a channel


@kernel
def _add_up(values: NDArray[np.float32], scale: np.float32, exact: Levels, rounded: Levels) -> None:
    """`values` is batch x channels x the rest."""
    for sample in values:
        for channel in range(len(sample)):
            total = steps = 0.0
            for value in sample[channel]:
                total += value
                steps += min(max(np.rint(value / scale), -STEPS - 1), STEPS)
            exact[channel] += total
            rounded[channel] += steps * scale


class _Means:
    """The mean of each channel of a tensor, as it is and once rounded to multiples of `scale`."""

    def __init__(self, scale: float) -> None:
        self._scale = np.float32(scale)
        self._sums = np.zeros((2, 0))
        self._count = 0

    def add(self, values: NDArray[np.float32]) -> None:
        batch, channels = values.shape[:2]
        if not self._count:
            self._sums = np.zeros((2, channels))
        _add_up(values.reshape(batch, channels, -1), self._scale, *self._sums)
        self._count += values.size // channels

    def exact_and_rounded(self) -> tuple[Levels, Levels]:
        exact, rounded = self._sums / self._count
        return exact, rounded


class RoundingBias:
    """Is shown the FP32 values of `tensors`, and works out the corrections for one table's ranges."""

    def __init__(self, graph: onnx.GraphProto, table: Table) -> None:
        scales = tensor_scales(graph, table)
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._convolutions = int8_convolutions(graph, table.float_layers)
        self._means = {node.input[0]: _Means(scales[node.input[0]]) for node in self._convolutions}
        self.tensors = list(self._means)

    def add(self, tensors: Mapping[str, NDArray[np.float32]]) -> None:
        for name, means in self._means.items():
            means.add(tensors[name])

    def corrections(self) -> dict[str, tuple[float, ...]]:
        """For each INT8 convolution, by its output, what to add to each filter's bias."""
        corrections = {}
        for node in self._convolutions:
            weights = numpy_helper.to_array(self._stored[node.input[1]])
            filters = weights.reshape(len(weights), weights.shape[1], -1)
            scales = filter_scales(filters)[:, None, None]
            exact, rounded = self._means[node.input[0]].exact_and_rounded()
            lost = _response(filters, exact) - _response(np.rint(filters / scales) * scales, rounded)
            if np.isfinite(lost).all():  # else the model overflowed on some image, and ranges leave that out too
                corrections[node.output[0]] = tuple(float(f"{value:.3g}") for value in lost)
        return corrections


def _response(filters: NDArray[np.float32], levels: Levels) -> Levels:
    """What each filter gives where every channel is flat, at its own level. `filters` is filter x channel x taps."""
    by_group = levels.reshape(-1, filters.shape[1])
    by_filter = by_group.repeat(len(filters) // len(by_group), axis=0)
    return (filters.sum(axis=2) * by_filter).sum(axis=1)
