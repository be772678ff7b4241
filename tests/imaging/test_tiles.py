import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgefuse.imaging.letterbox import Placement
from edgefuse.imaging.screen import Screen, _block_means
from edgefuse.imaging.sheet import Sheet, hits
from edgefuse.imaging.tiles import cores, plan_tiles
from tests.doubles.models import sea


def boxes_of(result):
    return sorted(map(tuple, result.detections.boxes.round().astype(int).tolist()))


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(16, 200))
def test_tiles_cover_the_scene_with_the_overlap(height, width, overlap):
    tiles = plan_tiles((height, width), (640, 512), overlap)
    for side, spans in ((width, {(t.left, t.width) for t in tiles}), (height, {(t.top, t.height) for t in tiles})):
        ordered = sorted(spans)
        assert (ordered[0][0], sum(ordered[-1])) == (0, side)
        assert all(sum(a) - b[0] >= overlap for a, b in zip(ordered, ordered[1:], strict=False))


@given(st.integers(1, 900), st.integers(1, 900), st.integers(16, 200))
def test_cores_lie_in_their_tiles_and_cover_the_scene(height, width, overlap):
    covered = np.zeros((height, width), bool)
    for tile, core in cores(plan_tiles((height, width), (256, 200), overlap)).items():
        assert tile.left <= core.left < core.left + core.width <= tile.left + tile.width
        assert tile.top <= core.top < core.top + core.height <= tile.top + tile.height
        covered[core.top : core.top + core.height, core.left : core.left + core.width] = True
    assert covered.all()


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.sampled_from([2, 8, 60]), st.booleans())
def test_every_ship_is_reported_once_and_whole_wherever_the_seams_fall(blobs, seed, tries, screen):
    rng, ships = np.random.default_rng(seed), []
    for _ in range(tries):
        size = rng.integers(4, 30, 2) * (1, 1) if rng.random() < 0.7 else rng.integers(10, 330, 2)
        x, y = rng.integers(0, (700, 600) - size)
        box = (int(x), int(y), int(x + size[0]), int(y + size[1]))
        if all(box[0] > b[2] + 1 or b[0] > box[2] + 1 or box[1] > b[3] + 1 or b[1] > box[3] + 1 for b in ships):
            ships.append(box)
    pipeline = blobs((256, 256), image={"overlap": 48, "screen": screen})
    assert boxes_of(pipeline(image=sea((600, 700), ships))) == sorted(ships)


def test_an_image_is_tiled_only_where_shrinking_would_lose_ships(blobs):
    pipeline = blobs()
    assert [pipeline(image=sea((side, side))).sources["image"].tiles for side in (300, 700, 1024)] == [1, 1, 4]
    assert blobs(image={"sensor": "ground"})(image=sea((1080, 1920))).sources["image"].tiles == 1
    assert boxes_of(blobs(image={"zoom": 2})(image=sea((640, 640), [(300, 300, 340, 330)], 60))) == [
        (300, 300, 340, 330)
    ]


def test_a_dense_scene_is_whole_or_says_that_it_was_capped(blobs):
    ships = [(x, y, x + 6, y + 6) for x in range(5, 605, 12) for y in range(5, 365, 12)]
    image = sea((640, 640), ships)
    whole = blobs()(image=image).detections
    assert (len(whole), whole.capped) == (1500, False)
    for pipeline in (blobs(capacity=1000), blobs(image={"max_detections": 1000})):
        result = pipeline(image=image)
        assert (len(result.detections), result.to_dict()["sources"]["image"]["capped"]) == (1000, True)


@pytest.mark.parametrize("sensor", ["sar", "optical"])
def test_empty_sea_is_skipped_and_counted_and_a_four_pixel_ship_is_not(blobs, sensor):
    image = np.random.default_rng(0).normal(40, 6, (2800, 2800)).astype(np.uint8)
    image[1401:1405, 1402:1406] = 230
    pipeline = blobs(image={"screen": True, "sensor": sensor})
    result = pipeline(image=image)
    assert boxes_of(result) == [(1402, 1401, 1406, 1405)]
    assert (result.sources["image"].tiles, result.sources["image"].skipped) == (25, 24)
    assert pipeline.detectors["image"].runner.engine.runs <= 2


def test_faint_specks_share_a_run_and_only_the_tile_with_a_ship_is_run_whole(blobs):
    specks = [(x, y, x + 4, y + 4) for x in range(300, 2800, 540) for y in range(300, 2800, 540)]
    image = sea((2800, 2800), specks, level=135, ship=149)
    image[1380:1384, 1380:1384] = 152
    pipeline = blobs(image={"screen": True})
    assert boxes_of(pipeline(image=image)) == [(1380, 1380, 1384, 1384)]
    assert pipeline.detectors["image"].runner.engine.runs == 2


def test_a_band_of_rough_sea_costs_its_area_and_not_its_tiles(blobs):
    image = sea((2800, 2800), level=70)
    image[1088:1152] = np.random.default_rng(0).integers(0, 140, (8, 350)).repeat(8, 0).repeat(8, 1)
    image[1100:1110, 250:280] = 155
    pipeline = blobs(image={"screen": True})
    assert boxes_of(pipeline(image=image)) == [(250, 1100, 280, 1110)]
    assert pipeline.detectors["image"].runner.engine.runs <= 5  # the band crosses ten tiles


