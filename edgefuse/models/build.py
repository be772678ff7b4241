"""From a model to an engine for this machine, built once and cached by content.

Finding an engine that is already built needs only hashes, so onnx is imported just for a build.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from edgefuse.backends import Backend, BackendName, BuildOptions, Engine, choose_backend, cpu_backend
from edgefuse.core.errors import EdgefuseError, InputError, suggest
from edgefuse.core.files import StrPath, cache_folder, locked, read_bytes
from edgefuse.core.model_info import Precision
from edgefuse.core.progress import Progress
from edgefuse.core.schema import within
from edgefuse.models.engine_file import EngineHeader, check_target, is_engine, read_engine, write_engine
from edgefuse.models.reference import reference_models
from edgefuse.models.table import Table

GRAPH_REVISION = 3  # raise it whenever the same model and table would give another graph
_Settings = TypeVar("_Settings", bound="EngineSettings")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineSettings:
    """What to build: the keys of a build recipe, and some of a source's."""

    model: str = ""  # a reference model's name, or the path of an ONNX model or an engine
    calib: Path | None = None
    precision: Precision | None = None  # None: the back end's choice, which is mostly INT8 where there is a table
    backend: BackendName = "auto"
    engine: Path | None = None  # where the built engine is kept; None: in the cache
    workspace_mb: int | None = None
    dla: int | None = None

    def __post_init__(self) -> None:
        if not self.model:
            raise InputError("'model' is missing")
        within("workspace_mb", self.workspace_mb, 16)
        within("dla", self.dla, 0)

    def under(self: _Settings, folder: Path) -> _Settings:
        """These settings with the model's path taken from `folder`."""
        if self.model in reference_models():
            return self
        return dataclasses.replace(self, model=str(folder / os.path.expanduser(self.model.replace("\\", "/"))))

    def on_cpu(self: _Settings) -> _Settings:
        """These settings for the CPU: in its best precision unless they ask for floats, and not in the GPU's file."""
        precision: Precision | None = "fp32" if self.precision in ("fp16", "fp32") else None
        return dataclasses.replace(
            self, backend=cpu_backend(), precision=precision, engine=None, workspace_mb=None, dla=None
        )

    def files(self) -> tuple[Path, Path | None]:
        """The model and, if it has one, its table."""
        known = reference_models()
        if self.model in known:
            return known[self.model][0], self.calib or known[self.model][1]
        path = Path(self.model)
        if not path.is_file():
            hint = f" or reference model; {suggest(path.name, known)}" if known and not path.suffix else ""
            raise InputError(f"{self.model}: no such file{hint}")
        return path, self.calib


class Built(NamedTuple):
    header: EngineHeader
    plan: bytes
    backend: Backend
    path: Path | None  # None if it could not be kept
    fresh: bool  # whether this call built it

    def load(self) -> Engine:
        return self.backend.load(self.plan, self.header.model.inputs, BuildOptions(dla=self.header.dla))


def model_and_table(settings: EngineSettings, precision: str) -> tuple[bytes, str, Table | None]:
    """The model's bytes and their hash and, for INT8, its table, checked against them."""
    model_path, table_path = settings.files()
    model = read_bytes(model_path)
    digest = hashlib.sha256(model).hexdigest()
    if precision != "int8":
        return model, digest, None
    if table_path is None:
        raise InputError(f"{model_path}: INT8 needs a table; make one with 'edgefuse calibrate' and give it as calib")
    table = Table.load(table_path)
    if table.model_sha256 != digest:
        from edgefuse.models.model_file import parse_model

        parse_model(model, model_path)  # a damaged model should be called that, and not the table blamed
    table.check_model(table_path, model_path, digest)
    return model, digest, table


