"""A detector's own promises: the sensor's health, interrupts, forks and the time budget."""

import itertools
import sys

import numpy as np
import pytest

from edgefuse import Detector, InputError
from edgefuse.imaging.rasters import Raster
from edgefuse.runtime import runner, scan, schedule, scout, screening
from tests.doubles.models import cell_model, cells, give_scout, sea


def boxes_of(found):
    return sorted(map(tuple, found.boxes.round().astype(int).tolist()))


def water(shape, boxes=(), seed=0):
    image = np.random.default_rng(seed).integers(34, 46, shape, np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 240
    return image


@pytest.mark.parametrize("sensor", ["optical", "sar"])
@pytest.mark.parametrize(
    "image",
    [np.zeros((700, 900), np.uint8), np.full((64, 64), 65535, np.uint16), np.full((64, 64), np.nan, np.float32)],
    ids=["dead", "saturated", "no data"],
)
def test_a_sensor_that_sees_nothing_is_not_empty_sea(blobs, sensor, image):
    detector = blobs(image={"sensor": sensor}).detectors["image"]
    source = detector.observe(image)
    assert (source.status, source.bad_input, source.judged, source.coverage) == ("failed", True, False, 0)
    assert source.reason and not len(source.candidates) and detector.runner.engine.runs == 0
    with pytest.raises(InputError, match="nothing can be seen"):
        detector(image)
    assert detector.observe(water((200, 200))).status == "ok"


def test_an_overcast_frame_gives_no_evidence_but_a_clear_half_does(blobs):
    detector, image = blobs(image={"sensor": "optical"}).detectors["image"], water((640, 640, 3)) + 190
    image[:64, :64] = water((64, 64, 3))
    source = detector.observe(image)
    assert (source.status, source.bad_input, len(source.candidates)) == ("failed", True, 0)
    image[:320] = water((320, 640, 3))
    source = detector.observe(image)
    assert (source.status, source.judged, source.blind) == ("ok", True, pytest.approx(0.5, abs=0.05))


def test_the_ships_in_a_large_scenes_last_sliver_of_data_are_kept(blobs):
    image = np.zeros((2000, 2000), np.uint8)
    image[:300, :300] = water((300, 300), [(100, 100, 130, 110)])
    source = blobs().detectors["image"].observe(Raster(image, nodata=0))
    assert (source.status, source.judged, boxes_of(source.detections)) == ("degraded", False, [(100, 100, 130, 110)])


@pytest.mark.parametrize("second", [None, np.zeros((64, 64), np.uint16)], ids=["missing", "dead"])
def test_a_model_of_two_cameras_goes_on_without_one_and_says_so(tmp_path, second):
    with Detector.load(cell_model(tmp_path / "pair.onnx", inputs=("rgb", "infrared"), sensor="optical")) as detector:
        source = detector.observe(cells((1, 1)), second)
        assert (source.status, source.judged, boxes_of(source.detections)) == ("degraded", False, [(16, 16, 32, 32)])
        assert "infrared" in source.reason
        assert detector.observe(np.zeros((128, 128, 3), np.uint8), second).status == "failed"


def test_one_raster_with_an_infrared_band_serves_both_cameras(tmp_path):
    bands = np.dstack([cells((1, 1)), cells((1, 1))[..., 0]])
    with Detector.load(cell_model(tmp_path / "pair.onnx", inputs=("rgb", "infrared"), sensor="optical")) as detector:
        four = Raster(bands, band_names=("red", "green", "blue", "nir"))
        assert detector.observe(four).status == detector.observe(four, None).status == "ok"
        assert detector.observe(Raster(bands, band_names=("red", "green", "blue", "pan")), None).status == "degraded"


class Pipelined:
    """Like a real engine, it reads its inputs when started, keeps old outputs until then, and hates double starts."""

    def __init__(self, engine):
        self.inputs, self.close, self.engine, self.outputs, self.busy = engine.inputs, engine.close, engine, {}, set()

    def start(self, slot):
        assert slot not in self.busy
        self.busy.add(slot)
        self.outputs[slot] = {"detections": self.engine.wait(slot)["detections"].copy()}

    def wait(self, slot):
        self.busy.discard(slot)
        return self.outputs[slot]


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("screen", [False, True])
def test_a_fault_at_any_line_costs_only_the_frame_that_it_strikes(blobs, fault, screen):
    keys = {"overlap": 16, "screen": screen}
    detector = blobs((64, 64), capacity=4, info={"names": ("car",), "top": 4}, image=keys).detectors["image"]
    give_scout(detector, (64, 64))
    detector.scout.runner.engine = Pipelined(detector.scout.runner.engine)
    detector.runner.engine = Pipelined(detector.runner.engine)
    watched = {runner.__file__, scan.__file__, scout.__file__, screening.__file__}

    def frame(number):
        box = (10 + number % 100, 20, 20 + number % 100, 30)
        return sea((64, 160), [box]), [box]

    for line in itertools.count():
        lines = itertools.count()

        def strike(code, event, _, line=line, lines=lines):
            if code.f_code.co_filename not in watched:
                return None
            if event == "line" and next(lines) == line:
                raise fault
            return strike

        waiting = detector.scan([Raster(frame(line)[0])])  # another frame's runs are in the engine meanwhile
        list(waiting.steps())
        before = sys.gettrace()
        sys.settrace(strike)
        try:
            struck = detector.observe(frame(line + 30)[0])
        except fault:
            struck = None
        finally:
            sys.settrace(before)
        assert struck is None or boxes_of(struck.detections) == frame(line + 30)[1]
        assert boxes_of(detector(frame(line + 60)[0])) == frame(line + 60)[1]
        if fault is KeyboardInterrupt:  # any other error, raised in waiting for a run, is that run's
            assert boxes_of(waiting.result(0.25).detections) == frame(line)[1]
        if next(lines) <= line:
            break
    assert line > 100


FORKING = """
import os, signal, sys, numpy, edgefuse
image = numpy.random.default_rng(0).integers(30, 40, (128, 128, 3), numpy.uint8)
image[16:32, 16:32] = 240
detector = edgefuse.Detector.load(sys.argv[1])
if os.fork() == 0:
    signal.alarm(120)
    try:
        detector(image)
    except edgefuse.EdgefuseError as error:
        print(error, flush=True)
    detector.close()
    os._exit(0)
print(os.wait()[1], len(detector(image)))
"""


def test_a_forked_child_is_told_why_it_cannot_detect_and_its_parent_goes_on(python, model):
    child, parent = python(FORKING, model).splitlines()
    assert "fork" in child and parent == "0 1"


class Clock:
    """Time passes only as the engines work and as tiles are ranked."""

    TILE_S, SCOUT_S, RANK_S = 1.0, 0.2, 0.05

    def __init__(self, detector, monkeypatch):
        self.now, self.ranked = 0.0, 0
        detector.runner.run_s, engine = self.TILE_S, detector.runner.engine
        engine.wait = self.slowed(engine.wait, self.TILE_S)
        if detector.scout:
            engine = detector.scout.runner.engine
            engine.wait = self.slowed(engine.wait, self.SCOUT_S)
        promise = scan.promise

        def slow_promise(*arguments):
            self.now, self.ranked = self.now + self.RANK_S, self.ranked + 1
            return promise(*arguments)

        monkeypatch.setattr(scan, "promise", slow_promise)
        monkeypatch.setattr(schedule, "monotonic", lambda: self.now)

    def slowed(self, wait, seconds):
        def slow_wait(slot):
            self.now += seconds
            return wait(slot)

        return slow_wait


def finished(detector, image, deadline):
    under_way = detector.scan([Raster(image)], deadline=deadline)
    list(under_way.steps())
    return under_way, under_way.result(0.25)


SHIPS = [(1530, 1530, 1550, 1536), (100, 1540, 108, 1544), (900, 1120, 930, 1126)]


@pytest.mark.parametrize("screen", [False, True])
@pytest.mark.parametrize("budget_s", [0, 3, 12, 40])
def test_a_budget_is_kept_to_within_a_tile_and_goes_to_the_ships_first(blobs, monkeypatch, budget_s, screen):
    detector = blobs((256, 256), image={"overlap": 48, "screen": screen}).detectors["image"]
    give_scout(detector, (256, 256))
    clock, image = Clock(detector, monkeypatch), water((1700, 1700), SHIPS)
    image[:600] = np.random.default_rng(0).integers(20, 140, (75, 213), np.uint8).repeat(8, 0).repeat(8, 1)[:, :1700]
    under_way, source = finished(detector, image, budget_s)
    assert clock.now <= budget_s + clock.TILE_S and source.coverage > 0
    assert (source.status == "ok") == (source.coverage == 1)
    if budget_s <= 12:
        assert source.status == "degraded" and "budget" in source.reason and not source.bad_input
    if budget_s >= 12:
        assert boxes_of(source.detections) == sorted(SHIPS)
    points = np.random.default_rng(0).uniform(0, 1700, (20_000, 2))
    assert under_way.hides(points).mean() == pytest.approx(1 - source.coverage, abs=0.02)


def test_a_budget_that_is_not_reached_changes_and_costs_nothing(blobs, monkeypatch):
    detector = blobs((256, 256), image={"overlap": 48}).detectors["image"]
    clock = Clock(detector, monkeypatch)
    _, source = finished(detector, water((1700, 1700), SHIPS), 100)
    assert (source.status, source.coverage, clock.ranked, boxes_of(source.detections)) == ("ok", 1, 0, sorted(SHIPS))