def test_a_ship_is_followed_into_tiles_where_nothing_stands_out(blobs):
    image = sea((1184, 2800), level=147)
    image[300:330, 200:2000] = 151
    image[300:330, 200:260] = 250
    assert boxes_of(blobs(image={"screen": True})(image=image)) == [(200, 300, 2000, 330)]


@pytest.mark.parametrize("shape", [(12, 4000), (3000, 90), (641, 2600), (1300, 1300)])
@pytest.mark.parametrize("keys", [{}, {"zoom": 2}, {"zoom": 0.5}, {"overlap": 16}, {"overlap": 600}])
def test_the_screen_changes_no_box_in_strips_or_at_other_zooms_and_overlaps(blobs, shape, keys):
    corners = np.random.default_rng(0).integers(0, np.array(shape[::-1]) - 10, (5, 2))
    image = sea(shape, np.hstack([corners, corners + 10]), level=140, ship=162)
    screened, plain = (boxes_of(blobs(image=keys | {"screen": on})(image=image)) for on in (True, False))
    assert screened == plain and len(plain) >= 4


@given(st.integers(0, 620), st.integers(0, 620), st.integers(10, 300), st.integers(10, 100), st.booleans())
def test_a_large_faint_ship_stands_out_across_any_cells(x, y, length, beam, upright):
    image = sea((640, 640, 1), [(x | 5, y | 5, (x | 5) + length, (y | 5) + beam)], level=60, ship=85)
    assert Screen(image.transpose(1, 0, 2).copy() if upright else image, 0, 0, 640, 640).contrast(None, 1.0) is None


@given(st.integers(0, 999))
def test_sheets_show_every_marked_cell_and_know_its_tile(seed):
    rng, sheet, waiting = np.random.default_rng(seed), Sheet((256, 320)), {}
    for number in range(1, 9):
        cells, tile = rng.random((4, 5)) < 0.1, np.zeros((256, 320, 1), np.uint8)
        tile[32::64, 32::64][cells] = number
        if sheet.take(number, tile, Placement(0, 0, 320, 256), cells) and cells.any():
            waiting[number] = cells.sum()
    canvas, shown = np.empty((256, 320, 1), np.uint8), Counter()
    while sheet.is_due(last=True):
        layout = sheet.draw(canvas)
        for y, x, _ in np.argwhere((canvas > 0) & (canvas < 9)):
            assert hits(layout, np.array([[x - 3, y - 3, x + 3, y + 3, 1, 0], [0] * 6]), 0.25) == {canvas[y, x, 0]}
            shown[canvas[y, x, 0]] += 1
    assert all(shown[number] >= count for number, count in waiting.items()) and set(shown) == set(waiting)


@pytest.mark.parametrize("cover", [0, 245])
def test_sar_keeps_its_score_where_optical_is_blind(blobs, cover):
    trust = {"calibration": [1, 0], "silence": 3}
    keys = {"fusion": {"sources": {"optical": trust, "sar": trust}, "gate": 0.5}, "conf": 0.01}
    optical = sea((640, 640, 3), [(0, 0, 320, 640)], level=60, ship=cover)
    sar = sea((640, 640), [(100, 100, 120, 110), (500, 100, 520, 110)])
    result = blobs(keys=keys, optical={"sensor": "optical"}, sar={})(optical=optical, sar=sar)
    scores = dict(zip(result.detections.boxes[:, 0].tolist(), result.detections.scores.tolist(), strict=True))
    assert scores[100] == pytest.approx(0.9) and scores[500] < 0.4
    assert (result.sources["optical"].blind, result.sources["sar"].blind) == (0.5, 0)


def test_a_very_large_scene_is_read_by_window(blobs, tmp_path):
    scene = np.lib.format.open_memmap(tmp_path / "long.npy", "w+", np.uint8, (10_000, 30_000))
    scene[9000:9010, 29_000:29_030] = 240
    scene.flush()
    pipeline = blobs(image={"screen": True})
    tracemalloc.start()
    found = pipeline(image=tmp_path / "long.npy").detections
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.boxes.tolist() == [[29_000, 9000, 29_030, 9010]] and peak < scene.nbytes / 20


@given(st.integers(0, 99), st.sampled_from([1, 3]), st.sampled_from([4, 8]), *[st.integers(0, 20)] * 4)
def test_the_screens_block_means_are_the_rounded_means(seed, bands, side, left, top, less_across, less_down):
    buffer = np.random.default_rng(seed).integers(0, 256, (64, 96, bands), np.uint8)
    width, height = 96 - left - less_across, 64 - top - less_down
    tile = buffer[top : top + height // side * side, left : left + width // side * side]
    expected = np.floor(tile.reshape(height // side, side, width // side, side, bands).mean((1, 3)) + 0.5)
    assert np.array_equal(_block_means(buffer, left, top, width, height, side), expected)
