"""From a file's tags to places on the sea."""

import pickle

import numpy as np
import pytest

from edgefuse import InputError, Raster
from edgefuse.geo import registration
from edgefuse.imaging.georeference import Georeference, distance_m, offset_m
from edgefuse.imaging.reading import open_raster
from tests.doubles.models import sea

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SHIP = (300, 200, 330, 210)
IMAGE = sea((640, 640), [SHIP])
Point = rasterio.control.GroundControlPoint


def write(path, tags=None, **keys):
    with rasterio.open(path, "w", "GTiff", 640, 640, 1, dtype="uint8", **keys) as file:
        file.write(IMAGE, 1)
        file.update_tags(**tags or {})
    return path


@pytest.mark.parametrize(
    "keys",
    [
        {"crs": 'LOCAL_CS["quay",UNIT["metre",1]]', "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)},
        {"crs": "EPSG:4326", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)},
        {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e12, 0, -10, 0)},
        {"transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)},
        {"crs": "EPSG:4326", "gcps": [Point(n, n, 15 + n / 1e4, 36) for n in (0, 300, 600)]},
        {
            "crs": "EPSG:4326",
            "gcps": [Point(0, 0, 15, 36), Point(0, 0, 16, 36), Point(9, 0, 15, 37), Point(0, 9, 17, 36)],
        },
    ],
    ids=["local", "metres as degrees", "off the map", "no crs", "points in a line", "points that disagree"],
)
def test_coordinates_that_cannot_be_used_cost_only_themselves(blobs, tmp_path, keys):
    result = blobs()(image=write(tmp_path / "a.tif", **keys))
    assert result.detections.boxes.tolist() == [list(SHIP)] and result.locations is None
    assert "coordinates cannot be used" in result.sources["image"].notes[0]


@pytest.mark.parametrize("storage", [{}, {"PROFILE": "BASELINE", "RPB": "YES"}], ids=["in the file", "beside it"])
def test_rpcs_place_a_pixel_at_sea_level(tmp_path, storage):
    def terms(**weights):
        return [weights.get(f"t{number}", 0) for number in range(20)]

    rpcs = rasterio.rpc.RPC(
        height_off=400, height_scale=500, lat_off=36, lat_scale=0.03, long_off=15, long_scale=0.036,
        line_off=320, line_scale=320, samp_off=320, samp_scale=320,
        line_den_coeff=terms(t0=1), samp_den_coeff=terms(t0=1),
        line_num_coeff=terms(t2=-1, t7=0.01), samp_num_coeff=terms(t1=1, t3=0.05),
    )  # fmt: skip
    with rasterio.Env(GDAL_PAM_ENABLED="NO"):
        path = write(tmp_path / "a.tif", rpcs=rpcs, **storage)
    east, north, height = 0.3, -0.55, -400 / 500
    pixel = 320.5 + 320 * np.array(
        [[east + 0.05 * height, -north + 0.01 * east**2]]
    )  # RPCs count from a pixel's middle
    place = np.array([[15 + 0.036 * east, 36 + 0.03 * north]])
    assert distance_m(open_raster(path).geo.to_lonlat(pixel), place) < 1


@pytest.mark.parametrize("eastward", [1, -1], ids=["ascending", "descending"])
def test_sentinel_1_control_points_are_brought_down_to_the_sea(tmp_path, eastward):
    def raster(height, description="Sentinel-1A IW GRD HR L1"):
        grid = [(x, y) for x in (0, 320, 640) for y in (0, 320, 640)]
        points = [Point(y, x, 15 + eastward * x / 280, y / 400, height) for x, y in grid]
        tags = {"TIFFTAG_IMAGEDESCRIPTION": description}
        return open_raster(write(tmp_path / f"{height}{description}.tif", tags, crs="EPSG:4326", gcps=points))

    edges = np.array([[0.0, 320], [640, 320]])
    moved = offset_m(raster(0).geo.to_lonlat(edges), raster(500).geo.to_lonlat(edges))
    toward_the_track = -eastward * 500 / np.tan(np.radians([30.4, 46.2]))
    assert moved == pytest.approx(np.column_stack([toward_the_track, [0, 0]]), abs=2)
    assert raster(500).notes == () and "height of 500 m" in raster(500, "another").notes[0]


