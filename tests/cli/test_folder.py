"""What a run may do to the files in its output folder."""

import json
import shutil
from pathlib import Path

import pytest

from edgefuse.outputs import folder as folder_module
from edgefuse.outputs.journal import JOURNAL
from tests.doubles.models import cells

RELEASED = Path(__file__).with_name("released")  # release 0.1's results for in/a.tif, in/b.png and in/c.png
MASK = json.dumps({"type": "Polygon", "coordinates": [[[15, 36], [15.001, 36], [15.001, 36.001], [15, 36]]]})


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def results(folder):
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json") if path.stem != "coco"}


def listed(folder, name="coco.json"):
    return [entry["file_name"] for entry in json.loads((folder / name).read_text())]


@pytest.fixture
def scenes(save, tmp_path):
    for number, name in enumerate("abcd"):
        save(f"in/{name}.png", cells((number + 1, 1)))
    return tmp_path / "in"


@pytest.mark.parametrize("own", ["harbour.geojson", "harbour.csv", "harbour.json", "harbour.png", "coco.json"])
def test_a_users_file_is_never_overwritten(cli, model, geotiff, tmp_path, own):
    scene = geotiff("harbour.tif", cells((1, 1)))
    (tmp_path / own).write_text(MASK)
    before = contents(tmp_path)
    assert own in cli("detect", model, scene, "--out", tmp_path, status=2).err
    assert contents(tmp_path) == before


def test_an_earlier_output_is_safe_once_it_is_read_or_edited(cli, model, geotiff, tmp_path):
    scene, out = geotiff("harbour.tif", cells((1, 1))), tmp_path / "out"
    cli("detect", model, scene, "--out", out)
    done = cli("detect", model, scene, "--land-mask", out / "harbour.geojson", "--out", out, status=2)
    assert "also an input" in done.err
    with open(out / "harbour.csv", "a") as table:
        table.write("checked against AIS\n")
    before = contents(out)
    cli("detect", model, scene, "--out", out, status=2)
    assert contents(out) == before


def test_a_rerun_leaves_the_users_files_beside_its_own(cli, model, scenes, tmp_path):
    out = tmp_path / "out"
    cli("detect", model, scenes, "--no-overlay", "--out", out)
    own = {"a.csv": b"mine", "a.png": (scenes / "a.png").read_bytes(), "notes.json": b"[]"}
    for name, data in own.items():
        (out / name).write_bytes(data)
    (scenes / "b.png").unlink()
    cli("detect", model, scenes, "--no-overlay", "--out", out)
    assert contents(out).items() >= own.items()


def test_a_rerun_leaves_nothing_stale(cli, model, scenes, geotiff, tmp_path):
    out = tmp_path / "out"
    geotiff("in/e.tif", cells((1, 1)))
    cli("detect", model, scenes, "--chips", "--out", out)
    assert {"e.geojson", "e.csv", "chips/e/1-cells.webp"} <= contents(out).keys()
    (scenes / "e.tif").unlink()
    (scenes / "b.png").write_bytes(b"broken")
    cli("detect", model, scenes, "--no-overlay", "--out", out, status=3)
    assert contents(out).keys() == {JOURNAL, "coco.json", "sources/cells.json", *(f"{name}.json" for name in "abcd")}
    assert not (out / "chips").exists()
    assert results(out)["b"]["status"] == "failed" and listed(out) == ["a.png", "c.png", "d.png"]


def test_a_lone_frame_that_is_now_damaged_loses_its_result_but_a_wrong_option_costs_none(cli, model, scenes, tmp_path):
    out = tmp_path / "out"
    cli("detect", model, scenes / "a.png", "--out", out)
    before = contents(out)
    cli("detect", model, scenes / "a.png", "--bands", 9, "--out", out, status=2)
    assert contents(out) == before
    (scenes / "a.png").write_bytes(b"broken")
    cli("detect", model, scenes / "a.png", "--out", out, status=2)
    assert results(out)["a"]["status"] == "failed" and not (out / "a.png").exists() and listed(out) == []


def test_runs_on_other_inputs_gather_in_one_folder_though_the_scenes_are_deleted(cli, model, scenes, tmp_path):
    for name in "ab":
        cli("detect", model, scenes / f"{name}.png", "--out", tmp_path / "out")
        (scenes / f"{name}.png").unlink()
    assert results(tmp_path / "out").keys() == {"a", "b"} and listed(tmp_path / "out") == ["b.png"]


