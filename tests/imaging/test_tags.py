"""What a file says of its values, its bands and its time."""

import pickle
from datetime import datetime, timezone

import numpy as np
import PIL.Image
import pytest

from edgefuse import InputError, Raster
from edgefuse.imaging.folders import list_images, unread_files
from edgefuse.imaging.radiometry import Radiometry
from edgefuse.imaging.reading import open_raster
from edgefuse.imaging.scene import Scene, read_pixels
from tests.imaging.seas import optical, photograph, radar

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

STACK = np.dstack([np.full((32, 32), 10 * band, np.uint16) for band in range(1, 5)])
AS_STORED = Radiometry(range=(0, 255))
VALID = np.repeat([[255] * 100 + [0] * 156], 256, axis=0).astype(np.uint8)


def tagged(path, tags=None, **attributes):
    with rasterio.open(path, "r+") as file:
        file.update_tags(**tags or {})
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


def chosen(image, settings=AS_STORED, **keys):
    scene = Scene(open_raster(image), settings, "optical", **keys)
    return scene.read(scene.whole)[0][0, 0].tolist()


@pytest.mark.parametrize(("dtype", "scale", "offset"), [("u2", 0.001, -50), ("i2", 0.01, 0), ("u1", 0.2, -40)])
@pytest.mark.parametrize("units", [None, "db"])
def test_decibels_packed_into_integers_look_like_the_floats(geotiff, dtype, scale, offset, units):
    decibels = 20 * np.log10(radar())
    packed = ((decibels - offset) / scale).round().astype(dtype)
    path = tagged(geotiff("packed.tif", packed), scales=[scale], offsets=[offset])
    pixels = read_pixels(path, 1, "sar", Radiometry(units=units)).astype(int)
    assert np.abs(pixels - read_pixels(decibels, 1, "sar")).mean() < 1


def test_a_units_tag_is_believed(geotiff):
    uncalibrated = 20 * np.log10(radar() * 900)  # positive, so that nothing else shows it to be decibels
    pixels = read_pixels(tagged(geotiff("db.tif", uncalibrated), units=["dB"]), 1, "sar").astype(int)
    assert np.abs(pixels - read_pixels(radar(), 1, "sar")).mean() < 1.5


@pytest.mark.parametrize("limits", [(0, 0.3), (1000, 4000)], ids=["as measured", "as stored"])
def test_a_range_may_be_given_before_or_after_the_scale_and_offset(geotiff, limits):
    path = tagged(geotiff("l2a.tif", optical() + 1000), scales=[1e-4] * 3, offsets=[-0.1] * 3)
    pixels = read_pixels(path, 3, "optical", Radiometry(range=limits))
    assert np.abs(pixels - optical() / 3000 * 255).max() < 1


@pytest.mark.parametrize("form", ["mask", "side mask", "alpha", "grey alpha", "png", "clear colour", "rgba", "masked"])
def test_masks_and_alpha_bands_mark_no_data(geotiff, tmp_path, form):
    picture, rgba = photograph(), np.dstack([photograph(), VALID])
    if form in ("mask", "side mask"):
        image = geotiff("a.tif", picture)
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=form == "mask"), rasterio.open(image, "r+") as file:
            file.write_mask(VALID)
    elif form in ("alpha", "grey alpha"):
        image = geotiff("a.tif", rgba if form == "alpha" else rgba[..., 2:], alpha="YES")
    elif form == "png":
        PIL.Image.fromarray(rgba).save(image := tmp_path / "a.png")
    elif form == "clear colour":
        PIL.Image.fromarray(picture[..., 1] & VALID).save(image := tmp_path / "a.png", transparency=0)
    else:
        image = rgba if form == "rgba" else np.ma.array(picture, mask=np.dstack([VALID == 0] * 3))
    scene = Scene(open_raster(image), sensor="optical")
    pixels, missing = scene.read(scene.whole)
    assert (missing == (VALID == 0)).all() and pixels.max() < 100  # the ship lay in the hidden part
    assert scene.fault is None and abs(int(pixels[0, 0, -1]) - int(pixels[0, -1, -1])) < 8


def test_a_colour_table_gives_colours_and_its_nodata_number_none(geotiff):
    path = geotiff("table.tif", (VALID > 0).astype(np.uint8) + np.eye(256, dtype=np.uint8) * 2, nodata=0)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (0, 0, 0), 1: (10, 60, 90), 2: (1, 1, 1), 3: (2, 2, 2)})
    scene = Scene(open_raster(path))
    pixels, missing = scene.read(scene.whole)
    assert pixels[9, 0].tolist() == [10, 60, 90] and missing[0, 200] and not missing[9, 0]


