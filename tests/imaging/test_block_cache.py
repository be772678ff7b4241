"""GDAL keeps a row of tiles of each open file: no more, and enough that nothing is decoded twice."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgefuse.imaging import block_cache
from edgefuse.imaging.reading import open_raster
from edgefuse.tiling.tiles import plan_tiles

COUNTS = Path("/proc/self/io")
LAYOUTS = {"striped": {}, "tiled": {"tiled": True, "blockxsize": 128, "blockysize": 128}}


@pytest.fixture(autouse=True)
def small_files_count(monkeypatch):
    monkeypatch.setattr(block_cache, "_LEAST_BYTES", 200_000)  # GDAL would take under 100,000 for megabytes
    monkeypatch.setattr(block_cache, "_claims", type(block_cache._claims)())


def bytes_read():
    return int(COUNTS.read_text().split()[1])


@pytest.mark.skipif(not COUNTS.exists(), reason="needs Linux's count of bytes read")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bands", [1, 3])
def test_two_scenes_scanned_in_turn_are_each_decoded_once_in_a_small_cache(geotiff, layout, bands):
    pixels = np.random.default_rng(0).integers(0, 60_000, (1600, 2000, bands), np.uint16)
    paths = [geotiff(name, pixels, compress="packbits", **LAYOUTS[layout]) for name in ("a.tif", "b.tif")]
    with closing(open_raster(paths[0])) as first, closing(open_raster(paths[1])) as second:
        before = bytes_read()
        for window in plan_tiles(first.shape, (160, 160), 24):
            first.read(window, tuple(range(bands)))
            second.read(window, tuple(range(bands)))
        assert bytes_read() - before < 1.3 * sum(path.stat().st_size for path in paths)
        assert block_cache.cache_bytes() < 2 * pixels.nbytes / 3
    assert block_cache.cache_bytes() == 200_000


def test_a_sentinel_1_scene_takes_a_row_of_tiles_and_no_window_takes_more_than_the_limit():
    claim = block_cache.Claim((17_000, 25_000), (1, 25_000), [2])
    claim.cover(640)
    assert 32e6 < block_cache.cache_bytes() < 34e6
    claim.cover(17_000)
    assert block_cache.cache_bytes() == 256 << 20
