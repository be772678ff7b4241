"""The shipped models, through the commands that users run."""

import json
import os
import re
import sys
from collections import Counter

import numpy as np
import pytest
import yaml

from edgefuse import Detector, Pipeline, Raster
from edgefuse.cli.main import main
from edgefuse.core.columns import centres
from edgefuse.datasets.dataset import Dataset
from edgefuse.evaluation.centres import score_centres
from edgefuse.fusion.agreement import agreement
from edgefuse.imaging.simulation import simulate
from edgefuse.models.reference import BUILT_IN_PIPELINE, built_in_pipelines
from tools import acceptance

SHIP_MODELS = ("ship-optical", "ship-sar", "lean-optical", "lean-sar")


def detections(path):
    return json.loads(path.read_text())["detections"]


def run_on_composed_pairs(*arguments):
    """A frame of them may be all cloud, or have only displaced ships, and is then rightly degraded."""
    assert main(["run", *map(str, arguments)]) in (0, 3)
    statuses = Counter(json.loads(file.read_text())["status"] for file in arguments[-1].glob("[0-9]*.json"))
    assert statuses["ok"] + statuses["degraded"] == 76 and statuses["degraded"] < 8


def f1(detector, items):
    truth = [item.truth_with_hulls(item.pixels(None, False).shape[:2]) for item in items]
    found = [detector(item.path).rows for item in items]
    return score_centres(truth, found, [item.min_length_px for item in items]).at(0).f1


@pytest.mark.parametrize("name", built_in_pipelines())
def test_the_demo_fuses_what_each_sensor_misses(cli, tmp_path, name):
    rows = {line.split()[0]: line.split()[1:] for line in cli("demo", name, "--out", tmp_path).out.splitlines()}
    assert rows["fused"] == ["12", "0", "0"] and int(rows["optical"][1]) > 0 and int(rows["sar"][1]) > 0
    assert {"demo.json", "demo.png", "coco.json", "side-by-side.png"} <= set(os.listdir(tmp_path))


@pytest.mark.parametrize("name", SHIP_MODELS)
def test_int8_agrees_with_fp32(name):
    """A back end that rounds at each Concat, or whose sums overflow, agrees far less."""
    found = []
    for precision in ("fp32", "int8"):
        with Detector.load(name, precision=precision, conf=0.05) as detector:
            found.append([detector(getattr(simulate(seed), name.partition("-")[2])).rows for seed in range(3)])
    assert agreement(*found) > 0.93


@pytest.mark.parametrize("name", SHIP_MODELS)
def test_most_ships_of_real_ports_are_found_and_most_reports_are_ships(data, name):
    """The benchmarks have the figures. This is the least that is of any use."""
    folder, step = ("hrsid", 3) if name.endswith("sar") else ("sentinel2-ports", 1)
    with Detector.load(name) as detector:
        assert f1(detector, Dataset(data / folder / "data.yaml").split("val")[::step]) > 0.6


@pytest.mark.parametrize("name", SHIP_MODELS)
def test_a_crowded_anchorage_does_not_collapse(name):
    scenes = (simulate(seed, 128, 1) for seed in range(100))
    scene = next(one for one in scenes if np.ptp(one.boxes.reshape(2, 2), axis=0).max() < 22)
    x, y = scene.boxes.reshape(2, 2).mean(0).astype(int) - 14
    ship = getattr(scene, name.partition("-")[2])[y : y + 28, x : x + 28]
    with Detector.load(name) as detector:
        assert len(detector(np.tile(ship, (22, 22, 1)))) == pytest.approx(484, rel=0.1)


@pytest.mark.parametrize("name", ["ship-sar", "lean-sar"])
def test_a_ship_with_strong_side_lobes_is_found(data, name):
    with Detector.load(name) as detector:
        found = detector(data / "geotiff/s1-los-angeles/sigma0-db.tif")
    assert np.hypot(*(centres(found.rows) - [321, 240]).T).min() < 6


