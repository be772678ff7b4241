import json

import cv2
import pytest

from tests.doubles.models import cells


def test_run_on_folders_writes_results_overlays_and_coco(cli, pipeline_file, save, tmp_path):
    for name in ("opt/1.png", "opt/2.png", "sar/1.JPG", "sar/2.png"):
        save(name, cells((1, 2)))
    out = tmp_path / "结果"
    cli("run", pipeline_file(), "--input", f"optical={tmp_path}/opt", "--input", f"sar={tmp_path}/sar", "--out", out)
    assert sorted(path.name for path in out.iterdir()) == ["1.json", "1.png", "2.json", "2.png", "coco.json", "sources"]
    result = json.loads((out / "1.json").read_text())
    assert (result["version"], result["status"], result["detections"][0]["box"]) == (1, "ok", [32, 16, 48, 32])
    coco = json.loads((out / "coco.json").read_text())
    assert [(entry["file_name"], entry["bbox"]) for entry in coco] == [(f"{k}.png", [32, 16, 16, 16]) for k in (1, 2)]
    (tmp_path / "overlay.png").write_bytes((out / "1.png").read_bytes())
    assert cv2.imread(str(tmp_path / "overlay.png"))[24, 31].tolist() == [90, 255, 60]


def test_one_bad_frame_does_not_stop_the_rest(cli, pipeline_file, save, tmp_path):
    for name in ("opt/a.png", "opt/b.png", "opt/c.png", "opt/d.png", "sar/a.png", "sar/d.png"):
        save(name, cells((1, 2)))
    for name in ("opt/a.png", "opt/c.png"):
        (tmp_path / name).write_bytes(b"broken")
    inputs = f"optical={tmp_path}/opt", f"sar={tmp_path}/sar"
    done = cli("run", pipeline_file(), "--input", *inputs, "--out", tmp_path / "out", status=3)
    statuses = [json.loads((tmp_path / "out" / f"{stem}.json").read_text())["status"] for stem in "abcd"]
    assert statuses == ["degraded", "degraded", "failed", "ok"]
    assert "opt/a.png" in done.err


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["optical=gone.png", "sar=gone.png"], "gone.png: no such file"),
        (["optcal=a.png"], "did you mean 'optical'"),
        (["optical"], "NAME=PATH"),
        (["optical=a.png", "sar=."], "all files or all folders"),
        (["optical=one", "sar=two"], "share no file stem"),
    ],
)
def test_bad_input_is_status_2_with_a_short_message_and_no_output(
    cli, pipeline_file, save, tmp_path, monkeypatch, inputs, message
):
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "one/x.png", "two/y.png"):
        save(name, cells())
    done = cli("run", pipeline_file(), "--input", *inputs, "--out", "out", status=2)
    assert message in done.err and len(done.err.splitlines()) <= 2
    assert not (tmp_path / "out").exists()


def test_no_command_overwrites_its_input(cli, model, table, save, tmp_path):
    image = save("a.png", cells((1, 1)))
    before = image.read_bytes(), model.read_bytes()
    cli("detect", model, image, "--out", tmp_path, status=2)
    cli("detect", model, image, save("b/a.jpg", cells()), "--out", tmp_path / "out", status=2)
    cli("quantize", model, "--precision", "fp16", "--out", model, status=2)
    cli("build", model, "--out", model, status=2)
    cli("calibrate", model, image, "--out", model, status=2)
    assert (image.read_bytes(), model.read_bytes()) == before


def test_a_large_scenes_overlay_is_a_preview_with_chips(cli, model, save, tmp_path):
    image = save("long.png", cells((1, 1), shape=(128, 4096)))
    cli("detect", model, image, "--out", tmp_path / "out")
    assert cv2.imread(str(tmp_path / "out" / "long.png")).shape == (64 + 128, 2048, 3)


def test_inspect_and_doctor_describe_files_and_the_machine(cli, model, table, save, pipeline_file, tmp_path):
    files = [model, table, save("a.png", cells()), pipeline_file()]
    kinds = [cli("inspect", file, "--json").json["kind"] for file in files]
    assert kinds == ["model", "calibration table", "image", "settings"]
    (tmp_path / "junk.onnx").write_bytes(b"junk")
    assert "junk.onnx" in cli("inspect", tmp_path / "junk.onnx", status=2).err
    assert {finding["subject"]: finding["state"] for finding in cli("doctor", "--json").json}["auto"] == "ok"


def test_a_remark_that_every_frame_shares_is_said_a_few_times_and_counted(cli, model, save, tmp_path):
    for number in range(9):
        save(f"in/{number}.png", cells((1, 1), (3, 3)))
    lines = cli("detect", model, tmp_path / "in", "--max-detections", 1, "--out", tmp_path / "out").err.splitlines()
    assert len(lines) == 4 and "6 more frames: a cap" in lines[-1]