def obtain_engine(
    settings: EngineSettings,
    folder: StrPath | None = None,
    *,
    build: bool = True,
    progress: Progress | None = None,
    approve: Callable[[Built], None] | None = None,
) -> Built:
    """The engine that `settings` describe. It is built only if it is missing, damaged or stale.

    `approve` sees a new engine before it is written, and raises to leave the old one in place.
    """
    model_path, table_path = settings.files()
    if is_engine(model_path):
        return _given_engine(model_path, settings)
    backend, store = choose_backend(settings.backend), Path(folder or cache_folder())
    options = BuildOptions(settings.workspace_mb, settings.dla, store)
    precision = settings.precision or backend.default_precision(table_path is not None, options)
    model, model_sha256, table = model_and_table(settings, precision)
    order = _Order(settings, store, model_sha256, table.digest() if table else None, precision, backend.target())
    if kept := order.kept(backend):
        return kept
    if not build:
        return _earlier_engine(order, backend)
    with locked(order.path.parent):  # one build at a time: two could exhaust a board's memory
        if kept := order.kept(backend):  # another process built it while we waited
            return kept
        built = _compile(order, model, table, backend, options, progress)
        if approve:
            approve(built)
        try:
            write_engine(order.path, built.header, built.plan)
        except EdgefuseError as error:
            log.warning("%s; the engine runs from memory, and will be built again at the next start", error)
            return built
    return built._replace(path=order.path)


@dataclass(frozen=True)
class _Order:
    """Everything that decides an engine's plan, and where the engine is kept."""

    settings: EngineSettings
    store: Path
    model_sha256: str
    table_sha256: str | None
    precision: Precision
    target: Mapping[str, str]
    revision: int = GRAPH_REVISION

    @property
    def key(self) -> str:
        facts = [self.revision, self.model_sha256, self.table_sha256, self.precision, self.target]
        # The builder's workspace changes no answer, so a load need not name it. Revision 1 did count it.
        facts += [self.settings.workspace_mb if self.revision == 1 else None, self.settings.dla]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    @property
    def path(self) -> Path:
        return self.settings.engine or self.store / f"{self.precision}-{self.key[:24]}.engine"

    def kept(self, backend: Backend) -> Built | None:
        """The engine, if it is there, whole and not stale."""
        if not os.path.exists(self.path):
            return None
        try:
            header, plan = read_engine(self.path)
        except InputError as error:
            log.warning("%s", error)
            return None
        other_workspace = self.revision > 1 and self.settings.workspace_mb not in (None, header.workspace_mb)
        if header.key != self.key or other_workspace:
            return None
        return Built(header, plan, backend, self.path, False)


def _compile(
    order: _Order, model: bytes, table: Table | None, backend: Backend, options: BuildOptions, progress: Progress | None
) -> Built:
    from edgefuse.models.graphs import graph_for
    from edgefuse.models.model_file import parse_model

    model_path, table_path = order.settings.files()
    log.info("building the %s engine of %s for %s", order.precision, model_path, order.target["device"])
    if progress:
        progress("building", 0, 1)
    parsed, info = parse_model(model, model_path)
    graph = graph_for(parsed, order.precision, table, half=backend.takes_half_pairs(), for_gpu=backend.ON_GPU)
    plan = backend.build(graph, order.precision, options, progress)
    if progress:
        progress("building", 1, 1)
    header = EngineHeader(
        model=info,
        model_file=order.settings.model,
        model_sha256=order.model_sha256,
        precision=order.precision,
        target=order.target,
        key=order.key,
        table_file=str(table_path) if table else None,
        table_sha256=order.table_sha256,
        dla=order.settings.dla,
        workspace_mb=order.settings.workspace_mb,
    )
    return Built(header, plan, backend, None, True)


def _earlier_engine(order: _Order, backend: Backend) -> Built:
    """Where building is forbidden, an update must not ground a board: the engine that it had still serves."""
    model_path = order.settings.files()[0]
    target = {fact: order.target[fact] for fact in ("backend", "version", "device")}  # all that revision 1 recorded
    kept = dataclasses.replace(order, revision=1, target=target).kept(backend)
    if kept is None:
        raise InputError(
            f"{model_path}: its {order.precision} engine {order.path} is missing, stale or damaged: 'edgefuse build'"
        )
    log.warning("%s: an earlier release built its engine; 'edgefuse build' makes a better one", model_path)
    return kept


def _given_engine(path: Path, settings: EngineSettings) -> Built:
    header, plan = read_engine(path)
    if settings.precision not in (None, header.precision):
        raise InputError(f"{path}: this engine is {header.precision}, not {settings.precision}")
    if settings.calib is not None and Table.load(settings.calib).digest() != header.table_sha256:
        raise InputError(f"{path}: this engine was not built with {settings.calib}")
    backend = choose_backend(header.target["backend"] if settings.backend == "auto" else settings.backend)
    check_target(path, header, backend.target())
    return Built(header, plan, backend, path, False)