@pytest.mark.parametrize("name", ["ship-sar", "lean-sar"])
def test_a_small_ship_in_a_small_chip_is_found_and_measured(name):
    scene = simulate(0, 128, 1)
    x, y = scene.boxes.reshape(2, 2).mean(0).astype(int) - 32
    chip = np.ascontiguousarray(scene.sar[y : y + 64 : 2, x : x + 64 : 2])
    with Detector.load(name) as detector:
        ((length, beam, _),) = detector(chip).hulls
    assert length == pytest.approx(np.hypot(*np.ptp(scene.boxes.reshape(2, 2), axis=0)) / 2, rel=0.25) and beam < 6


@pytest.mark.parametrize("infrared", ["working", "missing", "dead"])
def test_risnet_finds_the_ships_of_real_ports_with_or_without_its_infrared(data, infrared):
    truth, found = [], []
    with Detector.load("risnet-ship") as detector:
        for item in Dataset(BUILT_IN_PIPELINE.parent / "data/sentinel2-ports.yaml").split("val"):
            shape = item.pixels(None, False).shape[:2]
            second = {"working": item.infrared, "missing": None, "dead": np.zeros(shape, np.uint16)}[infrared]
            seen = detector.observe(item.path, second)
            assert seen.status == ("ok" if infrared == "working" else "degraded")
            truth.append(item.truth_with_hulls(shape))
            found.append(seen.detections.rows)
    assert score_centres(truth, found).at(0).f1 > 0.6


def test_one_raster_of_four_bands_serves_both_of_risnets_inputs():
    scene = simulate()
    infrared = np.ascontiguousarray(scene.optical[..., :1])
    shuffled = Raster(np.dstack([infrared, scene.optical[..., ::-1]]), band_names=("nir", "blue", "green", "red"))
    with Pipeline.load("rgb-nir-sar") as pipeline:
        apart = pipeline(rgb=scene.optical, infrared=infrared, sar=scene.sar)
        together = pipeline(rgb=shuffled, sar=scene.sar)
    assert apart.status == together.status == "ok" and len(apart.detections) >= len(scene.boxes)
    assert np.array_equal(apart.detections.rows, together.detections.rows)


def test_a_recipe_builds_and_keeps_its_accuracy_in_int8(cli, data):
    recipe = BUILT_IN_PIPELINE.with_name("risnet-street.yaml")
    said = cli("build", recipe, "--check", data / "msrs-det/data.yaml", "--max-drop", 2).out
    assert float(said.split()[1]) > 60


@pytest.mark.parametrize("name", ["risnet-street", "risnet-ship"])
def test_risnet_builds_on_a_single_core(python, tmp_path, name):
    script = "import os, edgefuse; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    script += f"print(edgefuse.Detector.load('{name}', backend='openvino').precision)"
    assert python(script, EDGEFUSE_CACHE=str(tmp_path)) == "int8\n"


def test_fusion_gains_the_papers_margin_on_composed_pairs(cli, data, tmp_path):
    pairs = data / "composite-pairs/test"
    inputs = [f"{name}={pairs / name}" for name in ("optical", "sar")]
    run_on_composed_pairs("--input", *inputs, "--simultaneous", "--conf", 0.001, "--no-overlay", "--out", tmp_path)
    files = [tmp_path / name for name in ("coco.json", "sources/optical.json", "sources/sar.json")]
    fused, *alone = (
        one["centres"]["ap"] for one in cli("eval", *files, "--truth", pairs / "truth.json", "--json").json.values()
    )
    assert fused >= max(alone) + 0.0495


