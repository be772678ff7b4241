"""Adopting other tools' ONNX detectors."""

import dataclasses
import json
import math
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgefuse import Detector, InputError
from edgefuse.backends import BuildOptions
from edgefuse.models.calibrate import calibrate
from edgefuse.models.foreign.adopt import adopt
from edgefuse.models.graphs import graph_for
from edgefuse.models.model_file import convolution_names, pack_model, read_model
from edgefuse.models.table import Table
from edgefuse.tiling.turned_nms import keep_turned
from tests.models.foreign_graphs import ANGLE, foreign_graph, harbour, saved

SHIP, BUOY = (1 / (1 + math.exp(8 - 12 * level / 255)) for level in (240, 220))
ROWS = np.array([[28, 20, 52, 28, SHIP, 0], [60, 52, 84, 60, BUOY, 1]])
OTHER_TOOL = ("--input-scale", "1/255", "--names", "ship,buoy")


@pytest.fixture
def export(cli, tmp_path):
    """Exports a graph, and returns the model's path or else the error."""

    def run(model, *options, status=0):
        out = tmp_path / "model.onnx"
        done = cli("export", saved(model, tmp_path / "theirs.onnx"), "--out", out, *options, status=status)
        assert out.exists() == (status == 0)
        return done.err if status else out

    return run


def found_by(model, image=None, **settings):
    with Detector.load(model, **{"precision": "fp32", "tile": False} | settings) as detector:
        return detector(harbour() if image is None else image)


@pytest.mark.parametrize(
    ("layout", "opset", "iou"), [("dense", 13, 0.7), ("dense", 20, 0.7), ("end to end", 18, 1), ("classic", 17, None)]
)
def test_each_yolo_layout_gives_its_boxes_with_no_option(export, layout, opset, iou):
    model = export(foreign_graph(layout, opset=opset))
    found, info = found_by(model), read_model(model)[1]
    objectness = 0.99 if layout == "classic" else 1
    assert found.rows == pytest.approx(ROWS * [1, 1, 1, 1, objectness, 1], abs=1e-3)
    assert (found.labels, info.size, info.iou) == (["ship", "buoy"], (96, 128), iou)


@pytest.mark.parametrize(("release", "iou"), [("8.3.300", 0.7), ("8.4.190", 0.7), ("8.4.255", 0.5), ("10.0.1", 0.5)])
def test_the_nms_is_that_of_the_release_that_exported_the_graph(export, release, iou):
    assert read_model(export(foreign_graph(version=release)))[1].iou == iou


def test_six_columns_of_a_classic_yolov5_are_not_taken_for_a_ranked_list(export):
    rows = found_by(export(foreign_graph("classic of one class"))).rows
    assert rows == pytest.approx(ROWS[:1] * [1, 1, 1, 1, 0.99, 1], abs=1e-3)


@pytest.mark.parametrize("layout", ["dense oriented", "end to end oriented"])
def test_an_oriented_models_angle_becomes_the_hull(export, layout):
    found = found_by(export(foreign_graph(layout)))
    half = np.array([24 * math.cos(ANGLE) + 8 * math.sin(ANGLE), 24 * math.sin(ANGLE) + 8 * math.cos(ANGLE)]) / 2
    assert found.hulls == pytest.approx(np.array([[24, 8, 30]] * 2), abs=1e-3)
    assert found.boxes[0] == pytest.approx(np.hstack([-half, half]) + np.array([40, 24, 40, 24]), abs=1e-3)


@pytest.mark.parametrize(("options", "size"), [((), (96, 128)), (("--size", "160x96"), (160, 96))])
def test_a_dynamic_graph_takes_its_metadatas_size_or_the_one_given(export, options, size):
    model = export(foreign_graph(shape="batch, 3, height, width"), *options, "--pixel-m", "3,10", "--max-zoom", "1.5")
    info = read_model(model)[1]
    assert (info.size, info.pixel_m, info.max_zoom) == (size, (3, 10), 1.5)
    assert found_by(model, harbour(size)).rows == pytest.approx(ROWS, abs=1e-3)


def test_another_tools_conventions_are_options(export):
    undo = """
        std = Constant<value = float[3] {2, 4, 8}>()
        mean = Constant<value = float[3] {100, 110, 120}>()
        white = Constant<value = float {255}>()
        reverse = Constant<value = int64[3] {2, 1, 0}>()
        spread = Mul(images, std)
        levels = Add(spread, mean)
        bgr = Div(levels, white)
        rgb = Gather<axis = 3>(bgr, reverse)
        pixels = Transpose<perm = [0, 3, 1, 2]>(rgb)
    """
    options = "--input-scale 1 --mean 100,110,120 --std 2,4,8 --channel-order bgr --box-form yxyx --box-units fractions"
    model = export(
        foreign_graph("two outputs", "1, 96, 128, 3", start=undo), *options.split(), "--score-form", "logits"
    )
    assert found_by(model).rows == pytest.approx(ROWS, abs=1e-3)


