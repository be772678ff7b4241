"""The graph that a back end compiles. Precision lives in it, so every back end runs the same arithmetic."""

from __future__ import annotations

import logging

import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError

from edgefuse.core.errors import EdgefuseError
from edgefuse.core.files import StrPath, read_bytes
from edgefuse.models.fp16 import to_fp16
from edgefuse.models.int8 import to_int8
from edgefuse.models.lint import float_writers, lint
from edgefuse.models.table import Table

# The first versions of ONNX in which Q/DQ pairs take FP16.
_HALF_PAIRS_OPSET, _HALF_PAIRS_IR = 19, 9

log = logging.getLogger(__name__)


def graph_for(
    model: onnx.ModelProto, precision: str, table: Table | None, *, half: bool = False, for_gpu: bool = True
) -> bytes:
    """`model` in a precision, checked by the lint. INT8 needs `table`, and with `half` its other layers are FP16."""
    half_pairs = precision == "int8" and half
    result = _at_half_pairs_opset(model) if half_pairs else _copy(model)
    if precision == "int8":
        assert table is not None
        to_int8(result, table)
        if for_gpu and (slow := float_writers(result)):
            log.warning(
                "%d convolutions, such as %s, write floats between INT8 layers, which is slower on a GPU: "
                "the table has no range for their results; run 'edgefuse calibrate' again",
                len(slow),
                slow[0],
            )
    if precision == "fp16" or half_pairs:
        to_fp16(result)
    if faults := lint(result):
        raise EdgefuseError(f"the {precision} graph would not run correctly: {faults[0]}")
    return bytes(result.SerializeToString())


def is_written_graph(path: StrPath) -> bool:
    """Whether a file holds one of `graph_for`'s graphs. A model has the same outputs, but metadata too."""
    try:
        model = onnx.load_model_from_string(read_bytes(path))
    except DecodeError:
        return False
    return not model.metadata_props and any(value.name == "detections" for value in model.graph.output)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(model)
    return result


def _at_half_pairs_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if any(not entry.domain and entry.version >= _HALF_PAIRS_OPSET for entry in model.opset_import):
        return _copy(model)
    try:
        result = onnx.version_converter.convert_version(model, _HALF_PAIRS_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise EdgefuseError(f"the graph cannot be written in ONNX opset {_HALF_PAIRS_OPSET}: {error}") from error
    result.ir_version = max(result.ir_version, _HALF_PAIRS_IR)
    return result