def test_results_may_lie_beside_their_images(cli, model, save, tmp_path):
    save("a.jpg", cells((1, 1)))
    for _ in range(2):
        assert not cli("detect", model, tmp_path, "--out", tmp_path).err
    assert listed(tmp_path) == ["a.jpg"]


def test_a_folder_of_the_first_release_can_be_run_into(cli, model, save, geotiff, tmp_path):
    out = shutil.copytree(RELEASED, tmp_path / "out")
    save("in/b.png", cells((2, 2)))
    geotiff("in/a.tif", cells((1, 1)))
    (out / "b.csv").write_text("mine")
    cli("detect", model, tmp_path / "in", "--out", out)
    assert {name: one["frame_id"] for name, one in results(out).items()} == {"a": "a", "b": "b"}
    assert (out / "b.csv").read_text() == "mine" and not (out / "c.png").exists()


def test_a_folder_that_lost_its_journal_can_be_run_into(cli, model, geotiff, tmp_path):
    scene, out = geotiff("a.tif", cells((1, 1))), tmp_path / "out"
    cli("detect", model, scene, "--chips", "--out", out)
    names = contents(out).keys()
    (out / JOURNAL).unlink()
    cli("detect", model, scene, "--chips", "--out", out)
    assert contents(out).keys() == names


class Killed(BaseException):
    pass


@pytest.fixture
def killed_run(cli, monkeypatch):
    """Runs a command of which no write, nor any entry in the journal, succeeds after the first few."""

    def run(writes, *command):
        left = iter(range(writes))

        def mortal(write):
            def dying(*arguments, **options):
                if next(left, None) is None:
                    raise Killed
                write(*arguments, **options)

            return dying

        with monkeypatch.context() as patch:
            for name in ("write_bytes", "append_entry"):
                patch.setattr(folder_module, name, mortal(getattr(folder_module, name)))
            with pytest.raises(Killed):
                cli(*command)

    return run


@pytest.mark.parametrize("writes", range(14))
def test_a_killed_run_carries_on_wherever_it_stopped(cli, killed_run, model, scenes, tmp_path, writes):
    out, command = tmp_path / "out", ("detect", model, scenes, "--out", tmp_path / "out")
    (scenes / "b.png").write_bytes(b"broken")
    killed_run(writes, *command)
    finished = {path: path.stat().st_ino for path in out.glob("?.json")}
    with open(out / JOURNAL, "ab") as journal:
        journal.write(b'{"frame": "cut of')
    (out / ".0123456789ab.part").write_bytes(b"half")
    cli(*command, status=3)
    assert all(path.stat().st_ino == inode for path, inode in finished.items())
    assert [one["status"] for _, one in sorted(results(out).items())] == ["ok", "failed", "ok", "ok"]
    boxes = [(entry["file_name"], entry["bbox"][1]) for entry in json.loads((out / "coco.json").read_text())]
    assert boxes == [("a.png", 16), ("c.png", 48), ("d.png", 64)]
    assert writes == 0 or not list(out.glob(".*.part"))


def test_a_killed_run_is_not_carried_on_with_other_settings_or_images(cli, killed_run, model, scenes, save, tmp_path):
    out, command = tmp_path / "out", ("detect", model, scenes, "--out", tmp_path / "out")
    killed_run(9, *command)
    save("in/a.png", cells((1, 1), (5, 5)))
    assert "2 of 4 frames" in cli(*command).err and len(results(out)["a"]["detections"]) == 2
    killed_run(3, *command)
    assert results(out).keys() == {"a"} and not (out / "coco.json").exists()
    assert "carrying on" not in cli(*command, "--conf", 1).err and listed(out) == []


@pytest.mark.parametrize(
    ("whole", "damaged"),
    [
        ('"coco.json":[', '"coco.jsom":['),
        ('"sources/', '"sourcez/'),
        ('"bbox":[16.0', '"bbox":[76.0'),
        ('"status":"ok"', '"status":"oj"'),
    ],
)
def test_a_frame_whose_journal_entry_is_damaged_is_run_again(cli, killed_run, model, scenes, tmp_path, whole, damaged):
    out = tmp_path / "out"
    command = ("detect", model, scenes, "--no-overlay", "--out", out)
    killed_run(4, *command)
    (out / JOURNAL).write_text((out / JOURNAL).read_text().replace(whole, damaged, 1))
    cli(*command)
    assert listed(out) == listed(out, "sources/cells.json") == ["a.png", "b.png", "c.png", "d.png"]
    assert damaged not in (out / JOURNAL).read_text()
