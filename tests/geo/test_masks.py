import json

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefuse import InputError, Raster
from edgefuse.geo.masks import files_of, load_region
from edgefuse.imaging.georeference import Projection
from edgefuse.imaging.rasters import Window

rasterio = pytest.importorskip("rasterio")
shapely = pytest.importorskip("shapely")
pyogrio = pytest.importorskip("pyogrio")

WEST_AND_EAST = np.array([[100.0, 320], [540, 320]])
WEST_TILE, EAST_TILE = Window(0, 0, 200, 640), Window(440, 0, 200, 640)


def scene_at(longitude, latitude):
    """6.4 km square, north up."""
    crs = f"+proj=tmerc +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
    return Raster(np.zeros((640, 640), np.uint8), transform=(10, 0, -3200, 0, -10, 3200), crs=crs, name="scene")


def polygons(path, shapes, crs="EPSG:4326", **options):
    geometries = shapely.to_wkb(np.array(shapes, object))
    pyogrio.raw.write(str(path), geometries, [], [], geometry_type=shapes[0].geom_type, crs=crs, **options)
    return path


def assert_land_is_the_west_half(path, scene):
    land = load_region(path, wanted=False)
    land.check(scene)
    assert land.keeps(scene, WEST_AND_EAST).tolist() == [False, True]
    assert land.rules_out(scene, WEST_TILE) and not land.rules_out(scene, EAST_TILE)
    assert not land.rules_out(scene, Window(200, 0, 240, 640))


@pytest.mark.parametrize("west_edge", [-180, 0])
@pytest.mark.parametrize("longitude", [-120, -10, 0, 100, 180])
def test_a_world_raster_works_in_both_hemispheres_and_at_its_seam(geotiff, west_edge, longitude):
    world = np.zeros((180, 360), np.uint8)
    world[:, (longitude - 1 - west_edge) % 360] = 1
    assert_land_is_the_west_half(geotiff("world.tif", world, (west_edge, 90), 1, "EPSG:4326"), scene_at(longitude, -30))


@pytest.mark.parametrize("suffix", [".geojson", ".shp", ".gpkg"])
@pytest.mark.parametrize(
    ("crs", "longitude", "latitude"),
    [
        ("EPSG:4326", -70, -40),
        ("EPSG:4326", 180, 10),
        ("EPSG:3857", 180, 10),
        ("EPSG:32633", 15, 60),
        ("EPSG:3031", 40, -70),
    ],
)
def test_polygons_work_in_any_format_and_crs(tmp_path, suffix, crs, longitude, latitude):
    halves = [shapely.box(longitude - 1, south, longitude, south + 1) for south in (latitude - 1, latitude)]
    shapes = shapely.transform(shapely.segmentize(halves, 0.05), Projection(crs, "test").from_lonlat)
    assert_land_is_the_west_half(polygons(tmp_path / f"land{suffix}", shapes, crs), scene_at(longitude, latitude))


@settings(max_examples=25)
@given(st.floats(-180, 180), st.floats(-89.999, 89.999), st.sampled_from([-180, 0]))
def test_a_tile_is_ruled_out_only_if_none_of_its_ships_would_be_kept(tmp_path_factory, longitude, latitude, west_edge):
    middle = (longitude - west_edge) % 360 + west_edge
    land = shapely.box(max(middle - 30, west_edge), -90, middle + 1e-9, min(90, latitude + 0.01))
    path = tmp_path_factory.mktemp("masks") / "land.geojson"
    path.write_text(shapely.to_geojson(land))
    scene, rng = scene_at(longitude, latitude), np.random.default_rng(0)
    for wanted in (True, False):
        region = load_region(path, wanted)
        for left, top in rng.integers(0, 440, (6, 2)).tolist():
            points = rng.uniform(0, 200, (30, 2)) + np.array([left, top])
            lonlat = scene.geo.to_lonlat(points)
            inside = shapely.intersects_xy(land, (lonlat[:, 0] - west_edge) % 360 + west_edge, lonlat[:, 1])
            kept = region.keeps(scene, points)
            assert (kept == (inside == wanted)).all()
            assert not (region.rules_out(scene, Window(left, top, 200, 200)) and kept.any())


