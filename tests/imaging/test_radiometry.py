import numpy as np
import pytest

from edgefuse import InputError, Raster
from edgefuse.imaging.radiometry import Radiometry
from edgefuse.imaging.rasters import Window
from edgefuse.imaging.scene import Scene, read_pixels
from tests.doubles.models import sea

SHIP = (100, 60, 130, 72)


def radar(shape=(256, 256), ships=(SHIP,)):
    """Amplitude with the speckle of five looks."""
    speckle = np.sqrt(np.random.default_rng(0).gamma(5, 1 / 5, shape))
    return (sea(shape, ships, 0.1, 2.0, float) * speckle).astype(np.float32)


def test_sar_looks_the_same_in_every_unit():
    amplitude = radar()
    forms = [amplitude**2, 20 * np.log10(amplitude), amplitude * np.exp(2j), (amplitude * 3000).astype(np.uint16)]
    expected = read_pixels(amplitude, 1, "sar").astype(int)
    assert 20 < np.median(expected) < 60 and expected[66, 115] == 255
    for form in forms:
        assert np.abs(read_pixels(form, 1, "sar") - expected).mean() < 1.5


def test_a_guess_at_the_units_is_reported_with_the_setting(blobs):
    assert "'units'" in blobs(image={"sensor": "sar"})(image=radar()).sources["image"].notes[0]
    assert blobs(image={"sensor": "sar", "units": "amplitude"})(image=radar()).sources["image"].notes == ()


@pytest.mark.parametrize("sensor", ["sar", "optical", None])
@pytest.mark.parametrize("noise", [0, 3])
def test_calm_sea_is_not_blown_up(sensor, noise):
    calm = np.random.default_rng(0).normal(500, noise, (256, 256)).astype(np.uint16)
    pixels = read_pixels(calm, 1, sensor)
    assert pixels.max() < 110 and pixels.std() < 12


@pytest.mark.parametrize("sensor", ["sar", "optical", None])
def test_twelve_bit_data_is_neither_black_nor_saturated(sensor):
    image = sea((256, 256), [SHIP], 300, 4000, np.uint16) + np.random.default_rng(0).integers(
        0, 90, (256, 256), np.uint16
    )
    pixels = read_pixels(image, 1, sensor)
    assert 0 < np.median(pixels) < 80 and pixels[66, 115] > 200


@pytest.mark.parametrize("decibels", [False, True])
@pytest.mark.parametrize(("value", "nodata"), [(np.nan, None), (0, None), (-9999, -9999), (9999, 9999)])
def test_missing_pixels_change_no_statistic_and_make_no_ship(blobs, decibels, value, nodata):
    whole = 20 * np.log10(radar()) if decibels else radar()
    holed = whole.copy()
    holed[128:] = value
    pixels = read_pixels(Raster(holed, nodata=nodata), 1, "sar").astype(int)
    assert np.abs(pixels - read_pixels(whole, 1, "sar"))[:128].mean() < 1
    source = blobs((256, 256), image={"sensor": "sar"})(image=Raster(holed, nodata=nodata)).sources["image"]
    assert (source.detections.boxes.tolist(), source.blind) == ([list(SHIP)], pytest.approx(0.5, abs=0.04))


def test_lone_zeros_are_measurements_and_an_image_of_no_data_is_all_blind(blobs):
    image = (radar() * 1000).astype(np.uint16)
    image[::9, ::9] = 0
    pixels, missing = Scene(Raster(image), sensor="sar").read(Window(0, 0, 256, 256))
    assert missing is None and pixels[0, 0] == 0
    source = blobs()(image=np.full((99, 99), np.nan, np.float32)).sources["image"]
    assert (source.status, source.blind, source.skipped) == ("ok", 1, 1)


def test_one_stretch_serves_the_whole_scene_and_can_be_fixed():
    image = (radar((1500, 1500)) * 1000).astype(np.uint16)
    scene = Scene(Raster(image), sensor="sar")
    assert (scene.read(Window(900, 900, 64, 64))[0] == scene.read(scene.whole)[0][900:964, 900:964]).all()
    fixed = read_pixels(np.array([[100, 300, 1100, 5000]] * 8, np.uint16), 1, "optical", Radiometry(range=(100, 1100)))
    assert fixed[0, :, 0].tolist() == [0, 51, 255, 255]


def test_bands_are_chosen_by_name_or_number_and_never_guessed(geotiff):
    stack = np.dstack([np.full((32, 32), 10 * band, np.uint16) for band in range(1, 5)])
    fixed = {"range": (0, 255)}
    named = geotiff("named.tif", stack, descriptions=("B02", "B03", "B04", "B08"))
    assert read_pixels(named, 3, "optical", Radiometry(**fixed))[0, 0].tolist() == [30, 20, 10]
    assert read_pixels(stack, 3, None, Radiometry(("4", "1", "2"), **fixed))[0, 0].tolist() == [40, 10, 20]
    files = [geotiff(f"{band}.tif", stack[..., band]) for band in (2, 1, 0)]
    assert read_pixels(files, 3, "optical", Radiometry(**fixed))[0, 0].tolist() == [30, 20, 10]
    dual = geotiff("dual.tif", stack[..., :2], descriptions=("Sigma0_VV", "Sigma0_VH"))
    assert [read_pixels(dual, 1, "sar", Radiometry(polarisation=p, **fixed)).max() for p in (None, "vv")] == [20, 10]
    with pytest.raises(InputError, match=r"plain\.tif.*'bands'"):
        read_pixels(geotiff("plain.tif", stack), 3, "optical")
    with pytest.raises(InputError, match=r"moved\.tif.*grid"):
        read_pixels([*files[:2], geotiff("moved.tif", stack[..., 0], origin=(0, 0))], 3, None)
