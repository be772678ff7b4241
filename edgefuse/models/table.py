"""The calibration table: the range of each tensor that INT8 must hold, for one model."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from edgefuse.core.errors import InputError
from edgefuse.core.files import StrPath, read_json, write_json
from edgefuse.core.schema import parse, plain

TABLE_VERSION = 1
# Of INT8's agreement with FP32: below the first, calibration warns, and below the second it refuses.
DRIFT_BELOW = 0.85
COLLAPSE_BELOW = 0.5


def is_table(path: StrPath) -> bool:
    """Whether a file was written as a table, even if it has been damaged since."""
    return _looks_like_a_table(read_json(path))


def _looks_like_a_table(fields: object) -> bool:
    return isinstance(fields, dict) and "ranges" in fields


@dataclass(frozen=True)
class Table:
    version: int
    model_sha256: str
    method: str
    images: int
    images_sha256: str
    ranges: Mapping[str, float]  # the largest magnitude that each tensor keeps
    agreement: float | None = None  # of INT8 with FP32, 0 to 1; None if FP32 found nothing to compare
    float_layers: tuple[str, ...] = ()
    # For each INT8 convolution, by its output, what to add to each filter's bias: see `rounding_bias`.
    bias_corrections: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    def save(self, path: StrPath) -> None:
        write_json(path, plain(self) | {"sha256": self.digest()}, indent=1)

    def digest(self) -> str:
        """A hash of the content, whatever the file's spacing and line ends."""
        return hashlib.sha256(json.dumps(plain(self), sort_keys=True).encode()).hexdigest()

    @staticmethod
    def load(path: StrPath) -> Table:
        fields = read_json(path)
        if not _looks_like_a_table(fields):
            raise InputError(f"{path}: not a calibration table; make one with 'edgefuse calibrate'")
        if fields.get("version") != TABLE_VERSION:
            raise InputError(f"{path}: table format {fields.get('version')!r} is not the {TABLE_VERSION} read here")
        digest = fields.pop("sha256", None)
        table = parse(Table, fields, str(path))
        if table.digest() != digest:
            raise InputError(f"{path}: the table is damaged or was edited (checksum mismatch); calibrate again")
        return table

    def check_model(self, path: StrPath, model_path: StrPath, model_sha256: str) -> None:
        if self.model_sha256 != model_sha256:
            raise InputError(
                f"{path}: made for other weights (model {self.model_sha256[:12]}, but {model_path} is "
                f"{model_sha256[:12]}); run 'edgefuse calibrate' on this model"
            )
