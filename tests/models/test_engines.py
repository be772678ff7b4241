import ast
import dataclasses
import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edgefuse import BackendError, Detector, InputError, backends
from edgefuse.backends import openvino
from edgefuse.models.build import EngineSettings, obtain_engine
from edgefuse.models.calibrate import calibrate
from edgefuse.models.engine_file import read_engine, write_engine
from edgefuse.models.model_file import parse_model
from edgefuse.models.ranges import Magnitudes
from edgefuse.models.table import Table
from tests.doubles.models import cell_model, cells


@pytest.fixture
def engine(cli, model, table, tmp_path):
    cli(
        "build", model, "--precision", "INT8", "--calib", table, "--backend", "openvino", "--out", tmp_path / "a.engine"
    )
    return tmp_path / "a.engine"


@pytest.mark.parametrize("precision", ["int8", "fp16", "fp32"])
def test_every_precision_finds_the_same_box(model, table, precision):
    found = Detector.load(model, calib=table, precision=precision)(cells((1, 2)))
    assert found.rows[0] == pytest.approx([32, 16, 48, 32, 1 / (1 + np.exp(-12 * (240 / 255 - 0.65))), 0], abs=5e-3)


def test_a_model_with_a_table_runs_int8_and_int8_needs_one(model, table):
    assert (Detector.load(model, calib=table).precision, Detector.load(model, backend="openvino").precision) == (
        "int8",
        "fp32",
    )
    with pytest.raises(InputError, match="edgefuse calibrate"):
        Detector.load(model, precision="int8")


def test_an_engine_records_its_origin_and_runs(cli, engine, table):
    facts = cli("inspect", engine, "--json").json
    assert (facts["precision"], facts["model_sha256"]) == ("int8", Table.load(table).model_sha256)
    assert Detector.load(engine)(cells((1, 1))).labels == ["ship"]
    with pytest.raises(InputError, match="is int8, not fp16"):
        Detector.load(engine, precision="fp16")


def test_no_flipped_bit_in_an_engine_model_or_table_goes_unnoticed(engine, model, table, tmp_path):
    rng, damaged, whole = np.random.default_rng(0), tmp_path / "damaged", Table.load(table)
    readers = {engine: read_engine, model: lambda path: parse_model(path.read_bytes(), path), table: Table.load}
    for path, read in readers.items():
        for bit in rng.integers(0, 8 * path.stat().st_size, 350):
            data = bytearray(path.read_bytes())
            data[bit // 8] ^= 1 << bit % 8
            damaged.write_bytes(data)
            try:
                assert read(damaged) == whole  # only in a table: a flip in its spacing, or in a key's letter case
            except InputError as error:
                assert "damaged" in str(error)  # noqa: PT017


def test_a_foreign_engine_is_refused_before_it_is_deserialised(engine, monkeypatch):
    here = openvino.target()
    monkeypatch.setattr(openvino, "target", lambda: here | {"version": "1999.1"})
    monkeypatch.setattr(openvino, "load", None)
    with pytest.raises(InputError, match=f"built for openvino {here['version']}.*is openvino 1999.1.*edgefuse build"):
        Detector.load(engine)


def test_a_table_for_other_weights_is_refused(cli, table, tmp_path):
    other = cell_model(tmp_path / "other.onnx", gain=13)
    assert "other weights" in cli("build", other, "--calib", table, "--out", tmp_path / "b.engine", status=2).err
    assert not (tmp_path / "b.engine").exists()


def test_build_remakes_only_what_is_stale_and_a_failed_build_keeps_the_old_engine(cli, tmp_path, monkeypatch):
    for name in "ab":
        cell_model(tmp_path / f"{name}.onnx")
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text("sources: {a: {model: a.onnx, engine: a.engine}, b: {model: b.onnx, engine: b.engine}}")

    def states():
        return [line.split(": ")[1] for line in cli("build", pipeline, "--backend", "openvino").out.splitlines()]

    assert (states(), states()) == (["built"] * 2, ["up to date"] * 2)
    cell_model(tmp_path / "b.onnx", gain=9)
    assert states() == ["up to date", "built"]
    cell_model(tmp_path / "b.onnx", gain=8)
    before = (tmp_path / "b.engine").read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    cli("build", pipeline, "--backend", "openvino", status=1)
    assert (tmp_path / "b.engine").read_bytes() == before and not list(tmp_path.glob(".*"))


def test_the_cache_builds_once_mends_itself_and_can_forbid_building(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path))
    builds, build = [], openvino.build
    monkeypatch.setattr(openvino, "build", lambda *arguments: builds.append(1) or build(*arguments))
    with pytest.raises(InputError, match="edgefuse build"):
        Detector.load(model, build=False)
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: Detector.load(model, backend="openvino").engine_file, range(4)))
    assert len(builds) == 1
    path.write_bytes(path.read_bytes()[:-1])
    assert len(Detector.load(model, backend="openvino")(cells((1, 1)))) == 1 and len(builds) == 2


