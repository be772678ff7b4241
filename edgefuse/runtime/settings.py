"""The pipeline file: its sources, and how they are fused."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgefuse.bundles.slots import Root
from edgefuse.core.errors import InputError, suggest
from edgefuse.core.files import StrPath, read_yaml
from edgefuse.core.model_info import DEFAULT_CONF
from edgefuse.core.schema import field_name, parse, within
from edgefuse.fusion.settings import FusionSettings
from edgefuse.models.build import EngineSettings
from edgefuse.models.reference import BUILT_IN_PIPELINE, built_in_pipelines, reference_models
from edgefuse.runtime.calls import KEYWORDS
from edgefuse.tiling.views import ViewSettings

SETTINGS_VERSION = 1
MAX_SOURCES = 16
UNFITTED = "unfitted"  # as `fusion`, it asks for the plain rule where a fitted one would be taken
_RESERVED = (*KEYWORDS, "first_line")  # of a call, and of a strip's block


@dataclass(frozen=True)
class SourceSettings(EngineSettings, ViewSettings):
    """A detector: its engine, how its images are read, and how its boxes are chosen."""

    inputs: tuple[str, ...] | None = None  # None: the input of the source's own name
    conf: float | None = None  # None: 0.25 for a detector alone; in a pipeline, low enough for fusion to judge
    iou: float | None = None  # None: the model's own, or 0.45
    max_detections: int = 100_000
    screen: bool | None = None  # None: the model's own

    def __post_init__(self) -> None:
        EngineSettings.__post_init__(self)
        ViewSettings.__post_init__(self)
        within("conf", self.conf, 0, 1)
        within("iou", self.iou, 0, 1)
        within("max_detections", self.max_detections, 1)


def _is_name(text: str) -> bool:
    """Names become keywords of a call, and parts of file names."""
    return bool(re.fullmatch(r"[\w-]{1,64}", text)) and text not in _RESERVED


@dataclass(frozen=True)
class PipelineSettings:
    sources: Mapping[str, SourceSettings]
    fusion: FusionSettings = field(default_factory=FusionSettings)
    conf: float = DEFAULT_CONF  # on fused scores
    chips: bool = False  # whether results keep a small picture of each ship
    land_mask: Path | None = None
    area_of_interest: Path | None = None
    engines: Path | None = None  # the folder for built engines; None: the user's cache
    version: int = SETTINGS_VERSION

    def __post_init__(self) -> None:
        if self.version != SETTINGS_VERSION:
            raise InputError(f"version {self.version} is not the {SETTINGS_VERSION} that this release reads")
        within("the number of sources", len(self.sources), 1, MAX_SOURCES)
        within("conf", self.conf, 0, 1)
        for name in (*self.sources, *self.inputs):
            if not _is_name(name):
                raise InputError(
                    f"'{name}' cannot name a source or input: use letters, digits, - and _, "
                    f"and none of {', '.join(_RESERVED)}"
                )
        for name in self.fusion.sources:
            if name not in self.sources:
                raise InputError(f"fusion: sources: unknown source '{name}'; {suggest(name, self.sources)}")
        if self.fusion.fitted and (unfitted := [name for name in self.sources if name not in self.fusion.sources]):
            raise InputError(f"fusion: was not fitted for the source '{unfitted[0]}'")

    def inputs_of(self, source: str) -> tuple[str, ...]:
        return self.sources[source].inputs or (source,)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for source in self.sources for name in self.inputs_of(source)))

    @staticmethod
    def of_model(source: SourceSettings) -> PipelineSettings:
        """One source, named after its model."""
        name = re.sub(r"[^\w-]", "_", Path(source.model).stem)
        return PipelineSettings({name if _is_name(name) else "model": source})

    def overridden(self, **changes: Any) -> PipelineSettings:
        """These settings with the given keys, other than None, set for the pipeline (`conf`, ...) or every source.

        `sources` holds keys for single sources, as in `sources={"sar": {"pixel_m": 10}}`, and has the last word.
        """
        given = _given(changes)
        by_source = given.pop("sources", {})
        if not isinstance(by_source, Mapping) or not all(isinstance(keys, Mapping) for keys in by_source.values()):
            raise InputError("sources must map a source's name to its keys, as in {'sar': {'pixel_m': 10}}")
        for name in by_source:
            if name not in self.sources:
                raise InputError(f"unknown source '{name}'; {suggest(name, self.sources)}")
        if "fusion" in given:
            given["fusion"] = _adjusted(self.fusion, _fusion(given["fusion"], _working_folder()))
        if "simultaneous" in given:
            fusion = parse(FusionSettings, given.get("fusion", self.fusion), "settings: fusion")
            given["fusion"] = vars(fusion) | {"simultaneous": given.pop("simultaneous")}
        own = {key: given.pop(key) for key in list(given) if key in self.__dataclass_fields__}
        sources = {
            name: vars(source) | given | _given(by_source.get(name, {})) for name, source in self.sources.items()
        }
        return parse(PipelineSettings, vars(self) | own | {"sources": sources}, "settings", _working_folder())


def _adjusted(fusion: FusionSettings, written: Any) -> FusionSettings:
    """A pipeline's fusion under an override. Single keys adjust it, as in a file, and so keep its fit."""
    parsed = parse(FusionSettings, written, "settings: fusion")
    keys = _adjusting_keys(written, parsed)
    return parsed if keys is None else dataclasses.replace(fusion, **{key: getattr(parsed, key) for key in keys})


