"""Each command from process start to exit, and each public call, on a usual input and on ten times as much."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import edgefuse
from bench.common import DATA, PYTHON, elapsed_ms, interleaved, report
from edgefuse.flight import downlink
from edgefuse.imaging.reading import open_raster
from edgefuse.imaging.simulation import simulate
from edgefuse.models.reference import built_in_pipelines
from edgefuse.profiling.benchmark import engines_alone_ms

PAIRS, VTUAV = DATA / "composite-pairs/test", DATA / "vtuav-late-fusion"
ANCHORAGE = DATA / "geotiff/s1-los-angeles/sigma0-db.tif"
_BLOCK_LINES = 128
_FRAMES = 20  # of a usual folder or pass
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
assert status in (0, 3), sys.argv  # some test pairs are wholly under cloud, and so degraded
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _process(arguments: list[str], folder: Path, **environment: str) -> tuple[float, float]:
    """Seconds, and peak megabytes. A small go-between measures them: a child of this process starts at its size."""
    given = b""
    if "<" in arguments:
        *arguments, _, name = arguments
        given = (folder / name).read_bytes()
    command = [str(PYTHON), "-c", _MEASURE, str(PYTHON), *arguments]
    seconds, kilobytes = subprocess.check_output(command, input=given, cwd=folder, env=os.environ | environment).split()
    return float(seconds), int(kilobytes) / 1024


def _link_pairs(folder: Path, counts: tuple[int, ...]) -> None:
    """Folders of that many of the test pairs, over and over."""
    names = sorted(file.name for file in (PAIRS / "optical").iterdir())
    for count in counts:
        for source in ("optical", "sar"):
            (folder / f"{count}/{source}").mkdir(parents=True)
            for number in range(count):
                (folder / f"{count}/{source}/{number}.jpg").symlink_to(PAIRS / source / names[number % len(names)])


def _write_passes(folder: Path) -> None:
    """Results for a usual and a tenfold pass of overlapping frames, each an anchorage moved east; and requests."""
    with edgefuse.Pipeline.of_model("ship-sar", chips=True) as pipeline:
        result = pipeline(image=ANCHORAGE).to_dict()
    for count in (_FRAMES, 10 * _FRAMES):
        (folder / f"pass{count}").mkdir()
        for number in range(count):
            east = 0.1 * number  # degrees, of the scene's 0.25
            ships = [
                ship | {"id": f"{number}-{ship['id']}", "lon": ship["lon"] + east} for ship in result["detections"]
            ]
            footprint = [[lon + east, lat] for lon, lat in result["footprint"]]
            moved = result | {"frame_id": number, "time": 2 * number, "detections": ships, "footprint": footprint}
            (folder / f"pass{count}/{number}.json").write_text(json.dumps(moved))
        frames = ({name: f"{count}/{name}/{number}.jpg" for name in ("optical", "sar")} for number in range(count))
        (folder / f"requests{count}").write_text("".join(json.dumps({"inputs": one}) + "\n" for one in frames))


def _write_results_files(folder: Path) -> None:
    """VTUAV's val split, once and ten times over."""
    shutil.copytree(VTUAV / "val", folder / "x1")
    (folder / "x10").mkdir()

    def tenfold(entries: list[dict[str, Any]], key: str) -> list[dict[str, Any]]:
        return [entry | {key: entry[key] + copy * 10**6} for copy in range(10) for entry in entries]

    for name in ("rgb", "thermal", "truth"):
        data = json.loads((folder / f"x1/{name}.json").read_text())
        if name == "truth":
            data |= {"images": tenfold(data["images"], "id"), "annotations": tenfold(data["annotations"], "image_id")}
        (folder / f"x10/{name}.json").write_text(json.dumps(data if name == "truth" else tenfold(data, "image_id")))


def _fixed_commands(first: str) -> dict[str, str]:
    """Those whose input has no size to speak of. The builds come first, as on a new board."""
    pair = f"optical={PAIRS}/optical/{first} sar={PAIRS}/sar/{first}"
    commands = {f"build {name}": f"build {name}" for name in built_in_pipelines()}
    commands |= {"run, one pair": f"run --input {pair} --out one", "--help": "--help", "doctor": "doctor"}
    commands |= {f"demo {name}": f"demo {name} --out demo-{name}" for name in built_in_pipelines()}
    return commands | {
        "inspect a model": "inspect ship-sar",
        "inspect a pipeline": "inspect lean",
        "detect --chips, a scene": f"detect ship-sar {ANCHORAGE} --time 2021-01-05T13:52Z --chips --out scene",
        "export, YOLOv5n": f"export {DATA}/checkpoints/yolov5n-sar.pt --out n.onnx",
        "quantize --half": "quantize ship-sar --precision int8 --half --out half.onnx",
        "bundle create": "bundle create lean --out a.bundle",
        "bundle verify": "bundle verify a.bundle",
        "bundle install": "bundle install a.bundle --root root --allow-unsigned",
    }


def _sized_commands(times: int) -> dict[str, str]:
    """Each on `times` the input that its name gives."""
    count = times * _FRAMES
    pairs, packets = f"--input optical={count}/optical sar={count}/sar", f"pass{count}.bin"
    lists, truth = f"--input rgb=x{times}/rgb.json thermal=x{times}/thermal.json", f"--truth x{times}/truth.json"
    of_frames = {
        "run": f"run {pairs} --out drawn{count}",
        "run lean --no-overlay": f"run lean {pairs} --no-overlay --out lean{count}",
        "detect --no-overlay": f"detect ship-sar {count}/sar --no-overlay --out sar{count}",
        "serve lean": f"serve lean < requests{count}",
        "calibrate lean-sar": f"calibrate lean-sar {DATA}/ssdd/data.yaml --count {count} --out table.json",
        "downlink encode": f"downlink encode pass{count} --budget 8000 --out {packets}",
        "downlink decode to JSON": f"downlink decode {packets} --out got.json",
        "downlink decode to a page": f"downlink decode {packets} --out got.html",
        "merge to GeoJSON": f"merge pass{count} --out pass.geojson",
        "merge to a page": f"merge pass{count} --out pass.html",
    }
    return {f"{name}, {_FRAMES} frames": line for name, line in of_frames.items()} | {
        "fit, 300 frames": f"fit {truth} {lists} --out fusion{times}.yaml",
        "fuse, 300 frames": f"fuse {lists} --config fusion{times}.yaml --out fused{times}.json",
        "eval, 300 frames": f"eval fused{times}.json {truth}",
    }


