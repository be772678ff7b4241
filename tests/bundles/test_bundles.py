import contextlib
import errno
import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from edgefuse import EdgefuseError, InputError, Pipeline, Raster
from edgefuse.bundles import archive
from edgefuse.bundles.archive import Bundle, Manifest, write_bundle
from edgefuse.bundles.signing import make_keys
from edgefuse.bundles.slots import Root
from edgefuse.core.files import read_sealed, write_bytes, write_sealed
from edgefuse.flight.packing import create_bundle
from edgefuse.flight.updates import install, rollback, trust
from tests.doubles.models import cells

# Written by release 0.1.0, with a land mask over the last two rows of cells. The root has v1 (threshold 0.2) as its
# previous bundle and v2 (0.3) as its active one. v1 is signed, and v3 (0.4) leaves out what v2 has.
RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def make(pipeline_file, save, tmp_path):
    def bundle(name, conf, **options):
        frame = dict.fromkeys(("optical", "sar"), (save("frame.png", cells((1, 1), (3, 4))),))
        manifest = create_bundle(pipeline_file(conf=conf), tmp_path / name, inputs=frame, **options)
        return tmp_path / name, manifest.identity

    return bundle


@pytest.fixture
def root(make, tmp_path):
    """Thresholds tell its bundles apart: 0.2 is the previous one, and 0.3 the active one."""
    for conf in (0.2, 0.3):
        install(make(f"{conf}.bundle", conf)[0], tmp_path / "root", allow_unsigned=True)
    return tmp_path / "root"


def running(path, **options):
    with Pipeline.load(path, **options) as pipeline:
        result = pipeline(optical=cells((2, 2)), sar=cells((2, 2)))
    assert (result.detections.boxes.tolist(), result.bundle) == ([[32, 32, 48, 48]], pipeline.bundle)
    return pipeline.settings.conf


def flip(path, position=-40):
    data = bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)


def contents(path):
    return {name: bytes(data) for name, data in Bundle.read(path).contents.items()}


def repack(path, files, serial=0):
    write_bundle(path, Manifest.of(files, serial=serial), files)
    return path


def test_a_bundle_is_reproducible_and_runs_as_it_is(make):
    (first, identity), (second, _) = make("a", 0.4), make("b", 0.4)
    assert first.read_bytes() == second.read_bytes()
    assert (running(first), running(first, conf=0.9), Pipeline.load(first).bundle) == (0.4, 0.9, identity)


def test_install_status_and_rollback_from_the_command_line(cli, pipeline_file, tmp_path):
    for conf in (0.2, 0.3):
        cli("bundle", "create", pipeline_file(conf=conf), "--out", tmp_path / "b")
        assert "whole" in cli("bundle", "verify", tmp_path / "b").out
        cli("bundle", "install", tmp_path / "b", "--root", tmp_path / "root", "--allow-unsigned")
        if conf == 0.2:
            assert "no previous" in cli("bundle", "rollback", "--root", tmp_path / "root", status=2).err
    before = cli("bundle", "status", "--root", tmp_path / "root", "--json").json
    assert running(tmp_path / "root", build=False) == 0.3
    assert before["previous"]["bundle"] in cli("bundle", "rollback", "--root", tmp_path / "root").out
    assert running(tmp_path / "root", build=False) == 0.2


def test_a_changed_threshold_uplinks_in_little_and_builds_nothing(make, root, tmp_path, monkeypatch):
    (partial, identity), (_, whole) = make("partial", 0.5, base=tmp_path / "0.3.bundle"), make("whole", 0.5)
    assert partial.stat().st_size < 2000 and identity == whole
    with pytest.raises(InputError, match="leaves out"):
        install(partial, tmp_path / "empty", allow_unsigned=True)
    monkeypatch.setattr("edgefuse.backends.openvino.build", None)
    install(partial, root)
    assert running(root) == 0.5 and len(list(root.glob("slots/*"))) == 2


def test_installing_the_active_bundle_again_keeps_the_way_back(root, tmp_path):
    install(tmp_path / "0.3.bundle", root)
    rollback(root)
    assert running(root) == 0.2


def test_a_root_with_a_key_takes_only_bundles_signed_with_it(cli, make, root, tmp_path):
    pytest.importorskip("cryptography")
    for name in ("ours", "theirs"):
        cli("bundle", "keygen", "--out", tmp_path / name)
    assert (tmp_path / "ours").stat().st_mode & 0o077 == 0
    cli("bundle", "trust", tmp_path / "ours.pub", "--root", root)
    for key, message in ((None, "is not signed"), (tmp_path / "theirs", "matching key")):
        with pytest.raises(InputError, match=message):
            install(make("b", 0.6, key=key)[0], root)
    assert running(root) == 0.3
    install(make("b", 0.6, key=tmp_path / "ours")[0], root)
    assert running(root) == 0.6


