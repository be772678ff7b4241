import numpy as np
import pytest

from edgefuse.training.pasting import Cutout, paste_ships
from edgefuse.training.survey import CENTRE


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("seed", range(5))
def test_a_pasted_ship_shows_in_every_channel_where_its_label_says(channels, seed):
    water = np.full(channels, 20, np.float32)
    image = np.full((128, 128, channels), 20, np.uint8)
    offshore_px = np.tile(np.arange(128, dtype=np.float32) / 2, (128, 1))
    cutout = Cutout(np.full((14, 60, channels), 150, np.float32), np.ones((14, 60), np.float32), 0, 48, 10)
    ships = paste_ships(image, offshore_px, water, [cutout], np.random.default_rng(seed))
    assert ships
    for x, y in np.array(ships)[:, CENTRE].astype(int):
        assert (image[y, x] > 150).all()