def test_an_unwritable_cache_still_works(model, monkeypatch):
    monkeypatch.setenv("EDGEFUSE_CACHE", str(model / "not-a-folder"))
    assert len(Detector.load(model)(cells((1, 1)))) == 1


def test_a_back_end_never_silently_becomes_another(model, monkeypatch, tmp_path):
    def broken():
        raise BackendError("no driver")

    monkeypatch.setattr("edgefuse.backends.tensorrt.target", broken)
    monkeypatch.setattr("edgefuse.core.board.ROOT", tmp_path)
    assert Detector.load(model).backend == "openvino"
    with pytest.raises(BackendError, match="no driver"):
        Detector.load(model, backend="tensorrt")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "nv_tegra_release").touch()  # now it is a Jetson
    with pytest.raises(BackendError, match=r"no driver.*doctor"):
        Detector.load(model)


@pytest.mark.parametrize(("share", "status", "message"), [(0.72, 0, "drifts"), (0.3, 1, "collapsed")])
def test_calibrate_reports_drift_and_refuses_collapse(cli, model, save, tmp_path, monkeypatch, share, status, message):
    monkeypatch.setattr(Magnitudes, "range", lambda *_: share)
    done = cli(
        "calibrate", model, save("images/a.png", cells((1, 1))).parent, "--out", tmp_path / "t.json", status=status
    )
    assert message in done.err
    assert (tmp_path / "t.json").exists() == (status == 0)


def test_calibrate_needs_images_and_says_when_it_could_check_nothing(cli, model, save, tmp_path):
    (tmp_path / "none").mkdir()
    assert "no images" in cli("calibrate", model, tmp_path / "none", "--out", tmp_path / "t.json", status=2).err
    assert "unchecked" in cli("calibrate", model, save("dark.png", cells()), "--out", tmp_path / "t.json").err
    assert "agreement" not in json.loads((tmp_path / "t.json").read_text())


def test_calibration_sees_images_as_inference_does(model):
    deep = cells((1, 1)).astype(np.uint16) * 16
    assert calibrate(model, [[deep]], method="max").table.ranges["unit"] == pytest.approx(1, abs=0.01)


def test_range_methods_treat_an_outlier_as_documented():
    magnitudes = Magnitudes()
    magnitudes.add(np.append(np.random.default_rng(0).normal(0, 1, 10**6), [-30, np.nan]).astype(np.float32))
    assert magnitudes.range("max") == pytest.approx(30, rel=0.01)
    assert magnitudes.range("percentile") == pytest.approx(4.4, abs=0.3)
    assert 4 < magnitudes.range("mse") < 29


def test_build_check_fails_on_a_drop_and_writes_no_engine(cli, model, table, save, tmp_path, monkeypatch):
    pytest.importorskip("pycocotools")
    save("images/a.png", cells((5, 5)))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "a.txt").write_text("0 0.6875 0.6875 0.125 0.125")
    (tmp_path / "data.yaml").write_text("val: images\nnames: [ship]")
    command = ("build", model, "--check", tmp_path / "data.yaml", "--out", tmp_path / "e.engine", "--calib")
    good = Table.load(table)
    Table(**vars(good) | {"ranges": dict.fromkeys(good.ranges, 1e-4)}).save(tmp_path / "bad.json")
    assert "falls from 100.00" in cli(*command, tmp_path / "bad.json", status=1).err
    assert not (tmp_path / "e.engine").exists()
    assert "AP50 100.00 in int8" in cli(*command, table).out
    monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path / "empty"))  # both engines are now built in one folder
    assert "AP50 100.00" in cli("build", model, "--check", tmp_path / "data.yaml", "--calib", table).out


