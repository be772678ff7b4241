import contextlib
import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgefuse import EdgefuseError, InputError, Pipeline
from edgefuse.bundles import archive
from edgefuse.bundles.archive import Bundle, write_bundle
from edgefuse.bundles.slots import Root
from edgefuse.flight.packing import create_bundle
from edgefuse.flight.updates import install, rollback
from tests.doubles.models import cells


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
        install(make(f"{conf}.bundle", conf)[0], tmp_path / "root")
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


def test_a_bundle_is_reproducible_and_runs_as_it_is(make):
    (first, identity), (second, _) = make("a", 0.4), make("b", 0.4)
    assert first.read_bytes() == second.read_bytes()
    assert (running(first), running(first, conf=0.9), Pipeline.load(first).bundle) == (0.4, 0.9, identity)


def test_install_status_and_rollback_from_the_command_line(cli, pipeline_file, tmp_path):
    for conf in (0.2, 0.3):
        cli("bundle", "create", pipeline_file(conf=conf), "--out", tmp_path / "b")
        assert "whole" in cli("bundle", "verify", tmp_path / "b").out
        cli("bundle", "install", tmp_path / "b", "--root", tmp_path / "root")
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
        install(partial, tmp_path / "empty")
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
        write_bundle(tmp_path / "b", {name: b"x"}, set(), None)
    with pytest.raises(InputError, match="not a name"):
        install(tmp_path / "b", tmp_path / "root")


def test_a_bundle_may_not_be_too_large_nor_point_outside_itself(root, tmp_path, monkeypatch):
    files = contents(tmp_path / "0.3.bundle")
    files["pipeline.yaml"] = files["pipeline.yaml"].replace(b"    model:", b"    engine: ../../../stray\n    model:")
    write_bundle(tmp_path / "b", files, set(), None)
    with pytest.raises(InputError, match="outside"):
        install(tmp_path / "b", root)
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacked size"):
        install(tmp_path / "0.2.bundle", root)


def test_a_wrong_answer_stops_the_install(root, tmp_path):
    files = contents(tmp_path / "0.2.bundle")
    write_bundle(tmp_path / "b", files | {"answer.json": files["answer.json"].replace(b"64.0,", b"2.0,")}, set(), None)
    with pytest.raises(EdgefuseError, match="known-answer test failed"):
        install(tmp_path / "b", root)
    assert running(root) == 0.3 and len(list(root.glob("slots/*"))) == 2


def test_damage_at_load(cli, root):
    active, previous = Root(root).slots()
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
