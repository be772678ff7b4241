"""Whatever is in a file, its reader gives a value or an error of ours that names the file."""

import copy
import json
import zipfile
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefuse import FusionSettings, InputError, Raster, Supervisor
from edgefuse.bundles import signing
from edgefuse.bundles.serials import assign_serial
from edgefuse.datasets.dataset import Dataset
from edgefuse.datasets.pairing import name_frames
from edgefuse.datasets.results_file import ResultsFile
from edgefuse.datasets.text_labels import is_dota, read_dota, read_yolo
from edgefuse.datasets.voc import read_voc
from edgefuse.evaluation import kaist
from edgefuse.evaluation.truth import Truth
from edgefuse.flight import downlink
from edgefuse.flight.serve import Server
from edgefuse.geo.masks import load_region
from edgefuse.imaging.reading import open_raster
from edgefuse.models.foreign.adopt import adopt
from edgefuse.models.table import Table
from edgefuse.outputs import maps
from edgefuse.outputs.folder import Job, OutputFolder
from edgefuse.outputs.journal import JOURNAL
from edgefuse.outputs.merging import merge
from edgefuse.outputs.page import page
from edgefuse.outputs.records import frame_of
from edgefuse.outputs.reports import read_results
from edgefuse.profiling.power import parse_tegrastats, total_w
from edgefuse.runtime.settings import load_settings
from tests.models.foreign_graphs import foreign_graph

BOX = {"image_id": 1, "category_id": 1, "bbox": [9, 9, 30, 60]}
TRUTH = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [BOX | {"id": 1, "iscrowd": 0, "height": 60, "occlusion": 0, "ignore": 0}],
    "categories": [{"id": 1, "name": "person"}],
}
FUSION = {"decay": 2, "position_from": "a", "sources": {"a": {"calibration": [1, 0], "offset": [1, 2]}}}
RING = [[0, 0], [1, 0], [1, 1], [0, 0]]
SHIP = {"box": [1, 2, 3, 4], "score": 0.5, "class": "ship", "sources": {"a": 0.5}, "lon": 1, "lat": 2, "id": "7-1"}
SHIP |= {"hull": {"length": 3, "beam": 1, "angle": 5}, "length_m": 30, "beam_m": 9, "heading_deg": 95}
SHIP |= {"chips": {"a": "UklGRg=="}}
RESULT = {"version": 1, "status": "ok", "time": 5, "frame_id": 7, "reference": "a", "detections": [SHIP]}
RESULT |= {"sources": {"a": {"status": "ok", "time": 9, "blind": 0.5, "reason": "r"}}, "seen": 0.5}
RESULT |= {"size": [9, 9], "pixel_m": [10, 10], "footprint": RING[:3]}
TABLE = {"version": 1, "model_sha256": "a", "method": "max", "images": 1, "images_sha256": "b", "ranges": {"x": 1.5}}


def _miss_rate(results, truth):
    if not results.exists():
        results.write_text("1,9,9,30,60,0.5")
    if not truth.exists():
        truth.write_text(json.dumps(TRUTH))
    kaist.summary(kaist.curves(results, truth))


def _merge(path):
    frames = [frame_of(result, str(file), name) for file, name, result in read_results({path: True})]
    ships = merge(frames * 2)
    assert json.loads(maps.geojson(frames, ships)) and maps.table(ships) and page("pass", frames, ships)


def _carry_on(path):
    (path.parent / JOURNAL).write_bytes(b'{"version":1}\n' + path.read_bytes())
    frames = name_frames([{"image": [path.with_name("a.png")]}])
    folder = OutputFolder(path.parent, Job(frames, ["image"], settings="s", input_folders=[str(path.parent)]))
    assert folder.detections >= 0 and folder.statuses.total() == folder.carried_on


def _encode(path):
    with suppress(InputError):  # it is given data, and not a file
        assert downlink.decode(downlink.encode(json.loads(path.read_text()))).whole


def _next_serial(path):
    path.with_suffix(".json.serials").write_bytes(path.read_bytes())
    assert assign_serial(path, "new", None, at_least=1) >= 1


