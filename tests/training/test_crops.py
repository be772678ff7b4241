import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from edgefuse.core.hulls import corners_of_hulls
from edgefuse.datasets.dataset import Dataset
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.families import recipe_for
from edgefuse.training.lean import coding
from edgefuse.training.mining import HardSpots
from edgefuse.training.ship_shapes import box_sizes, likely_hulls
from edgefuse.training.targets import Targets
from tests.doubles.models import sea

CENTRE, HULL = np.array([[200.0, 150]]), np.array([[50.0, 10, 30]])


def with_ship(image, centre=CENTRE, hull=HULL):
    corners = corners_of_hulls(centre, hull)[0]
    cv2.fillConvexPoly(image, ((corners - 0.5) * 16).round().astype(np.int32), 255, shift=4)
    return corners


@pytest.fixture
def crops_of(save, tmp_path, monkeypatch):
    """Crops, in their plain look, of an image with one outlined ship."""
    monkeypatch.setattr("edgefuse.training.crops.change_look", lambda image, *_, **__: image)
    monkeypatch.setattr("edgefuse.training.crops.add_side_lobes", lambda *_: None)

    def make(image, keys="", ships=True, sensor="sar", **settings):
        corners = with_ship(image) / image.shape[::-1]
        save("all/a.png", image)
        (tmp_path / "all/a.txt").write_text("0 " + " ".join(map(str, corners.ravel())))
        (tmp_path / "data.yaml").write_text(f"train: all\nnames: [ship]\n{keys}")
        recipe = recipe_for("lean", sensor=sensor, **{"batch": 8} | settings)
        return Crops(
            [LabelledSet(Dataset(tmp_path / "data.yaml").split("train"), 1)], recipe, ships=ships, paired=False
        )

    return make


def test_hulls_follow_real_and_pasted_ships_through_every_turn(crops_of):
    crops, most = crops_of(sea((300, 400), level=20)), 0
    for images, targets, _ in map(crops.__getitem__, range(8)):
        centres = ((targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2).numpy()
        keels = corners_of_hulls(centres, targets.hulls.numpy() * [0.6, 0, 1]).astype(int)
        for sample, keel in zip(targets.sample, keels, strict=True):
            assert images[sample, keel[:, 1], keel[:, 0]].float().mean() > 140
        most = max(most, int(torch.bincount(targets.sample).max()))
    assert most > 4, "only pasting gives a sample more ships than it has crops"


def test_some_batches_show_a_ship_longer_than_the_usual_crop_in_as_many_pixels(crops_of):
    batches = list(map(crops_of(sea((300, 400), level=20), crop=128, batch=18).__getitem__, range(30)))
    assert {tuple(batch.images.shape[:2]) for batch in batches} == {(18, 128), (4, 256), (2, 384)}
    assert max(batch.targets.hulls[:, 0].max() for batch in batches) > 128


def test_other_objects_keep_upright_boxes(crops_of):
    crops = crops_of(sea((300, 400), level=20), ships=False)
    assert {round(angle) % 90 for step in range(4) for angle in crops[step].targets.hulls[:, 2].tolist()} == {0}


@pytest.mark.parametrize(
    ("shape", "keys", "zoom"), [((1200, 1500), "", 1), ((300, 400), "pixel_m: 10", 2), ((300, 400), "pixel_m: 1", 0.5)]
)
def test_ships_train_at_the_size_that_inference_will_see(crops_of, shape, keys, zoom):
    sizes = crops_of(sea(shape, level=20), keys, pixel_m=(2, 5)).object_sizes()
    assert np.median(np.hypot(*sizes.T)) == pytest.approx(52 * zoom, rel=0.2)


@pytest.mark.parametrize(("sensor", "least", "most"), [("optical", 0.03, 0.15), ("sar", 0, 0.02)])
def test_only_optical_crops_seek_out_a_lone_speck(crops_of, sensor, least, most):
    image = sea((320, 640), [(60, 250, 68, 258)], 60, 200)
    image[:, 400:] = default_rng(0).integers(0, 255, (40, 30)).repeat(8, 0).repeat(8, 1)
    aiming, rng = crops_of(image, sensor=sensor).aiming, default_rng(0)
    assert least <= np.mean([(abs(aiming.aim(rng).point - [64, 254]) < 24).all() for _ in range(1000)]) <= most


def test_a_false_alarm_is_traced_back_to_its_place_and_a_ship_never_is(crops_of):
    crops, spots = crops_of(sea((300, 400), [(100, 60, 116, 76)], 20, 250)), HardSpots()
    for images, _, origins in map(crops.__getitem__, range(6)):
        brightness = torch.nn.functional.avg_pool2d(images[..., 0].float(), 8)
        spots.note((brightness > 200).float(), origins)
    places = np.array(spots.state_dict())[:, 1:]
    assert (abs(places - [108, 68]) <= 24).all(1).mean() > 0.7


@given(st.floats(30, 80), st.floats(15, 75), st.booleans())
def test_a_hull_inferred_from_its_box_lies_on_the_right_diagonal(length, angle, mirrored):
    image, hull = sea((300, 400)), np.array([[length, length / 5.5, 180 - angle if mirrored else angle]])
    with_ship(image, hull=hull)
    half = box_sizes(hull) / 2
    assert likely_hulls(image, np.hstack([CENTRE - half, CENTRE + half])) == pytest.approx(hull, abs=0.5)


def test_the_lean_maps_that_minimise_the_loss_decode_to_two_ships_side_by_side():
    hulls, centres = np.array([[40, 7, 120.0]] * 2), np.array([[26.0, 30], [34.7, 35]])
    boxes = np.hstack([centres - box_sizes(hulls) / 2, centres + box_sizes(hulls) / 2])
    zeros = torch.zeros(2, dtype=torch.long)
    targets = Targets(zeros, zeros, torch.tensor(boxes).float(), torch.tensor(hulls).float(), torch.ones(2), zeros[:1])
    maps = [torch.zeros(1, count, 16, 16, requires_grad=True) for count in (1, coding.FIELDS)]
    optimizer = torch.optim.Adam(maps)
    for rate in np.geomspace(0.3, 0.002, 200):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        sum(coding.losses(*maps, targets).values()).backward()
        optimizer.step()
    rows, found = (output.detach().numpy() for output in coding.decode(*maps, 3))
    assert (rows[:, 4] > 0.5).tolist() == [True, True, False]
    assert np.sort(rows[:2, :4], axis=0) == pytest.approx(boxes, abs=0.5) and found[:2] == pytest.approx(hulls, abs=1)