def test_a_sentinel_2_harbour_in_band_files_yields_its_vessels_at_their_coordinates(cli, data, tmp_path):
    """The model was trained on this port, so this holds the coordinates and not its accuracy."""
    rasterio = pytest.importorskip("rasterio")
    from rasterio.warp import transform

    folder = data / "geotiff/s2-honolulu"
    cli("detect", "ship-optical", f"{folder}/B04.tiff,B03.tiff,B02.tiff", "--out", tmp_path)
    found = detections(tmp_path / "s2-honolulu-B04.json")
    with rasterio.open(folder / "B04.tiff") as file:
        world = transform("EPSG:4326", file.crs, [one["lon"] for one in found], [one["lat"] for one in found])
        points = np.column_stack(~file.transform @ tuple(map(np.array, world)))
    boxes = np.array([one["bbox"] for one in json.loads((folder / "honolulu_coco.json").read_text())["annotations"]])
    hits = (np.abs(points[:, None] - boxes[:, :2] - boxes[:, 2:] / 2) <= boxes[:, 2:] / 2 + 2).all(2)
    assert hits.any(0).sum() >= 3 and hits.any(1).mean() >= 0.5


def test_every_sample_raster_runs_or_names_the_setting_that_it_needs(cli, data, tmp_path):
    for file in sorted(data.glob("geotiff/*/*.tif*")):
        model = "lean-sar" if re.search("S1|vv|sigma0", file.name) else "lean-optical"
        cli("detect", model, file, "--out", tmp_path / file.name)
        assert json.loads(next(tmp_path.glob(f"{file.name}/*.geojson")).read_text())["type"] == "FeatureCollection"


def test_borrowed_checkpoints_go_through_int8_to_fused_ships(cli, data, tmp_path):
    pytest.importorskip("torch")
    sources, pairs = {}, data / "s1s2-pairs"
    for name, weights, images in (("optical", "diorship", "nwpu"), ("sar", "sar", "ssdd")):
        model, table = tmp_path / f"{name}.onnx", tmp_path / f"{name}.json"
        cli("export", data / f"checkpoints/yolov5n-{weights}.pt", "--out", model)
        cli("calibrate", model, data / images / "data.yaml", "--count", 16, "--method", "mse", "--out", table)
        sources[name] = {"model": model.name, "calib": table.name}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"sources": sources}))
    said = cli("run", tmp_path / "p.yaml", "--input", f"optical={pairs}/opt", f"sar={pairs}/sar", "--out", tmp_path).out
    assert "int8" in said and len(detections(tmp_path / "101.json")) >= 10
    inputs = (f"{name}={data}/composite-pairs/test/{name}" for name in sources)
    run_on_composed_pairs(tmp_path / "p.yaml", "--input", *inputs, "--out", tmp_path / "composed")
    assert len(list(tmp_path.glob("composed/*.png"))) == 76 and json.loads(
        (tmp_path / "composed/coco.json").read_text()
    )


def test_risnet_fuses_with_a_coco_yolov5(cli, data, tmp_path):
    pytest.importorskip("torch")
    cli("export", data / "checkpoints/yolov5n-coco.pt", "--out", tmp_path / "coco.onnx")
    (tmp_path / "p.yaml").write_text(
        "sources: {street: {model: risnet-street, inputs: [rgb, infrared]}, coco: {model: coco.onnx, inputs: [rgb]}}"
    )
    inputs = f"rgb={data}/msrs-det/images/val", f"infrared={data}/msrs-det/infrared/val"
    cli("run", tmp_path / "p.yaml", "--input", *inputs, "--no-overlay", "--out", tmp_path / "out")
    found = [one for file in tmp_path.glob("out/0*.json") for one in detections(file)]
    assert {"person", "car"} <= {one["class"] for one in found if len(one["sources"]) == 2}


def test_the_acceptance_script_writes_its_report(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--backend", "openvino", "--only", "lean-sar", "--seconds", "0"])
    monkeypatch.chdir(tmp_path)
    acceptance.main()  # its verdict on speed is this machine's own
    report = (tmp_path / "out/acceptance/report.md").read_text()
    for step in (
        "int8 builds | pass",
        "int8 against FP32 on the CPU | pass",
        "int8 latency | note",
        "outside INT8 | note",
    ):
        assert f"lean-sar {step}" in report
