"""What a file is: a model, table, engine, bundle, checkpoint, settings or image, checked as it would be on use."""

from __future__ import annotations

import hashlib
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from edgefuse.bundles.archive import Bundle
from edgefuse.bundles.slots import Root
from edgefuse.cli.common import print_facts, print_json
from edgefuse.core.errors import InputError, require
from edgefuse.core.files import read_bytes, read_text, read_yaml, starts_with
from edgefuse.core.schema import field_name, plain
from edgefuse.fusion.settings import FusionSettings
from edgefuse.imaging.folders import IMAGE_SUFFIXES
from edgefuse.imaging.reading import open_raster
from edgefuse.models.engine_file import is_engine, read_engine
from edgefuse.models.reference import built_in_pipelines, reference_models
from edgefuse.models.table import Table
from edgefuse.runtime.opening import is_bundled
from edgefuse.runtime.settings import PipelineSettings, is_built_in, load_build_targets


def show(name: str, as_json: bool) -> None:
    """A built-in pipeline is printed as its file, ready to be saved and edited."""
    if as_json:
        print_json(inspect(name))
    elif is_built_in(name):
        print(read_text(built_in_pipelines()[name]), end="")
    else:
        print_facts(inspect(name))


def inspect(name: str) -> dict[str, Any]:
    if is_built_in(name):
        return dict(read_yaml(built_in_pipelines()[name]))
    path = reference_models()[name][0] if name in reference_models() else Path(name)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{name}: no such file")
    if is_engine(path):
        return {"kind": "engine"} | dict(plain(read_engine(path)[0]))
    if is_bundled(path):
        return {"kind": "bundle root"} | Root(path).status() if path.is_dir() else describe_bundle(Bundle.read(path))
    if suffix in (".pt", ".pth", ".safetensors") or starts_with(path, b"PK"):
        return _weights(path)
    if suffix == ".json":
        table = Table.load(path)
        counts = {"ranges": len(table.ranges), "bias_corrections": len(table.bias_corrections)}
        return {"kind": "calibration table"} | dict(plain(table)) | counts
    if suffix in (".yaml", ".yml"):
        return _settings(name)
    return _image(path) if suffix in IMAGE_SUFFIXES else _model(path)


def describe_bundle(bundle: Bundle) -> dict[str, Any]:
    files = {name: entry.size if entry.carried else "left out" for name, entry in bundle.manifest.files.items()}
    return {
        "kind": "bundle",
        "bundle": bundle.manifest.identity,
        "serial": bundle.manifest.serial,
        "signed": bundle.signed,
        "files": files,
    }


def _settings(name: str) -> dict[str, Any]:
    written = read_yaml(name)
    keys = set(map(field_name, written)) if isinstance(written, dict) else set()
    if keys & (FusionSettings.__dataclass_fields__.keys() - PipelineSettings.__dataclass_fields__.keys()):
        return {"kind": "fusion settings"} | dict(plain(FusionSettings.load(name)))
    return {"kind": "settings"} | dict(plain(load_build_targets(name)))


def _weights(path: Path) -> dict[str, Any]:
    from edgefuse.models.model_file import refuse_other_formats

    refuse_other_formats(read_bytes(path), path)
    trained = require("edgefuse.training.weights", "train").load_weights(path)
    facts = {"architecture": trained.network.architecture, "names": trained.names, "weights": trained.chosen}
    return {"kind": "weights"} | facts | dict(plain(trained.network.design))


def _model(path: Path) -> dict[str, Any]:
    from edgefuse.models.model_file import parse_model

    data = read_bytes(path)
    return {"kind": "model", "sha256": hashlib.sha256(data).hexdigest()} | dict(plain(parse_model(data, path)[1]))


def _image(path: Path) -> dict[str, Any]:
    with closing(open_raster(path)) as raster:
        height, width = raster.shape
        centre = raster.geo and raster.geo.to_lonlat(np.array([[width / 2, height / 2]]))[0].round(6).tolist()
        facts: dict[str, Any] = {"kind": "image", "width": width, "height": height, "type": str(raster.dtype)}
        facts |= {"bands": list(raster.band_names) or raster.band_count, "nodata": str(raster.nodata)}
        facts["centre_lon_lat"] = centre or "not georeferenced"
        if raster.pixel_m:
            facts["pixel_m"] = [round(side, 3) for side in raster.pixel_m]
        if raster.time:
            facts["time"] = raster.time.isoformat()
        if raster.notes:
            facts["notes"] = list(raster.notes)
        return facts
