"""Data sets as labelling tools export them. Every export here holds the same two images and the same objects."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgefuse import InputError
from edgefuse.core.hulls import corners_of_hulls
from edgefuse.datasets.calibration_set import calibration_frames
from edgefuse.datasets.dataset import Dataset
from edgefuse.datasets.text_labels import read_yolo
from edgefuse.evaluation.truth import Truth

SHAPE = (100, 200)
SHIP, BUOY = [40, 20, 100, 40], [150, 60, 160, 70]  # of image a; image b is empty
YOLO = "{ship} 0.35 0.3 0.3 0.2\n{buoy} 0.775 0.65 0.05 0.1\n"
DOTA = "40 20 100 20 100 40 40 40 ship 0\n150.0 60.0 160.0 60.0 160.0 70.0 150.0 70.0 buoy 0\n"
TURNED = corners_of_hulls(np.array([[100, 50]]), np.array([[80, 10, 30]]))[0]


def coco(folder="", parent=None, more=None, ship=SHIP):
    categories = [
        {"id": 1, "name": "ship", "supercategory": parent},
        {"id": 2, "name": "buoy", "supercategory": parent},
    ]
    boxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in (ship, BUOY)]
    annotations = [{"id": k, "image_id": 0, "category_id": k + 1, "bbox": box} for k, box in enumerate(boxes)]
    annotations[0] |= more or {}
    images = [{"id": 0, "file_name": f"{folder}a.png", "width": 200, "height": 100}]
    images += [{"id": 1, "file_name": f"{folder}b.png", "width": None, "height": None}]
    parents = [{"id": 0, "name": parent, "supercategory": "none"}] if parent else []
    return json.dumps({"images": images, "categories": parents + categories, "annotations": annotations})


def voc(database="Unknown", first=0, last=0, more="", ship=SHIP, size=(200, 100)):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1 + first}</xmin><xmax>{x2 + last}</xmax>"
        f"<ymin>{y1 + first}</ymin><ymax>{y2 + last}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2), extra in (("ship", ship, more), ("buoy", BUOY, ""))
    )
    facts = f"<source><database>{database}</database></source>"
    return f"<annotation>{facts}<size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


ORDERED = YOLO.format(ship=0, buoy=1)
EXPORTS = {  # the folder of the images, and the other files
    "Roboflow YOLO": ("valid/images", {
        "data.yaml": "val: ../valid/images\nnames: [ship, buoy]", "valid/labels/a.txt": ORDERED}),
    "Roboflow's client": ("valid/images", {
        "data.yaml": "val: ships-1/valid/images\nnames: [ship, buoy]", "valid/labels/a.txt": ORDERED}),
    "Roboflow OBB": ("valid/images", {
        "data.yaml": "path: ../datasets/roboflow\nval: valid/images\nnames: {0: ship, 1: buoy}",
        "valid/labels/a.txt": "0 .2 .2 .5 .2 .5 .4 .2 .4\n1 .75 .6 .8 .6 .8 .7 .75 .7 .75 .6"}),
    "another machine's paths": ("valid/images", {
        "data.yaml": "valid: C:\\sets\\ships\\valid\\images\nnames: [ship, buoy]", "valid/labels/a.txt": ORDERED}),
    "Roboflow COCO": ("valid", {"valid/_annotations.coco.json": coco(parent="ship")}),
    "Roboflow VOC": ("valid", {"valid/a.xml": voc("roboflow.com", 1, 1)}),
    "Roboflow DOTA": ("valid/images", {"valid/labelTxt/a.txt": DOTA, "valid/labelTxt/b.txt": ""}),
    "Roboflow Darknet": ("train", {"train/a.txt": ORDERED, "train/_darknet.labels": "ship\nbuoy"}),
    "CVAT COCO": ("images/default", {"annotations/instances_default.json": coco()}),
    "CVAT VOC": ("JPEGImages", {"Annotations/a.xml": voc(), "ImageSets/Main/default.txt": "a\nb"}),
    "CVAT YOLO": ("obj_train_data", {
        "obj.names": "buoy\nship\n", "obj_train_data/a.txt": YOLO.format(ship=1, buoy=0),
        "train.txt": "data/obj_train_data/a.png"}),
    "CVAT Ultralytics": ("images/Train", {
        "data.yaml": "Train: Train.txt\npath: .\nnames: {0: ship, 1: buoy}", "labels/Train/a.txt": ORDERED,
        "Train.txt": "data/images/Train/a.png\ndata/images/Train/b.png\n"}),
    "Label Studio YOLO": ("images", {"classes.txt": "ship\r\nbuoy\r\n", "labels/a.txt": ORDERED, "notes.json": "{}"}),
    "Label Studio COCO": ("images", {"result.json": coco("..\\..\\label-studio\\media\\upload\\1\\")}),
    "Label Studio VOC": ("images", {"Annotations/a.xml": voc(size=(0, 0))}),
    "the VOC challenge": ("JPEGImages", {
        "Annotations/a.xml": voc("The VOC2007 Database", 1, 0), "ImageSets/Main/val.txt": "a\nb",
        "ImageSets/Main/boat_val.txt": "a 1\nb -1"}),
    "DOTA itself": ("val/images", {"val/labelTxt/a.txt": "imagesource:GoogleEarth\ngsd:0.5\n" + DOTA}),
    "DOTA from a spreadsheet": ("images", {
        "labelTxt/a.txt": "May\n# checked\n" + DOTA.replace("p 0", "p 0.0").replace(" ", ";").replace(".", ",")}),
    "VOC with decimal commas": ("images", {"Annotations/a.xml": voc(size=("200,0", "100,0"))}),
    "VOC with grouped objects": ("images", {
        "Annotations/a.xml": voc().replace("</size>", "</size><objects>").replace("</anno", "</objects></anno")}),
    "names in capitals": ("images", {"Classes.TXT": "ship\nbuoy", "labels/a.txt": ORDERED}),
    "settings in capitals": ("images", {
        "Data.YAML": "train: images\nnc: 2.0\nnames: [ship, buoy]", "labels/a.txt": ORDERED}),
    "COCO in a data.yaml": ("images", {"data.yaml": "val: labels.json\nnames: [Buoy, Ship]", "labels.json": coco()}),
}  # fmt: skip


@pytest.fixture
def export(save, tmp_path):
    def write(folder, files):
        for name in ("a.png", "b.png"):
            save(f"ships-1/{folder}/{name}", np.zeros((*SHAPE, 3), np.uint8))
        for name, text in files.items():
            (tmp_path / "ships-1" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "ships-1" / name).write_text(text)
        return tmp_path / "ships-1"

    return write


@pytest.mark.parametrize("tool", EXPORTS)
def test_every_export_gives_the_same_objects_to_train_calibrate_and_eval(export, cli, tmp_path, tool):
    folder = export(*EXPORTS[tool])
    dataset = Dataset(folder)
    a, b = dataset.split(dataset.split_for("train"))
    objects = {dataset.names[kind].lower(): box for kind, box in zip(a.classes, a.boxes(*SHAPE).tolist(), strict=True)}
    assert objects == {"ship": pytest.approx(SHIP), "buoy": pytest.approx(BUOY)} and len(dataset.names) == 2
    assert (a.path.name, b.path.name, len(b.labels)) == ("a.png", "b.png", 0)
    assert calibration_frames([str(folder)], ["image"])[0] in ([[a.path], [b.path]], [[[a.path]], [[b.path]]])

    pytest.importorskip("pycocotools")
    results = [
        {"image_id": "a", "file_name": "a.png", "category_id": kind, "category": name, "score": 0.9}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for kind, (name, (x1, y1, x2, y2)) in enumerate([("ship", SHIP), ("buoy", BUOY)])
    ]
    (tmp_path / "found.json").write_text(json.dumps(results))
    scores = cli("eval", tmp_path / "found.json", "--truth", folder, "--json").json
    assert (scores["ap"], scores["centres"]["f1"]) == pytest.approx((1, 1))


def spaced(values):
    return " ".join(map(str, np.ravel(values)))


UPRIGHT = [60, 45, 140, 55]  # TURNED before it is turned
SIX_SIDED = np.array([TURNED[0], TURNED[:2].mean(0), TURNED[1], TURNED[2], TURNED[2:].mean(0), TURNED[3]])
ROTATION = "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"
OUTLINE = "".join(f"<x{k}>{x}</x{k}><y{k}>{y}</y{k}>" for k, (x, y) in enumerate(SIX_SIDED, 1))


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": f"0 {spaced(TURNED / [200, 100])}"},
        {"labels/a.txt": f"0 {spaced(SIX_SIDED / [200, 100])}"},
        {"labelTxt/a.txt": f"{spaced(TURNED)} container ship"},
        {"result.json": coco(more={"attributes": {"rotation": 30.0}, "segmentation": []}, ship=UPRIGHT)},
        {"result.json": coco(more={"segmentation": [SIX_SIDED.ravel().tolist()]})},
        {"Annotations/a.xml": voc(more=ROTATION, ship=UPRIGHT)},
        {"Annotations/a.xml": voc(more=f"<polygon>{OUTLINE}</polygon>")},
    ],
)
def test_turned_labels_and_polygons_give_the_hull(export, files):
    folder = export("images", files)
    assert Truth.read(folder).hulls[0][0] == pytest.approx([80, 10, 30], abs=1e-3)
    assert Dataset(folder).split("train")[0].truth_with_hulls(SHAPE)[0, 6:] == pytest.approx([80, 10, 30], abs=1e-3)


@pytest.mark.parametrize(
    "files",
    [
        {"labelTxt/a.txt": DOTA.replace("ship 0", "ship 1")},
        {"result.json": coco(more={"iscrowd": 1, "segmentation": {"counts": "", "size": SHAPE}})},
        {"Annotations/a.xml": voc(more="<difficult>1</difficult>")},
    ],
)
def test_crowds_and_difficult_objects_are_not_targets(export, files):
    item = Dataset(export("images", files)).split("train")[0]
    assert item.boxes(*SHAPE) == pytest.approx(np.array([BUOY]))
    assert item.truth(SHAPE)[:, :5] == pytest.approx(np.array([[*BUOY, 0], [*SHIP, 1]]))


def test_a_sets_own_keys_reach_its_images(export):
    keys = "labels: tight\npixel_m: 3\nloose_boxes: true\nmin_length_px: 5\nlabel_shift: [1, -2]"
    files = {"data.yaml": f"train: images\nnames: [ship, buoy]\n{keys}", "tight/a.txt": ORDERED, "labels/a.txt": ""}
    folder = export("images", files)
    item = Dataset(folder).split("train")[0]
    assert (item.pixel_m, item.loose_boxes, item.min_length_px) == (3, True, 5)
    assert item.boxes(*SHAPE)[0] == pytest.approx([41, 18, 101, 38])
    assert calibration_frames([str(folder)], ["image"])[1].pixel_m == 3


def test_a_sets_key_may_have_hyphens_and_a_mistyped_one_is_reported(export, caplog):
    theirs = "download: x\nroboflow: {}\nchannels: 3\nflip_idx: []\nlicense: x"
    folder = export("images", {"data.yaml": f"train: images\nLoose-Boxes: true\npixel_size: 3\n{theirs}"})
    assert Dataset(folder).facts.loose_boxes
    (warning,) = caplog.messages
    assert "data.yaml: the key 'pixel_size' is not read; did you mean 'pixel_m'?" in warning


def test_a_label_outside_its_image_is_reported_and_left_out(export, caplog):
    item = Dataset(export("images", {"Annotations/a.xml": voc(ship=[240, 20, 300, 40])})).split("train")[0]
    assert item.boxes(*SHAPE) == pytest.approx(np.array([BUOY])) and "a.xml: a label of a.png" in caplog.text


def test_a_class_is_one_however_its_accents_are_stored(export):
    files = {"data.yaml": "train: images\nnames: [ship, bou\u00e9e]"}
    files["Annotations/a.xml"] = voc().replace("buoy", "boue\u0301e")
    assert Dataset(export("images", files)).split("train")[0].classes.tolist() == [0, 1]


def test_labels_are_found_in_any_letter_case_and_those_of_no_image_are_reported(export, caplog):
    folder = export("images", {"labels/A.TXT": ORDERED, "labels/c.TXT": ORDERED, "labels/classes.txt": "ship\nbuoy"})
    assert [len(item.labels) for item in Dataset(folder).split("train")] == [2, 0]
    assert "1 label files have no image" in caplog.text and "c.TXT" in caplog.text


def test_keypoints_are_not_taken_for_a_polygon(export):
    files = {"data.yaml": "train: images\nnames: [ship]\nkpt_shape: [2, 2]", "labels/a.txt": "0 .35 .3 .3 .2 0 0 1 1"}
    assert Dataset(export("images", files)).split("train")[0].boxes(*SHAPE)[0] == pytest.approx(SHIP)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data.yaml": "train: train/images\nnames: [ship]"}, "train/images: no such"),
        ({"data.yaml": "val: images\nnames: [ship]"}, "no 'train' split; it has: val"),
        ({"data.yaml": "train: images", "labels/a.txt": ORDERED}, "'names' must list"),
        ({"data.yaml": "train: images\nnames: [ship]", "Annotations/a.xml": voc()}, r"a\.xml: 'buoy' is not one"),
        ({"data.yaml": "train: list.txt\nnames: [ship]", "list.txt": "images/a.png\nc.png"}, "line 2: no such image"),
        ({"result.json": coco("x")}, "'xa.png' is not in"),
        ({"result.json": coco(more={"category_id": 2**64})}, "id must be below"),
        ({"result.json": "[]"}, "export it as COCO"),
        ({"result.json": coco(more={"bbox": [9, 9, -5, 5]})}, "annotation 0: .*inverted"),
        ({"Annotations/a.xml": voc()[:-9]}, r"a\.xml: not Pascal VOC"),
        ({"Annotations/a.xml": voc().replace("xmin", "left")}, "object 1: .*xmin"),
        ({"Annotations/a.xml": '<!DOCTYPE a [<!ENTITY b "c">]>' + voc()}, "entities"),
        ({"labelTxt/a.txt": DOTA + "1 2 3 4 ship 0"}, r"a\.txt, line 3"),
        ({"labelTxt/a.txt": DOTA.replace("ship 0", "ship 0.93")}, r"a\.txt, line 1: 'difficult' must be"),
        ({"labelTxt/a.txt": DOTA.replace("\n", "")}, r"a\.txt, line 1: .*found 19 fields"),
        ({"labels/a.txt": "0 nan nan nan nan\n" + ORDERED}, r"a\.txt, line 1: .*fractions"),
        ({"labels/a.txt": "0 .2 .2 .5 .2 .5 .4 .2 nan"}, r"a\.txt, line 1: .*fractions"),
        ({"Annotations/a.xml": voc(size=("inf", 100))}, r"a\.xml: .*not an image's size"),
        ({"result.json": coco().replace("200", "0.5")}, r"result\.json: .*not an image's size"),
        ({"data.yaml": "train: images\nnames: [no, yes]"}, "quote them"),
        ({"data.yaml": "train: images\nval: a\nvalid: b\nnames: [ship]"}, "'val' is given twice"),
        ({}, "no labels for 'train'"),
    ],
)
def test_a_bad_set_names_its_file_and_cause(export, files, cause):
    with pytest.raises(InputError, match=cause):
        Dataset(export("images", files)).split("train")


@pytest.mark.parametrize(
    "text",
    [
        "0 0.5 0.25 0.2 0.1", "\ufeff0\t0.5\t0.25\t0.2\t0.1\r\n\r\n", "0,0.5,0.25,0.2,0.1\n,,,,", "0;0,5;0,25;0,2;0,1",
        "0 0,5 0,25 0,2 0,1", "0, .5, .25, 2e-1, .1 # a ship", "# class x y w h\n0.0 0.5 0.25 0.2 0.1",
        "0 0.5 0.25 0.2 0.1\n" * 2, "0 0.4 0.2 0.6 0.2 0.6 0.3",
    ],
)  # fmt: skip
def test_labels_as_tools_save_them(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    (label,) = read_yolo(tmp_path / "a.txt", 1).labels
    assert (label.kind, *label.box) == pytest.approx((0, 0.5, 0.25, 0.2, 0.1))


@pytest.mark.parametrize("before", ["", "0 .5 .5 .1 .1"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [("1 .5 .5 .1 .1", "class 1"), ("0 320 240 9 9", "fractions"), ("0 .5 .5 .1", "5 numbers"),
     ("ship .5 .5 .1 .1", "ship"), ("0 .5 .5 0 .1", "no area"), ("0 nan .5 .1 .1", "fractions"),
     ("class x y w h", "class x"), ("#REF! .5 .5 .1 .1", "#REF!"), ("0,.5,,.5,.1,.1", "numbers")],
)  # fmt: skip
def test_no_line_is_skipped_in_silence(tmp_path, caplog, before, line, cause):
    (tmp_path / "a.txt").write_text(f"{before}\n\n{line}\n0 .2 .2 .1 .1\n")
    if cause == "class x" and not before.startswith("0"):  # a header, above the first row
        assert len(read_yolo(tmp_path / "a.txt", 1).labels) == 1 and "a.txt, line 3: passed over" in caplog.text
        return
    with pytest.raises(InputError, match=rf"a\.txt, line 3: .*{cause}"):
        read_yolo(tmp_path / "a.txt", 1)


@given(
    box=st.tuples(*[st.floats(0.001, 1)] * 4),
    style=st.sampled_from([(" ", "."), ("\t", "."), (",", "."), (", ", "."), (";", "."), (" ", ","), (";", ",")]),
)
def test_a_label_reads_back_exactly_in_any_locale(tmp_path_factory, box, style):
    separator, decimal_mark = style
    path = tmp_path_factory.getbasetemp() / "locale.txt"
    path.write_text(separator.join(["0", *(repr(value).replace(".", decimal_mark) for value in box)]))
    assert read_yolo(path, 1).labels[0].box == box
