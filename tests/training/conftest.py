import importlib.util

import pytest

from edgefuse.imaging.simulation import simulate

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture
def dataset(save, tmp_path):
    """Simulated scenes of one ship each, with the radar's look as the infrared."""
    for number in range(40):
        scene, split = simulate(number, 128, 1), "train" if number < 32 else "val"
        save(f"images/{split}/{number}.png", scene.optical)
        save(f"heat/{split}/{number}.png", scene.sar)
        x1, y1, x2, y2 = scene.boxes[0] / 128
        (label := tmp_path / f"labels/{split}/{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        label.write_text(f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\ninfrared: heat\nnames: [ship]")
    return tmp_path / "data.yaml"
