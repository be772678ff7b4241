"""Trained weights to the portable ONNX model."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from edgefuse.core.classes import numbered_names, sensor_implied_by
from edgefuse.core.columns import SCORE
from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, write_bytes
from edgefuse.core.model_info import MODEL_VERSION, ModelInfo, Sensor
from edgefuse.core.schema import within
from edgefuse.models.lint import MAX_TOP_K
from edgefuse.models.model_file import IR_VERSION, OPSET, check_size, pack_model
from edgefuse.runtime.detector import DEFAULT_CONF
from edgefuse.training.network import ConvNorm, Network
from edgefuse.training.weights import load_weights


class _Portable(nn.Module):
    """The network between uint8 NHWC images and its best rows."""

    def __init__(self, network: Network, candidates: int, threshold: float | None) -> None:
        super().__init__()
        self.network, self.candidates = network, candidates
        self.odds_gain = None if threshold is None else _odds(DEFAULT_CONF) / _odds(threshold)
        for layer in list(network.modules()):
            if isinstance(layer, ConvNorm) and isinstance(layer.bn, nn.BatchNorm2d):
                layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, layer.bn), nn.Identity()

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        # The cast comes first: TensorRT cannot transpose uint8.
        planes = [image.float().permute(0, 3, 1, 2) / 255 for image in images]
        rows, *others = self.network.outputs(planes, self.candidates)
        if self.odds_gain is not None:
            scores = rows[:, SCORE : SCORE + 1]
            scores = scores * self.odds_gain / (scores * self.odds_gain + 1 - scores)
            rows = torch.cat([rows[:, :SCORE], scores, rows[:, SCORE + 1 :]], 1)
        return rows, *others


def _odds(chance: float) -> float:
    return chance / (1 - chance)


def export(
    weights: StrPath,
    out: StrPath,
    *,
    size: tuple[int, int] = (640, 640),
    sensor: Sensor | None = None,
    names: Sequence[str] | None = None,
    candidates: int | None = None,
    screen: bool = False,
    half: bool = False,
    pixel_m: tuple[float, float] | None = None,
    max_zoom: float | None = None,
    threshold: float | None = None,
) -> ModelInfo:
    """Write a model of input `size` (height, width). A SAR model takes one channel; `half` stores weights as FP16.

    With `threshold`, scores keep their order but move, so that this one is reported as the default `conf`.
    """
    check_size(size)
    within("threshold", threshold, 0.01, 0.99)
    within("candidates", candidates, 1, MAX_TOP_K)
    trained = load_weights(weights)
    network, count = trained.network, trained.network.design.class_count
    names = tuple(names or trained.names or numbered_names(count))
    if len(names) != count:
        raise InputError(f"{weights}: has {count} classes but {len(names)} names; give them with --names")
    sensor = sensor or trained.sensor or sensor_implied_by(names)
    if sensor == "sar":
        network.make_grey()
    origin = Path(weights).name + (f" ({trained.chosen})" if trained.chosen else "")
    model = _traced(network, size, candidates or network.candidates, threshold)
    inputs = tuple(value.name for value in model.graph.input)  # a RISNet trained without a camera takes only the other
    channels = tuple(network.channels[network.inputs.index(name)] for name in inputs)
    info = ModelInfo(
        network.architecture, names, size, inputs, channels, origin, network.float_layers,
        sensor, screen, MODEL_VERSION, pixel_m or trained.pixel_m, max_zoom or trained.max_zoom,
    )  # fmt: skip
    write_bytes(out, pack_model(model, info, half))
    return info


def _traced(
    network: Network, size: tuple[int, int], candidates: int, threshold: float | None = None
) -> onnx.ModelProto:
    examples = tuple(torch.zeros(1, *size, channels, dtype=torch.uint8) for channels in network.channels)
    written = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about shapes becoming constants, as they should
        torch.onnx.export(
            _Portable(network, candidates, threshold).eval(), examples, written,  # type: ignore[arg-type]
            input_names=network.inputs, output_names=network.output_names, opset_version=OPSET,
            dynamo=False,  # the newer exporter starts at opset 18
        )  # fmt: skip
    model = onnx.load_model_from_string(written.getvalue())
    folded: onnx.ModelProto = onnxscript.optimizer.optimize(model, input_size_limit=1 << 24, output_size_limit=1 << 24)
    folded.ir_version = IR_VERSION
    for node in folded.graph.node:  # tables and settings call a convolution by its layer's name
        if node.op_type == "Conv":
            node.name = node.input[1].removeprefix("network.").removesuffix(".weight")
    for part in (*folded.graph.node, *folded.graph.value_info, *folded.graph.initializer):
        part.ClearField("metadata_props")
    return folded