def test_tags_in_a_side_file_count(geotiff, tmp_path):
    path = geotiff("a.tif", optical()[..., 0])
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue><Scale>0.5</Scale></PAMRasterBand>'
        "</PAMDataset>"
    )
    raster = open_raster(path)
    assert (raster.nodata, raster.calibration.scales) == (7, (0.5,))


def test_bands_are_chosen_by_name_or_number(geotiff):
    assert chosen(STACK, Radiometry(("4", "1", "2"), range=(0, 255))) == [40, 10, 20]
    files = [geotiff(f"{name}.tif", STACK[..., band]) for name, band in (("B08", 2), ("B04", 1), ("B03", 0))]
    assert chosen(files) == [30, 20, 10]
    dual = geotiff("dual.tif", STACK[..., :2], descriptions=("Sigma0_VV", "Sigma0_VH"))
    greys = [read_pixels(dual, 1, "sar", Radiometry(polarisation=name, range=(0, 255))).max() for name in (None, "vv")]
    assert greys == [20, 10]
    with pytest.raises(InputError, match=r"moved\.tif.*grid"):
        chosen([*files[:2], geotiff("moved.tif", STACK[..., 0], origin=(0, 0))])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "names", [("B02", "B03", "B04", "B08"), ("Blue", "Green", "Red", "NIR"), ("blue", "green", "red", "near infra-red")]
)
def test_one_file_of_four_bands_serves_both_inputs(geotiff, names, dtype):
    one_file = geotiff("four.tif", STACK.astype(dtype), descriptions=names)
    band_files = [geotiff(f"scene_{name}.tif", STACK[..., band]) for band, name in enumerate(names)]
    for image in (one_file, band_files):
        assert (chosen(image), chosen(image, infrared=True)) == ([30, 20, 10], [40])


@pytest.mark.parametrize(
    ("pixels", "names", "infrared"),
    [
        (STACK, None, False),
        (STACK.astype(np.uint8), None, False),
        (STACK, ("B1", "B2", "B3", "B4"), False),
        (STACK[..., :3], ("nir", "red", "green"), False),
        (STACK, ("blue", "green", "red edge", "nir"), False),
        (STACK, None, True),
        (STACK[..., :3], ("B04", "B03", "B02"), True),
        (STACK, ("red", "green", "blue", "x"), True),
    ],
)
def test_bands_are_never_guessed(geotiff, pixels, names, infrared):
    with pytest.raises(InputError, match=r"plain\.tif.*'bands'"):
        chosen(geotiff("plain.tif", pixels, descriptions=names), infrared=infrared)


@pytest.mark.parametrize(
    ("name", "tags", "hour"),
    [
        ("a.tif", {"TIFFTAG_DATETIME": "2024:03:01 10:30:05"}, 10),
        ("a.tif", {"TIFFTAG_DATETIME": "2024:03:01 23:00:00", "acquisition_time": "2024-03-01T10:30:05.0+02:00"}, 8),
        ("s1a-iw-grd-vv-20240301t043005-20240301t043030-001.tiff", {"TIFFTAG_DATETIME": "2024:03:01 23:00:00"}, 4),
        ("T33TWG_20240301T093005_B04_10m.tif", {}, 9),
        ("a.tif", {"TIFFTAG_DATETIME": "2024:03:01 23:00:00", "TIFFTAG_SOFTWARE": "Sentinel-1 IPF 002.91"}, None),
        ("a.tif", {"TIFFTAG_DATETIME": "0000:00:00 00:00:00", "TIME": "noon"}, None),
    ],
)
def test_the_time_is_that_of_the_pass_and_never_of_processing(geotiff, name, tags, hour):
    time = open_raster(tagged(geotiff(name, STACK), tags)).time
    assert time == (hour and datetime(2024, 3, 1, hour, 30, 5, tzinfo=timezone.utc))


@pytest.mark.parametrize(("zone", "hour"), [("-03:00", 13), (None, None)])
def test_a_cameras_time_counts_only_with_its_zone(tmp_path, zone, hour):
    exif = PIL.Image.Exif()
    exif[0x8769] = {0x9003: "2024:03:01 10:30:05"} | ({0x9011: zone} if zone else {})
    PIL.Image.fromarray(photograph()).save(tmp_path / "a.jpg", exif=exif)
    assert open_raster(tmp_path / "a.jpg").time == (hour and datetime(2024, 3, 1, hour, 30, 5, tzinfo=timezone.utc))


