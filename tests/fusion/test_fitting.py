import json

import numpy as np
import pytest

import edgefuse
from edgefuse import Detections, FusionSettings
from edgefuse.fusion.fitting import Example, fit


def frames(count, seed=0):
    """A good source, and one that is offset by (20, -9), overconfident and often wrong."""
    rng, examples = np.random.default_rng(seed), []
    for _ in range(count):
        corner = np.column_stack([np.arange(5) * 200, rng.uniform(0, 900, 5)]) + rng.uniform(0, 99, (5, 2))
        truth, stray = (
            np.hstack([corner, corner + 30]),
            np.tile(rng.uniform(0, 1000, (5, 2)), 2) + np.array([0, 0, 30, 30]),
        )
        good = Detections(np.vstack([truth[:4] + rng.normal(0, 1, (4, 4)), stray[:2]]), rng.uniform(0.1, 0.6, 6))
        loud = Detections(np.vstack([truth[1:] + [20, -9] * 2, stray[2:]]), rng.uniform(0.8, 1, 7))
        examples.append(Example({"good": good, "loud": loud}, np.column_stack([truth, np.zeros((5, 2))])))
    return examples


def test_fit_learns_the_offset_and_that_agreement_beats_a_loud_lone_voice(tmp_path):
    fit(frames(60)).save(tmp_path / "fusion.yaml")
    settings = FusionSettings.load(tmp_path / "fusion.yaml")
    assert settings.sources["loud"].offset == pytest.approx((-20, 9), abs=0.5)
    result = edgefuse.fuse(frames(1, seed=1)[0].sources, settings)
    assert [len(evidence.sources) for evidence in result.evidence[:3]] == [2, 2, 2]
    assert result.scores[2] > 0.9 > 0.6 > result.scores[3]
    assert len((tmp_path / "fusion.yaml").read_text().splitlines()) < 25
    with pytest.raises(edgefuse.InputError, match="did you mean 'loud'"):
        edgefuse.fuse({"lout": Detections([], [])}, settings)


def test_fit_warns_of_too_little_data(tmp_path, cli):
    pytest.importorskip("pycocotools")
    box = {"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}
    (tmp_path / "truth.json").write_text(json.dumps({"images": [{"id": 1}], "annotations": [box]}))
    (tmp_path / "a.json").write_text(json.dumps([box | {"score": 0.5}]))
    inputs = [f"{name}={tmp_path / 'a.json'}" for name in "ab"]
    done = cli("fit", "--truth", tmp_path / "truth.json", "--input", *inputs, "--out", tmp_path / "f.yaml")
    assert "too little data" in done.err
    assert FusionSettings.load(tmp_path / "f.yaml").fitted


@pytest.mark.parametrize(("names", "least"), [(("rgb", "thermal"), 0.555), (("thermal", "midfusion"), 0.6741)])
def test_vtuav_fitted_on_val_reaches_its_targets_on_test(data, tmp_path, cli, names, least):
    pytest.importorskip("pycocotools")
    val, test = (data / "vtuav-late-fusion" / split for split in ("val", "test"))
    config, fused = tmp_path / "fusion.yaml", tmp_path / "fused.json"
    done = cli(
        "fit", "--truth", val / "truth.json", "--input", *(f"{n}={val / n}.json" for n in names), "--out", config
    )
    assert "held out" in done.out
    cli("fuse", "--input", *(f"{n}={test / n}.json" for n in names), "--config", config, "--out", fused)
    assert cli("eval", fused, "--truth", test / "truth.json", "--json").json["ap50"] >= least