def test_a_real_sentinel_1_swath_moves_toward_its_track(data):
    path = data / "geotiff/s1-grd/iw-vv.tiff"
    with rasterio.open(path) as file:
        corner = file.gcps[0][0]
    east, _ = offset_m(np.array([[corner.x, corner.y]]), open_raster(path).geo.to_lonlat(np.zeros((1, 2))))[0]
    assert 1.5 < east / corner.z < 1.8  # a descending pass looks west


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:3857", (10, 0, 0, 0, -10, 8_403_000), (5.0, 5.0)),
        ("EPSG:4326", (1e-4, 0, 0, 0, -1e-4, 60), (5.58, 11.14)),
        ("EPSG:2263", (10, 0, 1_000_000, 0, -10, 200_000), (3.048, 3.048)),
        ("EPSG:3413", (10, 0, -3200, 0, -10, 3200), (10.31, 10.31)),
    ],
    ids=["mercator", "degrees", "feet", "pole"],
)
def test_a_pixels_size_is_in_true_metres(crs, transform, metres):
    raster = pickle.loads(pickle.dumps(Raster(IMAGE, transform=transform, crs=crs)))
    assert raster.pixel_m == pytest.approx(metres, rel=0.01)


def test_hulls_keep_their_heading_and_size_on_a_turned_grid():
    north_up = Raster(IMAGE, transform=(10, 0, 496_800, 0, -10, 3200), crs="EPSG:32633")
    east_up = Raster(IMAGE, transform=(0, -20, 506_400, -20, 0, 6400), crs="EPSG:32633")
    centres, hulls = np.array([[320.0, 320]]), np.array([[30.0, 6, 20]])
    carried = registration.carry_hulls(centres, hulls, north_up, east_up)
    assert carried[0] == pytest.approx([15, 3, 110], abs=0.01)
    for raster, hull in ((north_up, hulls), (east_up, carried)):
        assert registration.headings_deg(raster.geo, centres, hull) == pytest.approx([110], abs=0.01)
        assert registration.hull_sizes_m(raster.geo, centres, hull)[0] == pytest.approx([300, 60], abs=0.2)
    assert registration.footprint(north_up).mean(axis=0) == pytest.approx([15, 0], abs=1e-6)


def test_overlap_is_judged_across_the_antimeridian_and_at_the_pole():
    def image(crs, left, top, pixel):
        return Raster(IMAGE, transform=(pixel, 0, left, 0, -pixel, top), crs=crs)

    registration.check_footprints(image("EPSG:3857", 20_035_000, 3000, 10), image("EPSG:4326", -179.99, 0.02, 1e-4))
    registration.check_footprints(image("EPSG:3413", -3200, 3200, 10), image("EPSG:3995", -500, 500, 1))
    with pytest.raises(InputError, match="do not overlap"):
        registration.check_footprints(image("EPSG:4326", 0, 1, 1e-2), image("EPSG:4326", 179.9, 0.5, 1e-3))


WORLD = "10.0\n1.0\n2.0\n-10.0\n500006.0\n3999995.5\n"
WORLD_TRANSFORM = (10, 2, 500_000, 1, -10, 4_000_000)


def with_world_file(folder, text, **keys):
    path = write(folder / "a.tif", crs="EPSG:32633", **keys)
    (folder / "a.tfw").write_text(text)
    return open_raster(path)


@pytest.mark.parametrize(
    "text", [WORLD, "\ufeff" + WORLD, WORLD.replace(".", ","), WORLD.replace("\n", " \r\n\r\n"), WORLD + "UTM 33N"]
)
def test_a_world_file_places_the_scene_however_it_was_saved(tmp_path, text):
    expected = Raster(IMAGE, transform=WORLD_TRANSFORM, crs="EPSG:32633")
    assert Georeference.same(with_world_file(tmp_path, text).geo, expected.geo)


@pytest.mark.parametrize("easting", ["500,006.0", "500 006.0", "x=500006.0", "5OOOO6.0", ""])
def test_a_world_file_that_is_not_six_numbers_gives_no_place_and_is_named(tmp_path, easting):
    raster = with_world_file(tmp_path, WORLD.replace("500006.0", easting))
    assert raster.geo is None and "a.tfw: expected six lines" in raster.notes[0]


@pytest.mark.parametrize("text", [WORLD, "damaged"])
def test_an_images_own_transform_comes_before_its_world_file(tmp_path, text):
    own = rasterio.Affine(10, 0, 400_000, 0, -10, 5_000_000)
    raster = with_world_file(tmp_path, text, transform=own)
    assert Georeference.same(raster.geo, Raster(IMAGE, transform=own, crs="EPSG:32633").geo) and not raster.notes


def test_a_cut_off_rpc_file_is_named(tmp_path):
    path = write(tmp_path / "a.tif")
    (tmp_path / "a.RPB").write_text('satId = "XXX";\nBEGIN_GROUP = IMAGE\n\tlineOffset = 3')
    assert "a.RPB is damaged or cut off" in open_raster(path).notes[0]