@pytest.mark.parametrize("name", ["pages.tif", "frames.png"])
def test_later_pages_are_not_passed_over_in_silence(tmp_path, name):
    first, *later = (PIL.Image.fromarray(photograph() + number) for number in range(3))
    first.save(tmp_path / name, save_all=True, append_images=later)
    assert "first of its 3" in Scene(open_raster(tmp_path / name)).notes[0]


def test_a_folder_gives_every_image_and_names_the_rest(geotiff, tmp_path):
    for name, form in (("a.pnm", "PPM"), ("b.jfif", "JPEG")):
        PIL.Image.fromarray(photograph()).save(tmp_path / name, form)
    geotiff("c.gtif", photograph())
    for name in ("c.tfw", "d.nitf", ".hidden"):
        (tmp_path / name).touch()
    assert [open_raster(file).shape for file in list_images(tmp_path)] == [(256, 256)] * 3
    assert unread_files(tmp_path) == [tmp_path / "d.nitf"]


def test_a_raster_keeps_its_description_on_other_pixels_and_through_pickle():
    raster = Raster(STACK, nodata=3, band_names=("blue", "green", "red", "nir"), time="2024-03-01T10:00Z")
    lines = pickle.loads(pickle.dumps(raster.with_pixels(STACK[:2], missing=np.eye(2, 32, dtype=bool))))
    scene = Scene(lines, AS_STORED)
    assert (scene.bands, lines.nodata, lines.time) == ((2, 1, 0), 3, raster.time)
    assert (scene.read(scene.whole)[1] == np.eye(2, 32)).all()


@pytest.mark.parametrize("form", ["white is zero", "four bits", "blue first", "jpeg 2000", "padded array"])
def test_other_ways_to_store_a_picture_give_the_picture(geotiff, tmp_path, form):
    picture = photograph() if form in ("blue first", "jpeg 2000", "padded array") else photograph()[..., [1, 1, 1]]
    if form == "white is zero":
        image = geotiff("a.tif", 255 - picture[..., 0], photometric="MINISWHITE")
    elif form == "four bits":
        image = geotiff("a.tif", picture[..., 0] // 16, nbits=4)
    elif form == "blue first":
        roles = [rasterio.enums.ColorInterp[name] for name in ("blue", "green", "red")]
        image = tagged(geotiff("a.tif", picture[..., ::-1], photometric="MINISBLACK"), colorinterp=roles)
    elif form == "jpeg 2000":
        with rasterio.open(image := tmp_path / "a.jp2", "w", "JP2OpenJPEG", 256, 256, 3, dtype="uint8") as file:
            file.write(picture.transpose(2, 0, 1))
    else:
        image = np.dstack([picture, 0 * picture[..., 0]])
    assert np.abs(read_pixels(image, 3, "optical").astype(int) - picture).mean() < 16


def test_complex_integers_are_read_as_their_amplitude(tmp_path):
    with rasterio.open(tmp_path / "slc.tif", "w", "GTiff", 256, 256, 1, dtype="complex_int16") as file:
        file.write((radar() * 3000 * np.exp(2j)).astype(np.complex64), 1)
    assert np.abs(read_pixels(tmp_path / "slc.tif", 1, "sar").astype(int) - read_pixels(radar(), 1, "sar")).mean() < 1


@pytest.mark.parametrize("layout", [{}, {"BIGTIFF": "YES"}, {"ENDIANNESS": "BIG"}])
def test_a_tiff_cut_off_in_its_last_tags_is_refused(tmp_path, layout):
    path = tmp_path / "edited.tif"
    with rasterio.open(path, "w", "GTiff", 32, 32, 1, dtype="uint16", **layout) as file:
        file.write(STACK[..., 0], 1)
    with rasterio.open(path, "r+") as file:  # which moves the tags to the end
        file.crs, file.transform, file.nodata = "EPSG:32631", rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000), 7
    assert open_raster(path).geo is not None
    whole = path.read_bytes()
    for lost in range(2, 200, 9):
        path.write_bytes(whole[:-lost])
        with pytest.raises(InputError, match=r"edited\.tif: damaged or cut off"):
            open_raster(path)


@pytest.mark.parametrize("text", ["", '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoData'])
def test_a_cut_off_side_file_of_tags_is_refused(geotiff, tmp_path, text):
    path = geotiff("a.tif", STACK[..., 0])
    (tmp_path / "a.tif.aux.xml").write_text(text)
    with pytest.raises(InputError, match=r"a\.tif\.aux\.xml: damaged or cut off"):
        open_raster(path)