def _adjusting_keys(written: Any, parsed: FusionSettings) -> list[str] | None:
    """The fusion keys that were written, if these only adjust a fit; None if they are complete in themselves."""
    if isinstance(written, FusionSettings) or parsed.sources or parsed.method == "paper":
        return None
    return [field_name(key) for key in written or () if field_name(key) != "sources"]


def _working_folder() -> Path:
    """What the caller's relative paths start from now, whatever folder the process is in when they are opened."""
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted, which matters only to those paths
        return Path()


def _given(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def is_built_in(path: StrPath) -> bool:
    """Whether this names a built-in pipeline. A file or a root of bundles of that name comes first."""
    if not isinstance(path, str) or path not in built_in_pipelines():
        return False
    return not Path(path).is_file() and not Root(Path(path)).slots()


def _pipeline_file(path: StrPath | None) -> Path:
    if path is None:
        return BUILT_IN_PIPELINE
    if is_built_in(path):
        return built_in_pipelines()[str(path)]
    if str(path) in reference_models() and not Path(path).exists():
        raise InputError(f"{path}: is a model, not a pipeline; use 'edgefuse detect', or Pipeline.of_model")
    if _is_name(str(path)) and not Path(path).exists():
        raise InputError(f"{path}: no such file or built-in pipeline; {suggest(path, built_in_pipelines())}")
    return Path(path)


def load_settings(path: StrPath | None = None) -> PipelineSettings:
    """A pipeline file, or a built-in one by name, with its paths resolved."""
    file = _pipeline_file(path)
    settings, fusion_keys = _read(file)
    fitted = None if fusion_keys is None else _fitted_for(settings.sources)
    if fitted is None:
        return settings
    own = {key: getattr(settings.fusion, key) for key in fusion_keys or ()}
    return dataclasses.replace(settings, fusion=dataclasses.replace(fitted, **own))


def _read(file: Path) -> tuple[PipelineSettings, list[str] | None]:
    """A file's settings, and the `_adjusting_keys` of its fusion."""
    folder, data = file.absolute().parent, read_yaml(file)
    if isinstance(data, dict):
        data = {key: _fusion(value, folder) if field_name(key) == "fusion" else value for key, value in data.items()}
    settings = parse(PipelineSettings, data, str(file), folder)
    sources = {name: source.under(folder) for name, source in settings.sources.items()}
    written = next((value for key, value in data.items() if field_name(key) == "fusion"), None)
    return dataclasses.replace(settings, sources=sources), _adjusting_keys(written, settings.fusion)


def _fusion(written: Any, folder: Path) -> Any:
    """Text stands for a file that `edgefuse fit` wrote. A copy of a built-in pipeline still finds the built-in one."""
    if isinstance(written, Path):
        return FusionSettings.load(folder / written)
    if not isinstance(written, str):
        return written
    file, built_in = folder / written.replace("\\", "/"), BUILT_IN_PIPELINE.parent / Path(written).name
    if not file.exists() and written == UNFITTED:
        return FusionSettings()
    if not file.exists() and written == built_in.name and written.endswith(".fusion.yaml") and built_in.is_file():
        return FusionSettings.load(built_in)
    return FusionSettings.load(file)


def _fitted_for(sources: Mapping[str, SourceSettings]) -> FusionSettings | None:
    """The fusion of the built-in pipeline that has just these models, under these sources' names."""
    name_of = {source.model: name for name, source in sources.items()}
    if len(sources) < 2 or len(name_of) < len(sources) or not name_of.keys() <= reference_models().keys():
        return None
    for file in built_in_pipelines().values():
        built_in, _ = _read(file)
        if {source.model for source in built_in.sources.values()} == name_of.keys():
            return built_in.fusion.renamed({name: name_of[source.model] for name, source in built_in.sources.items()})
    return None


def load_build_targets(name: str) -> PipelineSettings:
    """What `build` is asked for: a pipeline file, a recipe (the keys of one source), or a model."""
    if is_built_in(name):
        return load_settings(name)
    if not name.lower().endswith((".yaml", ".yml")):
        return PipelineSettings.of_model(SourceSettings(model=name))
    data, folder = read_yaml(name), Path(name).absolute().parent
    if isinstance(data, dict) and "model" in map(str.lower, map(str, data)):
        return PipelineSettings.of_model(parse(SourceSettings, data, name, folder).under(folder))
    return load_settings(name)
