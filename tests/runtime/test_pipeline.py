import gc
import json
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgefuse
from edgefuse import BackendError, Detector, InputError, Pipeline
from tests.doubles.models import cell_model, cells, sea


@pytest.fixture
def pipeline(pipeline_file):
    with Pipeline.load(pipeline_file()) as loaded:
        yield loaded


def test_two_sources_fuse_into_one_list(pipeline):
    result = pipeline(optical=cells((1, 1), (6, 2)), sar=cells((1, 1)), time=86400.5, frame_id=np.int64(7))
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (plain["status"], plain["time"], plain["frame_id"]) == ("ok", "1970-01-02T00:00:00.500000+00:00", 7)
    assert [(item["box"], list(item["sources"]), item["class"]) for item in plain["detections"]] == [
        ([16, 16, 32, 32], ["optical", "sar"], "ship"),
        ([32, 96, 48, 112], ["optical"], "ship"),
    ]
    assert result.detections.scores[0] > result.sources["sar"].detections.scores[0]
    assert sum(result.timings.values()) - result.timings["total"] <= result.timings["total"] + 1e-6


def test_a_source_of_another_pixel_size_is_mapped_to_the_reference(pipeline):
    result = pipeline(optical=cells((1, 1)), sar=cells((1, 1))[::2, ::2])
    assert result.detections.boxes.tolist() == [[16, 16, 32, 32]]
    assert result.sources["sar"].detections.boxes.tolist() == [[8, 8, 16, 16]]


@pytest.mark.parametrize(("optical", "cause"), [(None, "missing"), ("gone.png", "gone.png"), (np.zeros(5), "H x W")])
def test_a_lost_source_degrades_the_frame_and_the_next_is_the_reference(pipeline, optical, cause):
    result = pipeline(optical=optical, sar=cells((1, 1))[::2, ::2])
    assert (result.status, result.reference) == ("degraded", "sar")
    assert cause in result.sources["optical"].reason
    assert result.detections.boxes.tolist() == [[8, 8, 16, 16]]


def test_the_frame_fails_when_every_source_does(pipeline):
    result = pipeline()
    assert (result.status, len(result.detections), result.to_dict()["detections"]) == ("failed", 0, [])


@pytest.mark.parametrize("fault", [BackendError("bus error"), RuntimeError("bus error")])
def test_a_failing_engine_costs_its_source_one_frame_and_not_the_reference_frame(blobs, fault):
    pipeline = blobs(a={}, b={})
    frame = {"a": sea((640, 640), [(20, 20, 40, 40)]), "b": sea((320, 320), [(10, 10, 20, 20)])}
    pipeline.detectors["a"].runner.engine.fault = fault
    result = pipeline(**frame)
    assert (result.status, result.reference, len(result.sources["a"].detections)) == ("degraded", "a", 0)
    assert "bus error" in result.reason
    assert result.detections.boxes.tolist() == [[20, 20, 40, 40]]
    pipeline.detectors["a"].runner.engine.fault = None
    assert pipeline(**frame).status == "ok"


def test_nan_from_the_network_is_a_failure_and_not_an_empty_sea(blobs):
    pipeline = blobs()
    pipeline.detectors["image"].runner.engine.wait = lambda _: {"detections": np.full((9, 6), np.nan, np.float32)}
    assert "NaN" in pipeline(image=sea((64, 64), [(9, 9, 20, 14)])).reason


def test_a_mistyped_input_is_an_error_that_suggests_the_name(pipeline):
    with pytest.raises(InputError, match="did you mean 'optical'"):
        pipeline(optcal=cells())


def test_a_later_frame_does_not_change_an_earlier_result(pipeline):
    first = pipeline(optical=cells((1, 1)), sar=cells((1, 1)))
    before = first.to_dict(), first.sources["sar"].detections.rows.tolist()
    for _ in range(3):
        pipeline(optical=cells((4, 4)), sar=cells((5, 5)))
    pipeline.close()
    assert (first.to_dict(), first.sources["sar"].detections.rows.tolist()) == before
    with pytest.raises(edgefuse.EdgefuseError, match="closed"):
        pipeline(optical=cells())


def test_threads_each_get_their_own_frames_boxes(pipeline):
    def box(number):
        image = cells(divmod(number % 64, 8))
        return pipeline(optical=image, sar=image).detections.boxes.tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(box, range(192))) == [box(number) for number in range(192)]


