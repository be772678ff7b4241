import numpy as np
import pytest

from edgefuse import BackendError, Detector, Pipeline
from edgefuse.imaging.simulation import simulate
from edgefuse.models.build import EngineSettings, obtain_engine
from tests.doubles.models import cell_model, give_scout, sea


def boxes_of(detections):
    return sorted(map(tuple, detections.boxes.round().astype(int).tolist()))


def waves(shape, boxes=(), ship=240):
    image = np.random.default_rng(0).integers(30, 50, shape, np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = ship
    return image


@pytest.fixture
def screened(blobs):
    def load(size=(640, 640), **keys):
        return blobs(size, image={"screen": True} | keys).detectors["image"]

    return load


@pytest.mark.parametrize("corner", [1400, 1100], ids=["in one tile", "in four"])
def test_only_the_tile_that_answers_for_a_ship_is_run_and_the_rest_are_counted(screened, corner):
    detector, ship = screened(), (corner, corner, corner + 4, corner + 4)
    scout = give_scout(detector)
    source = detector.observe(waves((2800, 2800), [ship]))
    assert (boxes_of(source.detections), source.status, source.coverage) == ([ship], "ok", 1)
    assert (source.tiles, source.skipped, scout.runs, detector.runner.engine.runs) == (25, 24, 25, 1)


def test_no_box_comes_from_the_scout(screened):
    detector = screened()
    give_scout(detector, grey=100)
    source = detector.observe(waves((640, 640), [(100, 100, 120, 110)], ship=120))
    assert (len(source.candidates), source.skipped) == (0, 0)


def test_a_ship_is_followed_into_tiles_where_the_scout_sees_nothing(screened):
    detector, image = screened(), waves((1184, 2800), [(200, 300, 2000, 330)], ship=160)
    give_scout(detector, grey=200)
    image[300:330, 200:260] = 250
    assert boxes_of(detector(image)) == [(200, 300, 2000, 330)]


@pytest.mark.parametrize("shape", [(12, 4000), (3000, 90), (641, 2600), (1300, 1300), (200, 300)])
@pytest.mark.parametrize("keys", [{}, {"zoom": 2}, {"zoom": 0.5}, {"overlap": 16}, {"overlap": 600}])
@pytest.mark.parametrize("scout_size", [(640, 640), (256, 320), (704, 704)])
def test_the_screen_changes_no_box_at_any_shape_zoom_overlap_or_size_of_scout(screened, shape, keys, scout_size):
    corners = np.random.default_rng(0).integers(0, np.array(shape[::-1]) - 10, (5, 2))
    image, detector = waves(shape, np.hstack([corners, corners + 10])), screened(**keys)
    give_scout(detector, scout_size)
    expected = boxes_of(screened(screen=False, **keys)(image))
    assert boxes_of(detector(image)) == expected and len(expected) >= 4


@pytest.mark.parametrize(("pixel_m", "skipped"), [(None, 1), (3, 1), (0.3, 0), (40, 0)])
def test_the_scout_is_not_trusted_at_a_scale_that_it_does_not_know(screened, pixel_m, skipped):
    detector = screened(pixel_m=pixel_m)
    give_scout(detector, pixel_m=(2, 5))
    assert detector.observe(waves((640, 640))).skipped == skipped


def test_a_source_that_listens_to_fainter_scores_than_the_scout_lowers_its_threshold(screened):
    for conf, skipped in ((0.25, 1), (0.001, 0)):
        detector = screened(conf=conf)
        give_scout(detector).wait = lambda _: {"detections": np.array([[9, 9, 20, 20, 0.002, 0]], np.float32)}
        assert detector.observe(waves((640, 640))).skipped == skipped


def test_a_scout_that_fails_does_not_pass_for_empty_sea(screened):
    detector = screened()
    give_scout(detector).wait = lambda _: {"detections": np.full((9, 6), np.nan, np.float32)}
    with pytest.raises(BackendError, match="NaN"):
        detector(waves((640, 640)))


def test_the_fingerprint_shows_a_change_in_the_scout(screened):
    detector = screened()
    scout, before = give_scout(detector), detector.fingerprint()
    scout.grey += 20
    assert not np.array_equal(detector.fingerprint(), before)


def test_a_model_that_the_scout_cannot_serve_skips_only_blank_tiles_and_says_so(screened, caplog):
    detector, image = screened(), sea((640, 1728), [(1500, 100, 1520, 110)])
    image[:, :100] = waves((640, 100))
    source = detector.observe(image)
    assert (source.tiles, source.skipped, len(source.detections)) == (3, 1, 1)
    assert detector.scout is None and "only blank tiles" in caplog.text


@pytest.mark.parametrize("sensor", ["optical", "sar"])
def test_the_reference_models_skip_empty_sea_and_keep_their_ships(sensor):
    busy, empty = (getattr(simulate(1, ships=count), sensor) for count in (12, 0))
    with Detector.load(f"ship-{sensor}") as default, Detector.load(f"ship-{sensor}", screen=False) as unscreened:
        assert (default.scout.model.sensor, unscreened.scout) == (sensor, None)
        assert boxes_of(default(busy)) == boxes_of(unscreened(busy)) != []
        assert (default.observe(empty).skipped, unscreened.observe(empty).skipped) == (1, 0)


def test_the_lean_network_is_not_its_own_scout():
    assert Detector.load("lean-sar", screen=True).scout is None


def test_a_board_without_the_scouts_engine_still_flies_and_build_makes_it(tmp_path, cli, caplog):
    model = cell_model(tmp_path / "cells.onnx", sensor="sar", screen=True)
    (tmp_path / "p.yaml").write_text("{sources: {sar: {model: cells.onnx, backend: openvino}}, engines: built}")
    obtain_engine(EngineSettings(str(model), backend="openvino"), tmp_path / "built")
    assert Pipeline.load(tmp_path / "p.yaml", build=False).detectors["sar"].scout is None
    assert "edgefuse build" in caplog.text
    cli("build", tmp_path / "p.yaml")
    assert Pipeline.load(tmp_path / "p.yaml", build=False).detectors["sar"].scout is not None


def test_an_installed_bundle_keeps_its_scouts_engine(tmp_path, cli):
    cell_model(tmp_path / "cells.onnx", sensor="sar", screen=True)
    (tmp_path / "p.yaml").write_text("sources: {sar: {model: cells.onnx, backend: openvino}}")
    cli("bundle", "create", tmp_path / "p.yaml", "--out", tmp_path / "a.bundle")
    cli("bundle", "install", tmp_path / "a.bundle", "--root", tmp_path / "root", "--allow-unsigned")
    assert Pipeline.load(tmp_path / "root", build=False).detectors["sar"].scout is not None