def _calls(pipeline: edgefuse.Pipeline, times: int) -> dict[str, Callable[[], object]]:
    scene = simulate(1, 32 * round(20 * times**0.5), 12 * times)
    result = pipeline(optical=scene.optical, sar=scene.sar)
    lists, packets = {name: one.detections for name, one in result.sources.items()}, downlink.encode(result)
    tops = range(0, len(scene.sar), _BLOCK_LINES)
    blocks = [{"optical": scene.optical[top:][:_BLOCK_LINES], "sar": scene.sar[top:][:_BLOCK_LINES]} for top in tops]
    return {
        "Pipeline call": partial(pipeline, optical=scene.optical, sar=scene.sar),
        "Detector call": partial(pipeline.detectors["sar"], scene.sar),
        "Pipeline call with a budget": partial(pipeline, optical=scene.optical, sar=scene.sar, budget_s=60),
        "Pipeline.strips": lambda: list(pipeline.strips(blocks)),
        "Detections": partial(edgefuse.Detections, result.detections.boxes, result.detections.scores),
        "fuse": partial(edgefuse.fuse, lists),
        "ddiou": partial(edgefuse.ddiou, scene.boxes, scene.boxes),
        "combine": partial(edgefuse.combine, np.full((2 * times, 2), 0.4)),
        "Result.to_dict": result.to_dict,
        "downlink.encode": partial(downlink.encode, result),
        "downlink.decode": partial(downlink.decode, packets),
    }


def _decoding_s(folder: Path) -> float:
    began = time.perf_counter()
    for file in folder.glob("*/*.jpg"):
        open_raster(file)
    return time.perf_counter() - began


def folder_run(name: str = "lean", pairs: int = 1000) -> None:
    """A folder run from process start to exit, beside the engine runs and the decoding that it cannot do without.

    These are medians of three turns each, since a machine's speed drifts by more than they differ.
    """
    with tempfile.TemporaryDirectory() as scratch, edgefuse.Pipeline.load(name) as pipeline:
        folder, turns = Path(scratch), []
        _link_pairs(folder, (pairs,))
        scene = simulate(0)
        pipeline(optical=scene.optical, sar=scene.sar)
        for turn in range(3):
            line = f"-m edgefuse run {name} --input optical={pairs}/optical sar={pairs}/sar --no-overlay --out {turn}"
            seconds, megabytes = _process(line.split(), folder)
            results = [json.loads(file.read_text()) for file in (folder / str(turn)).glob("[0-9]*.json")]
            sources = [source for result in results for source in result["sources"].values()]
            runs = sum(source.get("tiles", 0) - source.get("skipped", 0) for source in sources)
            engines_s = sum(engines_alone_ms(pipeline) for _ in range(runs // len(pipeline.detectors))) / 1000
            turns.append((seconds, engines_s, _decoding_s(folder / str(pairs)), megabytes))
    seconds, engines_s, decoding_s, megabytes = np.median(turns, axis=0).tolist()
    row = (f"run {name} --no-overlay, {pairs:,} pairs", seconds, engines_s, decoding_s)
    header = ("", "seconds", "engines alone, s", "decoding alone, s", "over their sum", "peak MB")
    report("folder-run", header, [(*row, seconds / (engines_s + decoding_s), megabytes)])


def _time_commands(folder: Path) -> None:
    """All share caches that start empty, so a first run pays for whatever the commands above it did not build."""
    caches = {"EDGEFUSE_CACHE": str(folder / "engines"), "NUMBA_CACHE_DIR": str(folder / "kernels")}

    def timed(line: str) -> tuple[float, float]:
        return _process(["-m", "edgefuse", *line.split()], folder, **caches)

    first, tenfold = min((PAIRS / "optical").iterdir()).name, _sized_commands(10)
    rows = []
    for name, line in (_fixed_commands(first) | _sized_commands(1)).items():
        runs = [timed(line), timed(line)]
        larger = timed(tenfold[name]) if name in tenfold else (None, 0.0)
        rows.append((name, runs[0][0], runs[1][0], larger[0], max(megabytes for _, megabytes in (*runs, larger))))
    report("commands", ("seconds", "first", "again", "ten times the input", "peak MB"), rows)


def _time_calls() -> None:
    with edgefuse.Pipeline.load("lean", chips=True) as pipeline:
        scene = simulate(2)
        first_ms = elapsed_ms(partial(pipeline, optical=scene.optical, sar=scene.sar))
        usual, tenfold = (interleaved(_calls(pipeline, times), 2, 10) for times in (1, 10))
    rows = [("the first Pipeline call", first_ms, None), *((name, usual[name], tenfold[name]) for name in usual)]
    report("calls", ("`lean` with chips, ms", "12 ships, 640 px", "120 ships, 2,016 px"), rows)


def interfaces() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _link_pairs(folder, (_FRAMES, 10 * _FRAMES))
        _write_passes(folder)
        _write_results_files(folder)
        _time_commands(folder)
    _time_calls()