def test_boxes_classes_and_scores_as_three_outputs(export):
    model = export(foreign_graph("three outputs"), *OTHER_TOOL, "--box-form", "xyxy")
    assert found_by(model).rows == pytest.approx(ROWS, abs=1e-3)


def test_a_half_precision_export_whose_casts_come_last(export):
    model = foreign_graph()
    for tensor in [*model.graph.initializer, *(a.t for node in model.graph.node for a in node.attribute)]:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    del model.graph.node[0]
    model.graph.node.append(helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT16))
    assert found_by(export(model)).rows == pytest.approx(ROWS, abs=0.02)


@pytest.mark.parametrize("layout", ["dense", "end to end oriented"])
def test_the_stem_head_and_decoding_stay_in_float_and_nvidias_builder_takes_the_result(export, tmp_path, layout):
    model = export(foreign_graph(layout), "--half")
    graph, info = read_model(model)
    assert convolution_names(model) == ["stem", "neck", "box_head", "class_head"]
    assert info.float_layers == ("box_head", "class_head", "stem")
    table = calibrate(model, [[harbour()]], method="max").table
    table.save(tmp_path / "table.json")
    expected = found_by(model).rows
    assert found_by(model, precision="int8", calib=tmp_path / "table.json").rows == pytest.approx(expected, abs=0.02)
    assert found_by(model, precision="fp16").rows == pytest.approx(expected, abs=0.02)

    half = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph_for(graph, "fp16", None))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in half.value_info}
    assert {types[node.output[0]] for node in half.node if node.op_type == "Softmax"} == {TensorProto.FLOAT}

    from edgefuse.backends.tensorrt_build import build_plan

    trt = pytest.importorskip("tensorrt_rtx")
    for precision in ("int8", "fp16"):
        assert build_plan(trt, graph_for(graph, precision, table), precision, BuildOptions(workspace_mb=64), None)


def test_export_needs_no_torch(python, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from edgefuse.cli.main import main; sys.exit(main(sys.argv[1:]))"
    theirs = saved(foreign_graph(), tmp_path / "theirs.onnx")
    assert "yolo11n, 96 x 128, ship, buoy" in python(script, "export", theirs, "--out", tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("graph", "options", "way_forward"),
    [
        ({"task": "segment"}, (), "'detect' or 'obb'"),
        ({"head": "RTDETRDecoder"}, (), "RT-DETR"),
        ({"shape": "4, 3, 96, 128"}, (), "batch=1"),
        ({"shape": "1, 3, 112, 128"}, (), "multiples of 32"),
        ({"names": {0: "a", 1: "b", 2: "c"}}, (), "check --names"),
        ({"layout": "end to end", "names": None}, (), "with --names"),
        ({"layout": "two outputs"}, (), "--input-scale and --box-form"),
        ({"layout": "two outputs"}, (*OTHER_TOOL, "--box-form", "yxyx"), "--score-form logits"),
        ({"layout": "two outputs"}, (*OTHER_TOOL, "--box-form", "yxyx", "--score-form", "logits"), "--box-units"),
        ({}, ("--box-form", "xyxy"), "inside out"),
        ({"start": "pixels = Mish(images)", "opset": 18}, (), "opset=17"),
        ({"start": "pixels = com.example.Warp(images)"}, (), "standard ONNX operators"),
        ({"start": "pixels = Warp(images)"}, (), "standard ONNX operators"),
        ({"start": "pixels = NonZero(images)"}, (), "without post-processing"),
        ({"start": "pixels = NonMaxSuppression(images, images)"}, (), "without NMS"),
        ({"start": "pixels = QuantizeLinear(images, stem)"}, (), "export it in FP32"),
        ({"start": "n = Constant<value = int64[2] {99999, 99999}>() pixels = ConstantOfShape(n)"}, (), "limit"),
    ],
)
def test_what_cannot_be_taken_is_unsupported_with_the_way_forward(export, graph, options, way_forward):
    said = export(foreign_graph(**graph), *options, status=2)
    assert "theirs.onnx: unsupported" in said and way_forward in said and "damaged" not in said


def test_a_fixed_graph_cannot_be_given_another_size(export):
    assert "fixed at 96 x 128" in export(foreign_graph(), "--size", "640", status=2)


def test_a_graphs_scores_cannot_be_moved(export):
    assert "for weights only" in export(foreign_graph(), "--threshold", "0.4", status=2)


@pytest.mark.parametrize("hiding_place", ["initializer", "attribute", "subgraph"])
def test_a_graph_may_not_read_other_files(export, model, tmp_path, hiding_place):
    (tmp_path / "other.bin").write_bytes(bytes(4))
    tensor = TensorProto(name="outside", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="other.bin")
    constant = helper.make_node("Constant", [], ["outside"], value=tensor)
    branch = helper.make_graph([constant], "branch", [], [])
    theirs, (ours, info) = foreign_graph(), read_model(model)
    for graph in (theirs.graph, ours.graph):
        if hiding_place == "initializer":
            graph.initializer.append(tensor)
        else:
            choice = helper.make_node("If", ["one"], ["outside"], then_branch=branch, else_branch=branch)
            graph.node.append(constant if hiding_place == "attribute" else choice)
    (tmp_path / "theirs.onnx").write_bytes(theirs.SerializeToString())
    (tmp_path / "forged.onnx").write_bytes(pack_model(ours, info, half=False))
    for load in (
        lambda: adopt(tmp_path / "theirs.onnx", tmp_path / "out.onnx"),
        lambda: read_model(tmp_path / "forged.onnx"),
    ):
        with pytest.raises(InputError, match=r"unsupported: (its weights are in other files|it has control flow)"):
            load()


def test_files_of_other_tools_are_unsupported_and_only_broken_ones_damaged(cli, model, tmp_path):
    whole = saved(foreign_graph(), tmp_path / "best.onnx").read_bytes()
    (tmp_path / "cut.onnx").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "best.tflite").write_bytes(b"TFL3")
    with zipfile.ZipFile(tmp_path / "best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n.")
    out = ("--out", tmp_path / "model.onnx")
    for command in (("export", *out), ("inspect",), ("build",)):
        assert f"yolo export model={tmp_path}/best.pt format=onnx" in cli(*command, tmp_path / "best.pt", status=2).err
        assert "unsupported: this is a TensorFlow Lite" in cli(*command, tmp_path / "best.tflite", status=2).err
        assert "damaged" in cli(*command, tmp_path / "cut.onnx", status=2).err
    said = cli("build", tmp_path / "best.onnx", status=2).err
    assert "unsupported" in said and "edgefuse export" in said and "damaged" not in said
    assert "already a model" in cli("export", model, *out, status=2).err
    assert "overwritten" in cli("export", tmp_path / "cut.onnx", "--out", tmp_path / "best.onnx", status=2).err