DOCUMENTS = {
    "serials": (_next_serial, {"version": 1, "serials": {"a": 3}}),
    "pipeline": (load_settings, {"sources": {"a": {"model": "m", "range": [0, 9], "inputs": ["b"]}}, "fusion": FUSION}),
    "fusion": (FusionSettings.load, FUSION),
    "data": (lambda path: Dataset(path).names, {"path": ".", "train": "a", "nc": 1, "names": {"0": "ship"}}),
    "results": (ResultsFile.read, [BOX | {"score": 0.5, "file_name": "a", "category": "b", "hidden_from": ["c"]}]),
    "truth": (Truth.read, TRUTH),
    "kaist": (lambda path: _miss_rate(path.with_name("good.txt"), path), TRUTH),
    "mask": (
        lambda path: load_region(path, True),
        {"features": [{"geometry": {"type": "Polygon", "coordinates": [RING]}}]},
    ),
    "table": (Table.load, TABLE),
    "result": (_encode, RESULT),
    "pass": (_merge, RESULT | {"downlink": {"lost": 1}}),
    "journal": (_carry_on, {"frame": "a", "files": {"a.json": 1}, "inputs": {"image": [["/a"]]}, "lists": {"b": []}}),
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


def _changed(document, draw):
    """The document with one value, at any depth, replaced or removed."""
    keys = list(document) if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ()
    if not keys or draw(st.integers(0, 7)) == 7:
        return draw(VALUES)
    changed, key = copy.copy(document), draw(st.sampled_from(keys))
    if draw(st.integers(0, 9)) == 9:
        del changed[key]
    else:
        changed[key] = _changed(document[key], draw)
    return changed


def _check(read, path, content):
    path.write_bytes(content)
    try:
        read(path)
    except InputError as error:
        assert path.name in str(error) or "cannot be read" in str(error) or "good." in str(error)  # noqa: PT017


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("kind", DOCUMENTS)
@settings(max_examples=200)
@given(choices=st.data())
def test_structured_files(folder, kind, choices):
    read, document = DOCUMENTS[kind]
    _check(read, folder / f"{kind}.json", json.dumps(_changed(document, choices.draw)).encode())


def test_any_request_gets_one_reply_in_strict_json(pipeline_file, tmp_path):
    np.zeros((128, 128), np.uint8).tofile(tmp_path / "raw")
    buffer = {"file": str(tmp_path / "raw"), "shape": [128, 128], "dtype": "uint8", "offset": 0, "nodata": 1}
    request = {"command": "detect", "inputs": {"sar": buffer}, "frame_id": 1, "time": {"sar": 60}, "budget_s": 99}
    request |= {"packets": {"apid": 5, "max_packet": 500, "budget": 900, "sequence": 3}}

    @given(st.data())
    def check(choices):
        reply = json.loads(server.answer(json.dumps(_changed(request, choices.draw)).encode()))
        assert json.dumps(reply, allow_nan=False) and (reply["status"] == "ok" or reply["reason"])

    with Supervisor.load(pipeline_file(), deadline_s=300) as supervisor:
        server = Server(supervisor)
        check()
        assert supervisor.health()["counters"]["restarts"] == 0


@given(st.lists(st.sampled_from([*'01259.,; \t\n-e#"x', "nan", "inf", "0 .5 .5 .1 .1\n", "1,9,9,30,60,.5\n"])))
def test_rows_of_numbers(folder, pieces):
    text = "".join(pieces).encode()
    _check(lambda path: read_yolo(path, 2), folder / "labels.txt", text)
    _check(lambda path: _miss_rate(path, folder / "good.json"), folder / "found.txt", text)
    assert total_w(parse_tegrastats(f"VDD_IN {text.decode()}")) is None


def _damaged(whole, draw):
    """Cut off, or with a few bytes changed."""
    content, places = bytearray(whole), st.integers(0, len(whole) - 1)
    if draw(st.integers(0, 4)) == 4:
        return whole[: draw(places)]
    for place in draw(st.lists(places, min_size=1, max_size=3)):
        content[place] = draw(st.sampled_from(b"09-.,e<>:!&*[{ \n") | st.integers(0, 255))
    return bytes(content)


VOC = b"""<annotation><size><width>200</width><height>100</height></size><object><name>ship</name>
<bndbox><xmin>40</xmin><ymin>20</ymin><xmax>100</xmax><ymax>40</ymax></bndbox></object></annotation>"""
TEXTS = {
    "a.xml": (read_voc, VOC),
    "a.txt": (lambda path: is_dota(path) and read_dota(path), b"gsd:0.5\n40 20 100 20 100 40 40 40.5 ship 0\n"),
    "a.yaml": (load_settings, b'sources:\n  a: {model: "m", range: [0, !!float 9]}\nfusion: unfitted\nchips: yes\n'),
}


@pytest.mark.parametrize("name", TEXTS)
@given(choices=st.data())
def test_damaged_texts(folder, name, choices):
    read, whole = TEXTS[name]
    _check(read, folder / name, _damaged(whole, choices.draw))


@given(choices=st.data())
def test_a_damaged_key_is_refused_or_is_a_key(folder, choices):
    pytest.importorskip("cryptography")
    ed25519, pem, _ = signing._modules()
    key = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    whole = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    _check(lambda path: signing.sign(b"bundle", path), folder / "key.pem", _damaged(whole, choices.draw))


@settings(max_examples=60)
@given(choices=st.data())
def test_damaged_foreign_models(folder, choices):
    damaged = _damaged(foreign_graph().SerializeToString(), choices.draw)
    _check(lambda path: adopt(path, folder / "adopted.onnx"), folder / "theirs.onnx", damaged)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # GDAL's remarks on what it reads
@pytest.mark.parametrize("part", ["land.shp", "land.shx", "land.prj", "land.gpkg"])
def test_damaged_vector_masks(tmp_path, part):
    pyogrio, shapely = pytest.importorskip("pyogrio"), pytest.importorskip("shapely")
    mask = tmp_path / ("land.gpkg" if part == "land.gpkg" else "land.shp")
    land = shapely.to_wkb([shapely.box(9, 49, 10, 51)])
    pyogrio.raw.write(str(mask), land, [], [], geometry_type="Polygon", crs="EPSG:4326")
    whole = (tmp_path / part).read_bytes()
    scene = Raster(np.zeros((9, 9), np.uint8), transform=(0.1, 0, 9.5, 0, -0.1, 50), crs="EPSG:4326")

    @settings(max_examples=30)
    @given(st.data())
    def check(choices):
        (tmp_path / part).write_bytes(_damaged(whole, choices.draw))
        _check(lambda path: load_region(path, False).keeps(scene, np.ones((1, 2))), mask, mask.read_bytes())

    check()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("part", ["a.tif", "a.tfw"])
def test_a_raster_with_damaged_tags_has_a_place_on_earth_or_none(geotiff, tmp_path, part):
    image = geotiff("a.tif", np.ones((4, 4), np.uint8), nodata=3, **({"gcps": None} if part == "a.tfw" else {}))
    whole = b"10\n0\n0\n-10\n500005.0\n3999995.0\n" if part == "a.tfw" else image.read_bytes()

    def read(path):
        with closing(open_raster(path)) as raster:
            assert raster.geo is None or min(raster.pixel_m) > 0
            assert raster.geo or raster.notes or part == "a.tif"

    @settings(max_examples=80)
    @given(st.data())
    def check(choices):
        (tmp_path / part).write_bytes(_damaged(whole, choices.draw))
        _check(read, image, image.read_bytes())

    check()


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1, max_size=3))
def test_checkpoint_pickles(folder, changes):
    torch = pytest.importorskip("torch")
    from edgefuse.training.weights import load_weights

    if not (whole := folder / "whole.pt").exists():
        torch.save({"model": torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1))}, whole)
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(folder / "changed.pt", "w") as new:
        for name in old.namelist():
            content = bytearray(old.read(name))
            for place, value in changes if name.endswith(".pkl") else ():
                content[place % len(content)] = value
            new.writestr(name, content)
    with pytest.raises(InputError, match=r"changed\.pt"):
        load_weights(folder / "changed.pt")
