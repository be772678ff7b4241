"""A region given as polygons: GeoJSON, a Shapefile or a GeoPackage, in any coordinate reference system."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from edgefuse.core.errors import InputError, require
from edgefuse.core.files import read_json
from edgefuse.geo.regions import UNSURE, Overlap, Region, described
from edgefuse.geo.registration import is_torn, lattice
from edgefuse.imaging.georeference import Points, Projection
from edgefuse.imaging.rasters import Raster

Shapes = NDArray[np.object_]  # of Shapely's geometries

SHAPEFILE_START, SQLITE_START = b"\x00\x00\x27\x0a", b"SQLite format 3\x00"
_GEOPACKAGE_MARK_AT = 68  # SQLite's "application id"
_MARGIN = 0.1  # of a scene's size is read around it, for what bulges between the points of its lattice
_QUICK_TO_MEND = 100_000  # vertices; a continent is cut down to the scene before it is checked
_REMEMBERED_SCENES = 4


class Box(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    def moved_east(self, by: float) -> Box:
        return Box(self.west + by, self.south, self.east + by, self.north)

    def meets(self, other: Box) -> bool:
        across = self.west <= other.east and other.west <= self.east
        return across and self.south <= other.north and other.south <= self.north


class _Nearby(NamedTuple):
    """The polygons around one scene, as one shape, on the turn of the map on which the scene's `middle_x` lies."""

    area: Any
    middle_x: float