@pytest.fixture
def labelled(save, tmp_path):
    """A data set of the harbour, whose 8-bit picture is that which `radiometry` makes of its 16-bit values."""
    pytest.importorskip("pycocotools")
    save("images/a.png", harbour().astype(np.uint16) + 1000)
    (tmp_path / "labels").mkdir()
    boxes = [f"{kind} {x / 128} {y / 96} {24 / 128} {8 / 96}" for kind, x, y in ((0, 40, 24), (1, 72, 56))]
    (tmp_path / "labels/a.txt").write_text("\n".join(boxes))

    def write(black=1000):
        radiometry = {"range": [black, black + 255], "gamma": 1}
        (tmp_path / "data.yaml").write_text(
            json.dumps({"val": "images", "names": ["ship", "buoy"], "radiometry": radiometry})
        )
        return tmp_path / "data.yaml"

    return write


def test_the_check_reads_a_set_with_its_own_radiometry(cli, export, labelled):
    model = export(foreign_graph())
    assert "AP50 100.00 in fp32" in cli("build", model, "--check", labelled()).out
    assert "AP50 100.00" not in cli("build", model, "--check", labelled(black=2000)).out  # so all is black


def test_the_manuals_commands_take_an_onnx_file_to_an_installed_int8_bundle(cli, labelled, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/own-weights.md").read_text()
    pipeline, commands = re.findall(r"^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    Path("harbour.yaml").write_text(pipeline)
    saved(foreign_graph(), tmp_path / "best.onnx")
    labelled()
    printed = "".join(cli(*shlex.split(command)[1:]).out for command in commands.splitlines())
    assert "AP50 100.00 in int8" in printed and "active" in printed


def test_a_failed_check_names_the_layer_to_leave_in_float(cli, export, labelled, tmp_path):
    model, table = export(foreign_graph()), tmp_path / "table.json"
    good = calibrate(model, [[harbour()]], method="max").table
    coarse = {name: limit if "images" in name else 1000.0 for name, limit in good.ranges.items()}  # the neck's input
    dataclasses.replace(good, ranges=coarse).save(table)
    check = ("build", model, "--calib", table, "--check", labelled())
    assert (
        cli(*check, status=1).err.strip().endswith("100.00 if you calibrate again with --method max --float-layer neck")
    )
    dataclasses.replace(Table.load(table), float_layers=(*good.float_layers, "neck")).save(table)
    assert "AP50 100.00 in int8" in cli(*check).out


@pytest.mark.parametrize(("apart", "kind", "kept"), [(0.5, 0, [0]), (0.5, 1, [0, 1]), (8, 0, [0, 1])])
def test_turned_nms_drops_a_second_look_but_keeps_a_ship_moored_alongside(apart, kind, kept):
    step = apart / math.sqrt(2)
    rows = np.array([[0, 0, 76, 76, 0.9, 0], [step, -step, 76 + step, 76 - step, 0.8, kind], [0, 0, 9, 9, 0.1, 0]])
    hulls = np.array([[100, 8, 45]] * 3, np.float32)
    assert keep_turned(rows.astype(np.float32), hulls, 0.25, 0.7).tolist() == kept
