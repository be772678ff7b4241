"""The CPU back end."""

from __future__ import annotations

import functools
import importlib
import platform
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefuse.backends import SLOTS, BuildOptions
from edgefuse.backends.forks import ForkGuard
from edgefuse.core.board import is_jetson
from edgefuse.core.errors import BackendError, InputError
from edgefuse.core.model_info import Precision
from edgefuse.core.progress import Progress

ON_GPU = False

_CONVERTER = "openvino.tools.ovc"
_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",  # else FP32 silently becomes BF16 or FP16 on processors that have them
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_CPU_PINNING": False,  # the cores are the host program's to assign
}
_BOOKKEEPING_LAYERS = ("Const", "Input", "Output", "Reshape")  # they compute nothing
_ATTENTION_LAYERS = ("ReduceMean", "Softmax")
_import_lock = threading.RLock()
_forks = ForkGuard("OpenVINO")


def library() -> Any:
    """OpenVINO without its model converter, whose import sends telemetry and writes an identifier under ~/intel."""
    with _import_lock:
        if "openvino" not in sys.modules:
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]  # OpenVINO carries on past the ImportError
            try:
                module: Any = importlib.import_module("openvino")
            except ImportError as error:
                raise BackendError(f"OpenVINO cannot be imported: {error}") from error
            finally:
                del sys.modules[_CONVERTER]
            module.__getattr__ = _converter_on_request
        return importlib.import_module("openvino")


def _converter_on_request(name: str) -> Any:
    """A host program that itself asks for `openvino.convert_model` still gets it."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute '{name}'")
    return importlib.import_module(_CONVERTER).convert_model


@functools.cache
def _core() -> Any:
    return _forks.watch(library().Core())


@contextmanager
def _failing(doing: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(line for line in str(error).splitlines() if line and not line.startswith("Exception from"))
        raise BackendError(f"OpenVINO failed to {doing}: {cause[:400]}") from error


@functools.cache
def _vector_instructions() -> tuple[str, ...]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    flags = next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])
    return tuple(sorted(flag for flag in flags if flag.startswith(("avx", "amx", "asimd", "sve", "i8mm"))))


def _is_arm() -> bool:
    return platform.machine() in ("aarch64", "arm64")


def _sums_in_16_bits() -> bool:
    """Whether INT8 products are first added in 16 bits, as on x86 without VNNI."""
    return not _is_arm() and not any(flag.endswith("vnni") for flag in _vector_instructions())


@functools.cache
def target() -> dict[str, str]:
    # Virtual machines give many processors one name, and a compiled graph depends on the instructions they have.
    vector = " ".join(_vector_instructions())
    with _failing("start"):
        name = " ".join(_core().get_property("CPU", "FULL_DEVICE_NAME").split()) or platform.machine()
    device = f"{name} ({zlib.crc32(vector.encode()):08x})"
    return {"backend": "openvino", "version": library().__version__.split("-")[0], "device": device}


def is_expected() -> bool:
    return not is_jetson()


def remedy() -> str:
    return "run 'make setup', or pip install openvino"


def default_precision(calibrated: bool, options: BuildOptions) -> Precision:
    # On ARM, many INT8 convolutions have only a slow reference kernel, whereas all FP32 ones have a tuned one.
    return "int8" if calibrated and not _is_arm() else "fp32"


def takes_half_pairs() -> bool:
    return False


def _compile(graph: bytes) -> Any:
    _forks.check()
    with _failing("compile the graph"):
        model = _core().read_model(graph)
        # The pass that fuses element-wise layers crashes, for a single core, on networks with channel attention.
        # It is off however many cores there are now, since an engine is compiled again wherever it is loaded.
        # Other networks keep it: the lean one is a fifth slower without.
        crashes = any(layer.get_type_name() in _ATTENTION_LAYERS for layer in model.get_ops())
        return _core().compile_model(model, "CPU", _SETTINGS | ({"SNIPPETS_MODE": "DISABLE"} if crashes else {}))


def _import(plan: bytes) -> Any:
    _forks.check()
    return _core().import_model(plan, "CPU", _SETTINGS)


def build(graph: bytes, precision: str, options: BuildOptions, progress: Progress | None) -> bytes:
    if options.dla is not None:
        raise InputError("a DLA core needs the TensorRT back end")
    if precision == "int8":
        from edgefuse.backends.openvino_graph import with_fake_quantize  # it imports onnx, which a load does without

        graph = with_fake_quantize(graph, _sums_in_16_bits())
    exported = _compile(graph).export_model()
    return bytes(exported.getvalue())


def load(plan: bytes, inputs: Sequence[str], options: BuildOptions) -> OpenVinoEngine:
    with _failing("load the engine"):
        return _forks.watch(OpenVinoEngine(_import(plan), inputs))


def layers_outside_int8(plan: bytes, options: BuildOptions) -> list[str]:
    with _failing("inspect the engine"):
        layers = _import(plan).get_runtime_model().get_ordered_ops()
    found = []
    for layer in layers:
        kind, precision = (layer.get_rt_info()[key].astype(str) for key in ("layerType", "runtimePrecision"))
        if kind not in _BOOKKEEPING_LAYERS and precision not in ("i8", "u8"):
            found.append(f"{layer.get_friendly_name()} ({kind}, {precision})")
    return found


class OpenVinoEngine:
    def __init__(self, compiled: Any, inputs: Sequence[str]) -> None:
        self._requests = [compiled.create_infer_request() for _ in range(SLOTS)]
        self.inputs = [[request.get_tensor(name).data[0] for name in inputs] for request in self._requests]
        self._outputs = [
            {name: request.get_tensor(port).data for port in compiled.outputs for name in port.names}
            for request in self._requests
        ]

    def start(self, slot: int) -> None:
        with _failing("start on an image"):
            self._requests[slot].start_async()

    def wait(self, slot: int) -> dict[str, NDArray[np.float32]]:
        with _failing("run the network"):
            self._requests[slot].wait()
        return self._outputs[slot]

    def close(self) -> None:
        self._requests, self.inputs, self._outputs = [], [], []