def test_a_stream_gives_what_calls_give_even_when_the_camera_reuses_its_buffer(pipeline):
    def camera():
        buffer = cells()
        for number in range(6):
            buffer[...] = cells((number, number))
            yield {"optical": buffer, "sar": None if number == 2 else buffer, "frame_id": number}

    results = list(pipeline.stream(camera()))
    assert [(r.frame_id, r.detections.boxes[0, 0]) for r in results] == [(k, 16 * k) for k in range(6)]
    assert [result.status for result in results] == ["ok", "ok", "degraded", "ok", "ok", "ok"]
    next(pipeline.stream(camera()))  # abandoned with a frame in flight
    assert pipeline(optical=cells((7, 7))).detections.boxes.tolist() == [[112, 112, 128, 128]]


@pytest.mark.parametrize("as_file", [False, True])
def test_every_source_is_started_before_any_is_awaited_and_a_stream_runs_a_frame_ahead(blobs, save, as_file):
    pipeline, calls, image = blobs(a={}, b={}), [], sea((64, 64), [(9, 9, 20, 14)])
    image = save("a.png", np.dstack([image] * 3)) if as_file else image
    for name, detector in pipeline.detectors.items():
        engine = detector.runner.engine
        engine.start = lambda slot, name=name: calls.append(name.upper())
        engine.wait = lambda slot, name=name, wait=engine.wait: calls.append(name) or wait(slot)
    list(pipeline.stream([{"a": image, "b": image}] * 3))
    assert "".join(calls) == "ABABabABabab"


def test_memory_levels_off_over_frames_of_varying_size(pipeline):
    def run(count):
        for number in range(count):
            image = cells((1, 1), shape=(64 + number % 80, 128))
            pipeline(optical=image, sar=image).to_dict()
        sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive, which would pass for a leak
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -run(160) + run(800) < 30_000
    finally:
        tracemalloc.stop()


def test_a_pair_shares_one_field_or_its_source_fails(tmp_path):
    path = cell_model(tmp_path / "pair.onnx", inputs=("rgb", "infrared"))
    with Detector.load(path) as detector:
        assert len(detector(cells((1, 1)), np.ones((64, 64), np.uint16))) == 1
        with pytest.raises(InputError, match="same field"):
            detector(cells(), np.ones((64, 128), np.uint8))
        with pytest.raises(InputError, match="rgb, infrared"):
            detector(cells())
    with Pipeline.of_model(path) as pipeline:
        assert pipeline(rgb=cells((1, 1))).status == "degraded"
        assert pipeline().status == "failed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sorces: {}", "did you mean 'sources'"),
        ("sources: {a: {model: MODEL, presicion: int8}}", "did you mean 'precision'"),
        ("sources: {a: {model: MODEL, precision: int4}}", "did you mean 'int8'"),
        ("sources: {a: {model: MODEL, conf: 25}}", "from 0 to 1"),
        ("sources: {a: {model: MODEL}, a: {model: MODEL}}", "given twice"),
        ("sources: {a: {}}", "'model' is missing"),
        ("sources: {../a: {model: MODEL}}", "cannot name"),
        ("sources: {a: {model: MODEL}}\nfusion: {sources: {b: {}}}", "unknown source 'b'"),
        ("sources: {a: {model: MODEL}}\nversion: 2", "version 2"),
        ("sources: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("[" * 5000, "not valid YAML"),
        ("", "'sources' is missing"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, model, text, message):
    (tmp_path / "p.yaml").write_text(text.replace("MODEL", str(model)))
    with pytest.raises(InputError, match=f"p.yaml.*{message}"):
        Pipeline.load(tmp_path / "p.yaml")


def test_settings_as_people_type_them(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    cell_model(tmp_path / "models" / "m.onnx")
    (tmp_path / "f.yaml").write_text("gate: 5e-1")
    text = "\ufeffSources:\r\n  a: {Model: models\\m.onnx, precision: FP32, max-detections: '9'}\r\nfusion: f.yaml\r\n"
    (tmp_path / "p.yaml").write_text(text)
    monkeypatch.chdir("/")
    with Pipeline.load(tmp_path / "p.yaml", conf=0.5) as pipeline:
        settings = pipeline.settings
    assert (settings.sources["a"].max_detections, settings.fusion.gate, settings.conf) == (9, 0.5, 0.5)
