import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgefuse.core.hulls import corners_of_hulls
from edgefuse.imaging.rasters import Window
from edgefuse.tiling.joining import join_tiles
from edgefuse.tiling.nms import suppress
from edgefuse.tiling.tiles import plan_tiles
from tests.doubles.models import sea


def ships(centres, hulls, scores):
    """Rows with hulls."""
    corners = corners_of_hulls(np.array(centres, float), np.array(hulls, float))
    return np.column_stack([corners.min(1), corners.max(1), scores, np.zeros(len(scores)), hulls])


def suppressed(rows):
    return suppress(rows[:, :6].astype(np.float32), 0.1, 0.45, rows[:, 6:].astype(np.float32))


@given(st.floats(0, 179), st.floats(3, 12), st.integers(0, 99))
def test_a_raft_keeps_each_ship_and_loses_each_second_look(angle, beam, seed):
    noise, abeam = np.random.default_rng(seed), np.array([-np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    centres, hulls = 300 + beam * np.arange(4)[:, None] * abeam, np.array([[7 * beam, beam, angle]] * 4)
    again = centres + noise.uniform(-0.1, 0.1, (4, 2)) * beam, hulls + noise.uniform(-1, 1, (4, 3)) * (beam / 4, 0.2, 2)
    rows = np.vstack([ships(centres, hulls, [0.9] * 4), ships(*again, [0.5] * 4)])
    assert suppressed(rows) == pytest.approx(rows[:4], abs=1e-3)


def test_a_part_of_a_long_ship_is_not_another_ship_but_a_boat_beside_it_is():
    rows = ships([(300, 300), (320, 320), (290, 310)], [(80, 10, 45), (16, 8, 45), (16, 4, 45)], [0.9, 0.8, 0.7])
    assert suppressed(rows)[:, 4] == pytest.approx([0.9, 0.7])


def test_without_hulls_a_diagonal_raft_is_one_box():
    rows = ships([(300, 300), (294, 306)], [(80, 8, 45)] * 2, [0.9, 0.8])
    assert (len(suppressed(rows)), len(suppress(rows[:, :6].astype(np.float32), 0.1, 0.45))) == (2, 1)


def test_neighbours_of_which_each_tile_saw_one_stay_two():
    rows = ships([(590, 300), (586, 304)], [(60, 5, 45)] * 2, [0.9, 0.8])
    seen = [(Window(0, 0, 640, 640), rows[:1]), (Window(544, 0, 640, 640), rows[1:])]
    assert join_tiles(seen, (640, 1184)).rows.tolist() == rows.tolist()


@given(st.integers(150, 330), st.integers(150, 330), st.integers(20, 280), st.integers(3, 9), st.integers(0, 179))
def test_a_turned_ship_is_one_box_wherever_the_seams_cut_it(x, y, length, slimness, angle):
    image, seen = np.zeros((480, 480), np.uint8), []
    corners = cv2.boxPoints(((x, y), (length, max(3, length / slimness)), angle))
    cv2.fillPoly(image, [corners.round().astype(np.int32)], 1)
    for window in plan_tiles(image.shape, (256, 256), 32):
        left, top, width, height = cv2.boundingRect(image[window.top :, window.left :][:256, :256].copy())
        left, top = left + window.left, top + window.top
        seen.append((window, np.array([[left, top, left + width, top + height, 0.9, 0]])[: int(width > 0)]))
    left, top, width, height = cv2.boundingRect(image)
    assert join_tiles(seen, image.shape).rows[:, :4].tolist() == [[left, top, left + width, top + height]]


@pytest.mark.parametrize("angle", [0, 20, 70, 135])
def test_a_ship_longer_than_the_overlap_gets_its_whole_hull(blobs, angle):
    image = sea((1184, 1184))
    cv2.fillPoly(image, [cv2.boxPoints(((592, 592), (400, 20), angle)).round().astype(np.int32)], 240)
    [(length, beam, found_angle)] = blobs(hulls=True)(image=image).sources["image"].detections.hulls
    assert (length, beam) == pytest.approx((400, 21), abs=4)
    assert abs((found_angle - angle + 90) % 180 - 90) < 1


def test_ships_whose_network_gives_no_hulls_are_measured_and_other_objects_are_not(blobs):
    image = sea((640, 640), [(100, 100, 160, 110)])
    assert blobs()(image=image).sources["image"].detections.hulls.shape == (1, 3)
    assert blobs(info={"names": ("car",)})(image=image).sources["image"].detections.hulls is None


@pytest.mark.parametrize(
    ("sensor", "facts", "measured"),
    [("optical", {}, False), ("sar", {}, True), ("sar", {"iou": 0.7}, True), ("sar", {"final_hulls": True}, False)],
)
def test_a_networks_hulls_are_measured_again_only_in_radar_and_unless_they_are_final(blobs, sensor, facts, measured):
    pipeline = blobs(hulls=True, info=facts | {"sensor": sensor})
    (hull,) = pipeline(image=sea((640, 640), [(100, 100, 160, 110)])).detections.hulls
    assert (hull[:2].tolist() != [60, 10]) == measured


@pytest.mark.parametrize(("facts", "count"), [({"iou": 0.7}, 1), ({"iou": 0.7, "turned_nms": True}, 2)])
def test_only_a_model_that_says_so_is_pruned_by_turned_overlap(blobs, facts, count):
    """A boat's centre lies on a ship's hull. Our NMS takes it for a part of the ship, and the turned one does not."""
    pipeline = blobs(hulls=True, info=facts)
    rows = np.array([[100, 100, 200, 120, 0.9, 0], [110, 105, 120, 115, 0.8, 0], [0] * 6], np.float32)
    hulls = np.array([[100, 20, 0], [10, 10, 0], [0, 0, 0]], np.float32)
    pipeline.detectors["image"].runner.engine.wait = lambda _: {"detections": rows, "hulls": hulls}
    assert len(pipeline(image=sea((640, 640), [(100, 100, 200, 120)])).detections) == count