def test_every_flipped_bit_in_a_bundle_is_refused(make):
    path, _ = make("b", 0.3)
    whole = path.read_bytes()
    for bit in np.random.default_rng(0).integers(0, 8 * len(whole), 1000):
        path.write_bytes(whole[: bit // 8] + bytes([whole[bit // 8] ^ 1 << bit % 8]) + whole[bit // 8 + 1 :])
        with pytest.raises(InputError, match="damaged"):
            Bundle.read(path)


@pytest.mark.parametrize("name", ["../escape.json", "/tmp/escape.json", "a/b.json", "manifest", ".json"])
def test_unpacking_never_leaves_the_slot(tmp_path, monkeypatch, name):
    with monkeypatch.context() as unchecked:
        unchecked.setattr(archive.Manifest, "__post_init__", lambda _: None)
        repack(tmp_path / "b", {name: b"x"})
    with pytest.raises(InputError, match="not a name"):
        install(tmp_path / "b", tmp_path / "root")


def test_a_bundle_may_not_be_too_large_nor_point_outside_itself(root, tmp_path, monkeypatch):
    files = contents(tmp_path / "0.3.bundle")
    files["pipeline.yaml"] = files["pipeline.yaml"].replace(b"    model:", b"    engine: ../../../stray\n    model:")
    repack(tmp_path / "b", files)
    with pytest.raises(InputError, match="outside"):
        install(tmp_path / "b", root)
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacked size"):
        install(tmp_path / "0.2.bundle", root)


def test_a_wrong_answer_stops_the_install(root, tmp_path):
    files = contents(tmp_path / "0.2.bundle")
    repack(tmp_path / "b", files | {"answer.json": files["answer.json"].replace(b"64.0,", b"2.0,")})
    with pytest.raises(EdgefuseError, match="known-answer test failed"):
        install(tmp_path / "b", root)
    assert running(root) == 0.3 and len(list(root.glob("slots/*"))) == 2


def test_damage_at_load(cli, root):
    active, previous = Root(root).installed()
    for path in (next(active.glob("engines/*.engine")), active / "record", root / "state"):
        flip(path)
        assert running(root) == 0.3
    assert running(root, build=False) == 0.3  # the rebuilt engine was kept
    flip(active / "model-optical.onnx")
    assert running(root) == 0.2 and "model-optical.onnx" in Pipeline.load(root).fallback
    status = cli("bundle", "status", "--root", root, "--json", status=3).json
    assert status["runs"] == status["previous"]["bundle"] and "damaged" in status["active"]["damage"]
    flip(previous / "pipeline.yaml")
    with pytest.raises(InputError, match="previous slot fails too"):
        Pipeline.load(root)


class PowerCut(BaseException):
    pass


@pytest.mark.parametrize("fault", ["power cut", "full disk"])
def test_a_fault_at_any_step_of_an_install_leaves_a_working_pipeline(make, root, tmp_path, monkeypatch, fault):
    bundle, trial, outcomes = make("new", 0.7)[0], tmp_path / "trial", []
    for step in itertools.count():
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(root, trial)
        calls = itertools.count()

        def failing(real, calls=calls, step=step):
            def call(*arguments, **options):
                if next(calls) < step or (fault == "full disk" and real in (os.unlink, os.rmdir)):
                    return real(*arguments, **options)
                # After a cut nothing more reaches the disk, not even the installer's cleaning up.
                raise PowerCut if fault == "power cut" else OSError(errno.ENOSPC, "No space left on device")

            return call

        with monkeypatch.context() as disk:
            for owner, name in [(Path, "write_bytes"), *((os, n) for n in ("fsync", "replace", "unlink", "rmdir"))]:
                disk.setattr(owner, name, failing(getattr(owner, name)))
            with contextlib.suppress(PowerCut, EdgefuseError, OSError):
                install(bundle, trial)
        outcomes.append(running(trial, build=False))
        if next(calls) <= step:
            break
    assert outcomes == sorted(outcomes) and set(outcomes) == {0.3, 0.7} and step > 30


def test_a_killed_installer_leaves_the_old_bundle_and_the_next_install_tidies_up(python, make, root):
    bundle = make("new", 0.7)[0]
    script = (
        "import os, sys; from edgefuse.flight import updates; updates.Root.switch = lambda *_: os.kill(os.getpid(), 9);"
        "updates.install(*sys.argv[1:])"
    )
    python(script, bundle, root, status=-9)
    assert running(root) == 0.3
    install(bundle, root)
    assert running(root) == 0.7 and len(list(root.glob("slots/*"))) == 2


@pytest.fixture
def key(tmp_path):
    pytest.importorskip("cryptography")
    trust(make_keys(tmp_path / "key"), tmp_path / "signed")
    return tmp_path / "key"


def test_a_new_root_takes_unsigned_bundles_only_once_its_operator_has_said_so(cli, make, key, tmp_path):
    root, (unsigned, _), (signed, _) = tmp_path / "new", make("unsigned", 0.2), make("b", 0.3, key=key)
    for bundle in (unsigned, signed):  # a signature that nothing checks is none
        assert "--allow-unsigned" in cli("bundle", "install", bundle, "--root", root, status=2).err
    assert not root.exists()
    install(unsigned, root, allow_unsigned=True)
    install(make("later", 0.4)[0], root)
    trust(f"{key}.pub", root)
    with pytest.raises(InputError, match="not signed"):
        install(make("b", 0.5)[0], root, allow_unsigned=True)
    Root(root).public_key.unlink()  # a key that is lost does not open the root
    with pytest.raises(InputError, match="trusts no key"):
        install(tmp_path / "b", root)


def test_signed_bundles_are_numbered_reproducibly_and_an_older_one_is_refused(make, key, tmp_path):
    root = tmp_path / "signed"
    one, two, three, one_again = (make(f"v{n}", conf, key=key)[0] for n, conf in enumerate((0.1, 0.2, 0.3, 0.1)))
    assert [Bundle.read(path).manifest.serial for path in (one, two, three)] == [1, 2, 3]
    assert one.read_bytes() == one_again.read_bytes()
    install(two, root)
    with pytest.raises(InputError, match=r"older.*--serial 3"):
        install(one, root)
    install(three, root)
    with pytest.raises(InputError, match="rollback"):
        install(two, root)
    rollback(root)
    assert running(root) == 0.2
    install(three, root)
    install(make("reissued", 0.1, key=key, serial=9)[0], root)
    assert running(root) == 0.1 and Root(root).status()["active"]["serial"] == 9
    assert Bundle.read(make("next", 0.4, key=key)[0]).manifest.serial == 10
    for name in ("state", "state.copy"):
        flip(root / name)
    with pytest.raises(InputError, match="older"):
        install(three, root)
    install(tmp_path / "next", root)
    assert running(root) == 0.4


def test_the_serial_lies_under_the_signature(make, key, tmp_path):
    path, _ = make("b", 0.1, key=key)
    write_sealed(path, bytes(read_sealed(path)).replace(b'"serial":1', b'"serial":7'))
    assert Bundle.read(path).manifest.serial == 7
    with pytest.raises(InputError, match="matching key"):
        install(path, tmp_path / "signed")


def test_only_another_key_starts_the_serials_afresh(make, key, tmp_path):
    root = tmp_path / "signed"
    install(make("b", 0.1, key=key, serial=50)[0], root)
    trust(f"{key}.pub", root)
    with pytest.raises(InputError, match="older"):
        install(make("b", 0.2, key=key, serial=49)[0], root)
    trust(make_keys(tmp_path / "next-key"), root)
    install(make("b", 0.3, key=tmp_path / "next-key")[0], root)
    assert running(root) == 0.3


def test_an_unnumbered_bundle_that_a_root_has_moved_on_from_is_refused(make, root, tmp_path):
    install(make("b", 0.4)[0], root)
    for name in ("0.2.bundle", "0.3.bundle"):
        with pytest.raises(InputError, match="installed here before"):
            install(tmp_path / name, root)


def test_released_bundles_open_whole(tmp_path):
    pytest.importorskip("cryptography")
    assert running(RELEASED / "v1.bundle") == 0.2
    trust(RELEASED / "ground.key.pub", tmp_path / "root")
    assert install(RELEASED / "v1.bundle", tmp_path / "root") == "06b9b400ff734e5e"
    with Pipeline.load(tmp_path / "root") as pipeline:
        ships = pipeline(optical=cells((2, 2), (7, 7))).detections
    assert ships.boxes.tolist() == [[32, 32, 48, 48]]


def test_a_released_root_goes_on_as_it_was(tmp_path):
    root = tmp_path / "root"
    with tarfile.open(RELEASED / "root.tar.xz") as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            write_bytes(tmp_path / member.name, files.extractfile(member).read(), durable=False)
    assert running(root) == 0.3 and not Root(root).status()["signed_only"]
    with pytest.raises(InputError, match="older"):
        install(RELEASED / "v1.bundle", root)
    rollback(root)
    assert running(root) == 0.2
    install(RELEASED / "v3.bundle", root)
    assert running(root) == 0.4


def test_create_overwrites_nothing_but_a_bundle_that_it_does_not_read(cli, make, model, table, key, save, tmp_path):
    base, _ = make("base", 0.1, key=key)
    install(base, tmp_path / "signed")
    read = [Path(shutil.copy(file, tmp_path)) for file in (model, table)]
    read += [
        save("land.png", cells((7, 7)) - 30),
        tmp_path / "frame.png",
        tmp_path / "fusion.yaml",
        tmp_path / "p.yaml",
    ]
    read += [base, key, tmp_path / "key.serials"]
    (tmp_path / "fusion.yaml").write_text("gate: 0.4")
    text = "sources: {sar: {model: cells.onnx, calib: cells.json}}\nland_mask: land.png\nfusion: fusion.yaml"
    (tmp_path / "p.yaml").write_text(text)
    (tmp_path / "link").symlink_to(base)
    create = ["bundle", "create", tmp_path / "p.yaml", "--input", f"sar={tmp_path / 'frame.png'}", "--key", key]
    manifest = Root(tmp_path / "signed").installed()[0] / "manifest"
    for out, given_base in [*((file, base) for file in [*read, tmp_path / "link"]), (manifest, tmp_path / "signed")]:
        before = out.read_bytes()
        cli(*create, "--base", given_base, "--out", out, status=2)
        assert out.read_bytes() == before
    cli(*create, "--out", base)


def test_an_install_removes_only_its_own_leavings(make, root, tmp_path):
    theirs = [root / "slots" / "notes" / "a.txt", root / ".download.part"]
    for file in theirs:
        write_bytes(file, b"the operator's")
    install(make("b", 0.5)[0], root)
    assert all(file.exists() for file in theirs)


@pytest.mark.parametrize("name", ["Côte 1.2.shp", "land.gpkg", "land.geojson"])
def test_a_bundle_carries_a_vector_mask_whole(pipeline_file, tmp_path, name):
    geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
    (tmp_path / "masks").mkdir()
    west_half = geopandas.GeoSeries([shapely.box(499_000, 3_990_000, 500_640, 4_001_000)], crs="EPSG:32633")
    west_half.to_crs("EPSG:4326" if name.endswith("json") else "EPSG:3857").to_file(tmp_path / "masks" / name)
    create_bundle(pipeline_file(land_mask=f"masks/{name}"), tmp_path / "b")
    shutil.rmtree(tmp_path / "masks")
    install(tmp_path / "b", tmp_path / "root", allow_unsigned=True)
    scene = Raster(cells((1, 1), (1, 6)), transform=(10, 0, 500_000, 0, -10, 4_000_000), crs="EPSG:32633")
    with Pipeline.load(tmp_path / "root") as pipeline:
        assert pipeline(sar=scene).detections.boxes.tolist() == [[96, 16, 112, 32]]


def test_a_built_in_pipeline_is_packed_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefuse.flight.packing._with_known_answer", lambda files, *_: files)  # it builds engines
    by_name, by_default = (create_bundle(name, tmp_path / "b") for name in ("optical-sar", None))
    assert by_name == by_default and "model-sar.onnx" in by_name.files


def test_a_copied_root_runs_without_what_builds_or_trains(python, root, save, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'torch', 'cryptography', 'rasterio'])); import edgefuse;"
        "print(len(edgefuse.Pipeline.load(sys.argv[1], build=False)(sar=sys.argv[2]).detections))"
    )
    assert python(script, shutil.move(root, tmp_path / "board"), save("a.png", cells((2, 2)))) == "1\n"


def test_the_band_files_of_a_known_answer_frame_keep_their_names(model, save, tmp_path):
    (tmp_path / "p.yaml").write_text(f"sources: {{optical: {{model: {model}, bands: [B04, B03, B02]}}}}")
    ships = {"B02": (5, 5), "B03": (5, 5), "B04": (1, 2)}
    files = [save(f"T33 2027.01_{band}.png", cells(place)[..., 0]) for band, place in ships.items()]
    create_bundle(tmp_path / "p.yaml", tmp_path / "b", inputs={"optical": files})
    assert json.loads(contents(tmp_path / "b")["answer.json"])["boxes"]["optical"][0][:4] == [32, 16, 48, 32]


def test_build_remakes_the_engines_of_both_slots_of_a_root(cli, root, tmp_path):
    for engine in root.glob("slots/*/engines/*.engine"):
        engine.unlink()
    with pytest.raises(InputError, match="edgefuse build"):
        running(root, build=False)
    cli("build", root)
    assert running(root, build=False) == 0.3
    assert all(list(slot.glob("engines/*.engine")) for slot in Root(root).slots())
    assert "--backend" in cli("build", root, "--precision", "fp32", status=2).err
    assert "bundle install" in cli("build", tmp_path / "0.3.bundle", status=2).err