def test_an_earlier_releases_engine_serves_where_building_is_forbidden(model, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path))
    built = obtain_engine(EngineSettings(str(model), backend="openvino"))
    facts = [1, built.header.model_sha256, None, "fp32", built.header.target, None, None]  # the first release's key
    key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    write_engine(tmp_path / f"fp32-{key[:24]}.engine", dataclasses.replace(built.header, key=key), built.plan)
    built.path.unlink()
    assert len(Detector.load(model, backend="openvino", build=False)(cells((1, 1)))) == 1
    assert "earlier release" in caplog.text
    assert Detector.load(model, backend="openvino").engine_file == built.path


def test_settings_for_the_cpu_drop_what_is_the_gpus(model, table, tmp_path):
    gpu = EngineSettings(str(model), table, "fp16", "tensorrt", tmp_path / "gpu.engine", 512, 0)
    built = obtain_engine(gpu.on_cpu())
    assert (built.header.target["backend"], built.header.precision) == ("openvino", "fp32")
    assert not gpu.engine.exists()


def test_arms_cpu_runs_fp32_unless_int8_is_asked_for(model, table, monkeypatch):
    monkeypatch.setattr(openvino, "_is_arm", lambda: True)
    assert obtain_engine(EngineSettings(str(model), table, backend="openvino")).header.precision == "fp32"


def test_a_new_back_end_is_one_module_and_its_name(model, monkeypatch):
    abacus = SimpleNamespace(
        **vars(openvino) | {"target": lambda: {"backend": "abacus", "version": "1", "device": "d"}}
    )
    abacus.default_precision = lambda calibrated, options: "fp16"
    monkeypatch.setitem(sys.modules, "edgefuse.backends.abacus", abacus)
    monkeypatch.setattr(backends, "BACKEND_NAMES", ("auto", "abacus", *backends.BACKEND_NAMES[1:]))
    with Detector.load(model) as detector:
        assert (detector.backend, detector.precision, len(detector(cells((1, 1))))) == ("abacus", "fp16", 1)


def test_no_code_outside_the_back_ends_names_one():
    package = Path(backends.__file__).parents[1]
    naming = []
    for path in package.rglob("*.py"):
        texts = [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
        named = any(name in texts or f"backends.{name}" in path.read_text() for name in backends.backends())
        if named and path.parent.name != "backends":
            naming.append(path.name)
    assert naming == []


def test_build_loads_what_it_built_and_so_compiles_the_kernels(cli, tmp_path, monkeypatch):
    loaded, load = [], Detector.from_engine
    monkeypatch.setattr(Detector, "from_engine", lambda *arguments: loaded.append(1) or load(*arguments))
    cli("build", cell_model(tmp_path / "two.onnx", inputs=("rgb", "infrared")))
    assert loaded == [1]


@pytest.mark.parametrize("command", ["build", "quantize", "calibrate"])
def test_a_command_replaces_its_own_output_but_nobody_elses_file(cli, model, save, tmp_path, command):
    more = {"build": [], "quantize": ["--precision", "fp16"], "calibrate": [save("a.png", cells((1, 1)))]}[command]
    for _ in range(2):
        cli(command, model, *more, "--out", tmp_path / "out")
    (tmp_path / "notes.engine").write_text("{}")
    for theirs in (tmp_path / "notes.engine", cell_model(tmp_path / "other.onnx")):
        before = theirs.read_bytes()
        assert "overwritten" in cli(command, model, *more, "--out", theirs, status=2).err
        assert theirs.read_bytes() == before


FORKING = """
import os, signal, sys, edgefuse
detector = edgefuse.Detector.load(sys.argv[1], backend="openvino")
if sys.argv[2] == "closed":
    detector.close()
if os.fork() == 0:
    signal.alarm(60)  # it only bounds a hang
    try:
        edgefuse.Detector.load(sys.argv[1], backend="openvino")
    except edgefuse.BackendError as error:
        print("spawn" in str(error))
    sys.exit(0)
print(os.wait()[1])
"""


@pytest.mark.parametrize("state", ["open", "closed"])
def test_a_forked_child_is_refused_an_engine_and_can_still_exit(python, model, state):
    assert python(FORKING, model, state) == "True\n0\n"


def test_a_load_finds_an_engine_of_any_workspace_and_a_build_heeds_another(model, tmp_path):
    def obtain(workspace_mb, **options):
        return obtain_engine(EngineSettings(str(model), workspace_mb=workspace_mb), tmp_path / "cache", **options)

    assert [obtain(size).fresh for size in (256, 256, 512)] == [True, False, True]
    assert obtain(None, build=False).header.workspace_mb == 512
