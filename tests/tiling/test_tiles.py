import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgefuse.tiling.tiles import Cores, plan_tiles
from tests.doubles.models import give_scout, sea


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
    for tile, core in Cores(plan_tiles((height, width), (256, 200), overlap), (height, width)).of.items():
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
    give_scout(pipeline.detectors["image"], (256, 256))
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


@pytest.mark.parametrize("cover", [0, 245])
def test_sar_keeps_its_score_where_optical_is_blind(blobs, cover):
    trust = {"calibration": [1, 0], "silence": 3}
    keys = {"fusion": {"sources": {"optical": trust, "sar": trust}, "gate": 0.5}, "conf": 0.01}
    optical = sea((640, 640, 3), [(0, 0, 320, 640)], level=60, ship=cover)
    sar = sea((640, 640), [(100, 100, 120, 110), (500, 100, 520, 110)])
    result = blobs(keys=keys, optical={"sensor": "optical"}, sar={})(optical=optical, sar=sar, time=0)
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