class Polygons(Region):
    """The polygons stay in their own coordinates, and each scene's points are carried to them."""

    _projection: Projection
    _bounds: Box

    def __init__(self, path: Path, wanted: bool) -> None:
        super().__init__(path, wanted)
        self._shapely = require("shapely", "geo")
        self._by_scene: WeakKeyDictionary[Raster, _Nearby] = WeakKeyDictionary()
        self._area_in = lru_cache(_REMEMBERED_SCENES)(self._cut_out)  # frames of one place share their polygons

    @abstractmethod
    def _shapes_in(self, box: Box) -> Shapes:
        """At least the polygons that meet a box."""

    def _check_bounds(self) -> None:
        west, south, east, north = self._bounds
        if not np.isfinite(self._bounds).all():
            raise InputError(f"{self.path}: holds no polygons")
        turn = self._projection.turn if self._projection.crs.is_geographic else None
        if turn and (max(-west, east) > 1.01 * turn or max(-south, north) > 1.01 * turn / 4):  # with room for rounding
            raise InputError(
                f"{self.path}: coordinates must be longitude, latitude in degrees, in that order, unless the file "
                "names another crs"
            )

    def check(self, image: Raster) -> None:
        box = self._box_around(image)
        if self._projection.crs.is_geographic and not any(map(self._bounds.meets, self._turns_of(box).values())):
            west, south, east, north = self._bounds
            if box.meets(Box(south, west, north, east)):
                raise InputError(
                    f"{self.path}: misses {described(image)}, but would meet it with its coordinates swapped; "
                    "longitude comes first"
                )
        super().check(image)

    def _contains(self, image: Raster, points: Points) -> NDArray[np.bool_]:
        area, on_map = self._laid_on_map(image, points)
        return np.asarray(self._shapely.intersects_xy(area, *on_map.T))

    def _overlap(self, image: Raster, ring: Points) -> Overlap:
        if self._nearby(image).area.is_empty:
            return Overlap(some=False, all=False)
        area, on_map = self._laid_on_map(image, ring)
        if is_torn(on_map):
            return UNSURE
        window = self._shapely.Polygon(on_map)
        return Overlap(area.intersects(window), area.covers(window))

    def _laid_on_map(self, image: Raster, points: Points) -> tuple[Any, Points]:
        area, middle_x = self._nearby(image)
        return area, self._projection.from_lonlat(self._geo_of(image).to_lonlat(points), middle_x)

    def _nearby(self, image: Raster) -> _Nearby:
        if image not in self._by_scene:
            box = self._box_around(image)
            self._by_scene[image] = _Nearby(self._area_in(box), (box.west + box.east) / 2)
        return self._by_scene[image]

    def _box_around(self, image: Raster) -> Box:
        lonlat = self._geo_of(image).to_lonlat(lattice(image))
        middle_x = self._projection.from_lonlat(lonlat[[len(lonlat) // 2]])[0, 0]
        points = self._projection.from_lonlat(lonlat, middle_x)
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            raise InputError(f"{self.path}: its crs {self._projection.name} does not reach {described(image)}")
        margin = _MARGIN * np.ptp(points, axis=0)
        return Box(*(points.min(axis=0) - margin).tolist(), *(points.max(axis=0) + margin).tolist())

    def _turns_of(self, box: Box) -> dict[float, Box]:
        """A box on each turn of the map on which the file may draw it, by how far east it was moved."""
        turn = self._projection.turn
        return {shift: box.moved_east(shift) for shift in ((0.0,) if turn is None else (-turn, 0.0, turn))}

    def _cut_out(self, box: Box) -> Any:
        shapely, parts = self._shapely, []
        try:
            for shift, moved in self._turns_of(box).items():
                if moved.meets(self._bounds):
                    shapes = self._shapes_in(moved)
                    is_quick = shapely.get_num_coordinates(shapes) < _QUICK_TO_MEND
                    shapes[is_quick] = shapely.make_valid(shapes[is_quick])
                    cut = shapely.make_valid(shapely.clip_by_rect(shapes, *moved))
                    parts += list(shapely.transform(cut, lambda points, east=shift: points - (east, 0)))
            pieces = shapely.get_parts(
                shapely.get_parts(np.array(parts, object))
            )  # a collection may hold multipolygons
            area = shapely.union_all(pieces[shapely.area(pieces) > 0])  # joins a coast that was split into squares
        except shapely.errors.ShapelyError as error:
            raise InputError(f"{self.path}: its polygons cannot be used: {error}") from error
        shapely.prepare(area)
        return area


class GeoJson(Polygons):
    """Read whole. It is in longitude and latitude unless it names a `crs`, as GIS programs do for any other."""

    def __init__(self, path: Path, wanted: bool) -> None:
        super().__init__(path, wanted)
        shapely, document = self._shapely, read_json(path)
        try:
            crs = document.get("crs") or "EPSG:4326"
            crs_name = crs if isinstance(crs, str) else crs["properties"]["name"]
            parts = [feature.get("geometry", feature) for feature in document.get("features", [document])]
            shapes = shapely.make_valid(np.array([shapely.geometry.shape(part) for part in parts if part], object))
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            RecursionError,
            shapely.errors.ShapelyError,
        ) as error:
            raise InputError(f"{path}: not GeoJSON: {error}") from error
        self._shapes = shapes[shapely.area(shapes) > 0]
        if not len(self._shapes):
            raise InputError(f"{path}: holds no polygons")
        self._index = shapely.STRtree(self._shapes)
        self._projection = Projection.named("EPSG:4326" if "CRS84" in str(crs_name) else crs_name, str(path))
        self._bounds = Box(*shapely.total_bounds(self._shapes).tolist())
        self._check_bounds()

    def _shapes_in(self, box: Box) -> Shapes:
        return self._shapes[self._index.query(self._shapely.box(*box))]


class VectorFile(Polygons):
    """A Shapefile or a GeoPackage, of which only the polygons around each scene are read."""

    def __init__(self, path: Path, wanted: bool, start: bytes) -> None:
        """`start` is the file's first bytes. GDAL picks its reader by them, and some of its readers follow links."""
        super().__init__(path, wanted)
        is_geopackage = start.startswith(SQLITE_START) and start.startswith(b"GP", _GEOPACKAGE_MARK_AT)
        if not (is_geopackage or start.startswith(SHAPEFILE_START)):
            raise InputError(f"{path}: not a Shapefile or a GeoPackage")
        self._pyogrio, self._place = require("pyogrio", "geo"), os.path.abspath(path)
        with self._reading():
            self._layer = self._polygon_layer()
            layer = self._pyogrio.read_info(self._place, layer=self._layer, force_total_bounds=True)
        if not layer["features"] or layer["total_bounds"] is None:
            raise InputError(f"{path}: holds no polygons")
        if layer["crs"] is None:
            raise InputError(f"{path}: names no coordinate reference system; a Shapefile needs its .prj file beside it")
        self._projection, self._bounds = Projection(layer["crs"], str(path)), Box(*layer["total_bounds"])
        self._check_bounds()

    def _polygon_layer(self) -> str:
        layers = self._pyogrio.list_layers(self._place).tolist()
        names = [name for name, kind in layers if kind and ("Polygon" in kind or kind == "Unknown")]
        if not names:
            raise InputError(
                f"{self.path}: holds no polygons; a coastline must be given as areas of land, not as lines"
            )
        if len(names) > 1:
            raise InputError(f"{self.path}: has several layers of polygons ({', '.join(names)}); save the mask alone")
        return str(names[0])

    def _shapes_in(self, box: Box) -> Shapes:
        with self._reading():
            _, _, geometries, _ = self._pyogrio.raw.read(
                self._place, layer=self._layer, columns=[], bbox=tuple(box), force_2d=True
            )
        return np.asarray(self._shapely.from_wkb(geometries))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, UnboundLocalError) as error:  # the second is pyogrio's slip in handling the first
            raise InputError(f"{self.path}: the text of its layer or crs (.prj) is not UTF-8; save it so") from error
        except RuntimeError as error:  # the base of pyogrio's errors
            raise InputError(f"{self.path}: damaged, or a file that belongs beside it is missing: {error}") from error