def test_a_world_coastline_is_read_only_where_the_scene_is(tmp_path, monkeypatch):
    islands = [shapely.box(x - 1, y - 1, x, y + 1) for x in range(-170, 180, 10) for y in range(-70, 80, 10)]
    path, read, counts = polygons(tmp_path / "world.shp", islands), pyogrio.raw.read, []

    def counting(*arguments, **keys):
        answer = read(*arguments, **keys)
        counts.append(len(answer[2]))
        return answer

    monkeypatch.setattr(pyogrio.raw, "read", counting)
    assert_land_is_the_west_half(path, scene_at(20, 40))
    ocean = scene_at(25, 45)
    land = load_region(path, wanted=False)
    land.check(ocean)
    assert land.keeps(ocean, WEST_AND_EAST).all() and counts == [1, 0]
    assert {file.suffix for file in files_of(path)} >= {".shp", ".shx", ".dbf", ".prj"}


@pytest.mark.parametrize("form", ["tif", "png", "painted"])
def test_a_masks_colours_do_not_matter(geotiff, tmp_path, form):
    land = np.repeat([[1] * 32 + [0] * 32], 64, axis=0).astype(np.uint8)
    if form == "tif":
        with rasterio.open(path := geotiff("land.tif", land), "r+") as file:
            file.write_colormap(1, {0: (166, 206, 227), 1: (0, 128, 0)})
    else:
        picture = PIL.Image.fromarray(land if form == "png" else land[..., None] * np.uint8([0, 128, 0]))
        if form == "png":
            picture.putpalette([166, 206, 227, 0, 128, 0])
        picture.save(path := tmp_path / "land.png")
    grid = {"transform": (1, 0, 500_000, 0, -1, 4_000_000), "crs": "EPSG:32633"}
    assert_land_is_the_west_half(path, Raster(np.zeros((640, 640), np.uint8), **grid))


def test_a_mask_that_cannot_be_meant_for_the_scene_is_an_error(geotiff, save, tmp_path):
    scene, ones = scene_at(15, 36), np.ones((64, 64), np.uint8)
    swapped = polygons(tmp_path / "swapped.geojson", [shapely.box(35, 14, 37, 16)])
    cases = [
        (swapped, True, "swapped"),
        (swapped, False, "swapped"),
        (
            polygons(tmp_path / "far.gpkg", [shapely.box(50, 50, 51, 51)]),
            True,
            "misses scene, which lies at longitude 15",
        ),
        (geotiff("far.tif", ones, (-165, 37), 0.1, "EPSG:4326"), False, "does not reach scene"),
        (geotiff("blank.tif", 0 * ones, (14, 37), 0.1, "EPSG:4326"), True, "misses scene"),
        (geotiff("local.tif", ones, crs='LOCAL_CS["quay",UNIT["metre",1]]'), False, "coordinates cannot be used"),
        (save("strip.png", ones[:20]), False, "differ in shape"),
    ]
    for path, wanted, message in cases:
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            load_region(path, wanted).check(scene)
    load_region(geotiff("islet.tif", ones, (15.001, 36.001), 1e-6, "EPSG:4326"), wanted=False).check(scene)


def test_vector_files_that_cannot_be_used_say_why(tmp_path):
    square = [shapely.box(0, 0, 1, 1)]
    polygons(tmp_path / "lines.shp", [square[0].boundary])
    polygons(tmp_path / "no_crs.shp", square).with_suffix(".prj").unlink()
    polygons(tmp_path / "no_index.shp", square).with_suffix(".shx").unlink()
    latin = polygons(tmp_path / "latin.shp", square).with_suffix(".prj")
    latin.write_bytes(latin.read_bytes().replace(b"GCS_WGS_1984", "Réseau".encode("latin-1")))
    for layer in ("land", "sea"):
        polygons(tmp_path / "two.gpkg", square, layer=layer)
    (tmp_path / "metres.geojson").write_text(json.dumps(shapely.box(5e5, 4e6, 6e5, 5e6).__geo_interface__))
    (tmp_path / "deep.geojson").write_text('{"type": "Polygon", "coordinates": ' + "[" * 3000 + "]" * 3000 + "}")
    messages = {
        "lines.shp": "not as lines", "no_crs.shp": r"\.prj", "no_index.shp": "shx", "two.gpkg": "land, sea",
        "metres.geojson": "degrees", "absent.shp": "no such file", "coast.zip": "unpack", "latin.shp": "UTF-8",
        "deep.geojson": "recursion",
    }  # fmt: skip
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            load_region(tmp_path / name, wanted=False)
