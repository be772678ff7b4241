import json

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.random import default_rng

from edgefuse import Detector, InputError, Pipeline
from edgefuse.backends import BuildOptions
from edgefuse.backends.tensorrt_build import build_plan
from edgefuse.datasets.dataset import Dataset
from edgefuse.evaluation.centres import score_centres
from edgefuse.imaging.lighting import lighting_class
from edgefuse.imaging.simulation import simulate
from edgefuse.models.graphs import graph_for
from edgefuse.models.model_file import read_model
from edgefuse.models.placement import scale_groups
from edgefuse.models.table import Table
from edgefuse.tiling.nms import suppress
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.export import export
from edgefuse.training.families import new_network, recipe_for
from edgefuse.training.looks import change_look
from edgefuse.training.recipe import Recipe
from edgefuse.training.recovery import renormalise
from edgefuse.training.risnet.design import Design
from edgefuse.training.risnet.network import RisNet
from edgefuse.training.risnet.streams import Attention
from edgefuse.training.scoring import network_inputs
from edgefuse.training.targets import Targets
from edgefuse.training.trainer import train
from edgefuse.training.weights import Trained, load_starting_point, load_weights, save_weights
from edgefuse.training.yolov5.loss import assign
from tests.doubles.models import sea


def test_a_lean_model_learns_to_detect_runs_in_int8_and_can_be_tuned(cli, dataset, tmp_path):
    run, model, table = tmp_path / "run", tmp_path / "m.onnx", tmp_path / "t.json"
    small = ["--data", dataset, "--size", "128", "--crop", "96", "--batch", "8", "--checks", "1"]
    said = cli("train", "lean", *small, "--steps", 220, "--pixel-m", "2,5", "--out", run)
    assert "too few to choose a checkpoint" in said.err and (run / "curves.png").exists()
    cli("export", run / "best.safetensors", "--size", 128, "--out", model)
    cli("calibrate", model, dataset, "--out", table)
    cli("detect", model, tmp_path / "images/val", "--calib", table, "--conf", 0.01, "--out", tmp_path / "out")
    assert cli("eval", tmp_path / "out/coco.json", "--truth", dataset, "--json").json["ap50"] > 0.4
    cli("train", "lean", *small, "--steps", 2, "--rate", 1e-5, "--holdout", 0.4, "--weights", model, "--out", run / "2")
    assert json.loads((run / "2/history.json").read_text())[-1]["ap50"] > 0.3
    assert load_weights(run / "2/best.safetensors").pixel_m == read_model(model)[1].pixel_m == (2, 5)


def test_yolov5_learns_the_ships_of_a_batch(dataset):
    recipe = recipe_for("yolov5n", size=128, crop=64, batch=4)
    batch = Crops([LabelledSet(Dataset(dataset).split("train"), 1)], recipe, ships=True, paired=False)[0]
    torch.manual_seed(0)
    network = new_network(recipe, 1)
    network.fit_to_objects(default_rng(0).uniform(8, 40, (50, 2)))
    optimizer, images = torch.optim.Adam(network.parameters(), 0.005), network_inputs(network, batch.images)
    for _ in range(80):
        optimizer.zero_grad()
        sum(network.learn(images, batch.targets).losses.values()).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn(images, network)  # one sample alone would have other statistics
    network.eval()
    truth, found = [], []
    for number in range(len(batch.images)):
        boxes = batch.targets.boxes[batch.targets.sample == number].double().numpy()
        truth.append(np.pad(boxes, ((0, 0), (0, 2))))
        found.append(suppress(network.outputs([images[0][[number]]], 50)[0].detach().numpy(), 0.001, 0.45))
    assert score_centres(truth, found).ap > 0.6


@pytest.mark.parametrize(
    ("architecture", "sensor"),
    [("yolov5n", "sar"), ("lean", "optical"), ("risnet-small", "ground"), ("risnet-lean", "optical")],
)
def test_a_network_comes_back_from_its_model_and_keeps_its_outputs_in_training(tmp_path, architecture, sensor):
    torch.manual_seed(0)
    network = new_network(recipe_for(architecture, sensor=sensor), 2)
    network.fit_to_objects(default_rng(0).uniform(8, 60, (50, 2)))
    for tensor in network.state_dict().values():  # as after training, no two layers are alike
        tensor += torch.rand_like(tensor) * 0.01 if tensor.is_floating_point() else 0
    save_weights(tmp_path / "w.safetensors", Trained(network.eval(), ("a", "b"), sensor))
    export(tmp_path / "w.safetensors", tmp_path / "m.onnx", size=(64, 96))
    recovered = load_starting_point(str(tmp_path / "m.onnx")).network
    pixels = torch.randint(0, 256, (1, 64, 96, 1 if sensor == "sar" else sum(network.channels)), dtype=torch.uint8)
    images = network_inputs(network, pixels)
    renormalise(recovered, lambda: recovered.outputs(images, 1))
    assert torch.allclose(recovered.outputs(images, 1)[0], network.outputs(images, 1)[0], rtol=0.01, atol=0.01)


def test_the_threshold_given_at_export_becomes_the_default_conf(tmp_path):
    network = new_network(recipe_for("lean"), 1)
    torch.nn.init.zeros_(network.head["scores"].bias)  # an untrained network's peaks are too faint to be reported
    save_weights(tmp_path / "w.safetensors", Trained(network, ("ship",)))

    def best_score(**options):
        export(tmp_path / "w.safetensors", tmp_path / "m.onnx", size=(64, 64), **options)
        with Detector.load(tmp_path / "m.onnx", conf=0, precision="fp32") as detector:
            return detector(sea((64, 64), [(20, 20, 40, 26)])).scores[0]

    plain, moved = best_score(), best_score(threshold=0.1)
    assert moved / (1 - moved) == pytest.approx(plain / (1 - plain) * (0.25 / 0.75) / (0.1 / 0.9), rel=1e-3)


def test_training_overwrites_nothing_that_it_did_not_write(dataset, tmp_path):
    (tmp_path / "history.json").write_text("mine")
    with pytest.raises(InputError, match=r"history\.json: would be overwritten"):
        train([dataset], tmp_path, recipe_for("lean"))


def test_a_killed_run_resumes_to_the_same_weights(dataset, tmp_path):
    recipe = recipe_for("lean", steps=9, checks=3, size=64, batch=2)

    def kill(_, step, __):
        if step == 5:
            raise KeyboardInterrupt

    train([dataset], tmp_path / "whole", recipe)
    with pytest.raises(KeyboardInterrupt):
        train([dataset], tmp_path / "broken", recipe, kill)
    steps = []
    train([dataset], tmp_path / "broken", recipe, lambda _, step, __: steps.append(step))
    assert steps == [4, 5, 6, 7, 8, 9]
    assert (tmp_path / "whole/last.safetensors").read_bytes() == (tmp_path / "broken/last.safetensors").read_bytes()
    with pytest.raises(InputError, match="other seed"):
        train([dataset], tmp_path / "whole", Recipe(**vars(recipe) | {"seed": 1}))


@pytest.mark.parametrize(("light", "least", "most"), [(180, 0.1, 0.35), (2, 0, 0)])
def test_infrared_fades_only_where_colour_can_stand_in(light, least, most):
    pair = np.dstack([sea((32, 32, 3), level=light), sea((32, 32), [(8, 8, 24, 24)], 0, 255)])
    faded = [np.ptp(change_look(pair, "ground", default_rng(seed))[..., 3]) < 128 for seed in range(300)]
    assert least <= np.mean(faded) <= most


def test_a_target_goes_to_its_cell_and_the_two_nearest_for_each_anchor_of_its_shape():
    anchors = torch.tensor([[1.0, 1.0], [9.0, 1.0]])
    _, anchor, cells = assign(torch.tensor([[3.2, 0.9]]), torch.tensor([[2.0, 2.0]]), anchors, torch.tensor([8, 8]))
    assert (anchor.tolist(), sorted(cells.tolist())) == ([0] * 3, [[2, 0], [3, 0], [3, 1]])


def test_the_papers_settings_are_an_option():
    yolo, risnet = (recipe_for(name, paper=True) for name in ("yolov5s", "risnet"))
    assert (yolo.optimizer, yolo.rate, yolo.batch, yolo.crop, yolo.steps_for(320)) == ("adam", 1e-3, 32, 640, 3000)
    assert (risnet.rate, risnet.batch, risnet.epochs, risnet.schedule) == (1e-5, 8, 30, "drops")
    assert risnet.redundancy == "paper"


def test_risnet_trains_exports_and_runs_beside_another_source(cli, dataset, model, tmp_path):
    options = ["--backbone", "none", "--steps", "3", "--size", "128", "--crop", "64", "--batch", "2", "--checks", "1"]
    cli("train", "risnet-small", "--data", dataset, "--out", tmp_path / "run", "--redundancy", "paper", *options)
    losses = json.loads((tmp_path / "run/history.json").read_text())[0]
    assert {"class", "box", "lighting", "redundancy"} <= losses.keys()
    cli("export", tmp_path / "run/last.safetensors", "--size", 128, "--out", tmp_path / "r.onnx")
    assert not [t.name for t in read_model(tmp_path / "r.onnx")[0].graph.initializer if "redundancy" in t.name]
    scene, network = simulate(0, 128, 1), load_weights(tmp_path / "run/last.safetensors").network
    images = [torch.from_numpy(image)[None].permute(0, 3, 1, 2) / 255 for image in (scene.optical, scene.sar)]
    rows, lighting = (output.detach().numpy() for output in network.outputs(images, 1))
    seen = Detector.load(tmp_path / "r.onnx", conf=0, precision="fp32").observe(scene.optical, scene.sar)
    assert seen.detections.scores[0] == pytest.approx(rows[0, 4], rel=1e-3)
    assert (seen.lighting.rgb_weight, seen.lighting.infrared_weight) == pytest.approx(lighting[4:], abs=1e-4)
    (tmp_path / "p.yaml").write_text(
        f"sources: {{pair: {{model: r.onnx, inputs: [rgb, infrared]}}, rgb: {{model: {model}}}}}"
    )
    with Pipeline.load(tmp_path / "p.yaml") as pipeline:
        whole = pipeline(rgb=scene.optical, infrared=scene.sar[::2, ::2].astype(np.uint16) * 50)
        assert whole.status == "ok" and "class" in whole.to_dict()["sources"]["pair"]["lighting"]
        assert pipeline(rgb=scene.optical).status == "degraded"


@pytest.mark.parametrize(
    "part", ["mutual-information", "channel-attention", "lighting-classes", "illumination", "rgb", "infrared"]
)
def test_each_part_of_risnet_can_be_left_out(part):
    torch.manual_seed(0)
    network, images = RisNet(Design("risnet-small", 2, (part,))).eval(), [torch.rand(1, c, 64, 64) for c in (3, 1)]
    box, hull = torch.tensor([[8.0, 8, 40, 50]]), torch.tensor([[42.0, 32, 90]])
    targets = Targets(torch.tensor([0]), torch.tensor([1]), box, hull, torch.ones(1), torch.zeros(1))
    losses = network.learn(images, targets).losses
    assert ("redundancy" in losses) == (part != "mutual-information") and all(map(torch.isfinite, losses.values()))
    rows, lighting = network.outputs(images, 5)
    assert (lighting[4] == 0.5) == (part == "illumination") and (lighting[1] == 0) == (part == "lighting-classes")
    assert (network.streams.attention[0].learned is None) == (part == "channel-attention")
    for index, camera in enumerate(("rgb", "infrared")):
        changed = [1 - image if k == index else image for k, image in enumerate(images)]
        assert torch.equal(network.outputs(changed, 5)[0], rows) == (part == camera)


@pytest.mark.parametrize(("lost", "kept"), [("rgb", "infrared"), ("infrared", "rgb")])
def test_a_risnet_without_a_camera_takes_only_the_other(tmp_path, lost, kept):
    save_weights(tmp_path / "w.safetensors", Trained(RisNet(Design("risnet-small", 1, (lost,))), ("person",)))
    assert export(tmp_path / "w.safetensors", tmp_path / "m.onnx", size=(64, 64)).inputs == (kept,)
    assert len(Detector.load(tmp_path / "m.onnx", conf=0)(sea((64, 64), [(20, 20, 40, 30)])))


def test_attention_starts_as_the_papers_differential_fusion():
    rgb, infrared = torch.rand(2, 1, 16, 4, 4)
    weights = (rgb - infrared).mean((2, 3), keepdim=True).tanh()
    mixed = Attention(16, learned=True)(rgb, infrared)
    assert torch.allclose(mixed[0], rgb - weights * infrared, atol=1e-6)
    assert torch.allclose(mixed[1], infrared + weights * rgb, atol=1e-6)


def test_lighting_classes_include_their_lower_edge():
    greys = (0, 9, 10, 33, 34, 99, 100, 255)
    assert [lighting_class(np.full((2, 2, 3), grey, np.uint8)) for grey in greys] == [0, 0, 1, 1, 2, 2, 3, 3]


def test_imagenet_weights_of_another_shape_are_refused(tmp_path):
    safetensors.torch.save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"model\.safetensors: not weights like timm/resnet18"):
        RisNet(Design("risnet-small", 1)).streams.load_imagenet(str(tmp_path))


def test_nvidias_builder_builds_the_full_risnet(tmp_path):
    trt = pytest.importorskip("tensorrt_rtx")
    save_weights(tmp_path / "w.safetensors", Trained(RisNet(Design("risnet", 1)), ("person",)))
    export(tmp_path / "w.safetensors", tmp_path / "m.onnx", size=(512, 640))
    model, info = read_model(tmp_path / "m.onnx")
    ranges = {name: 4.0 for group in scale_groups(model.graph, info.float_layers) for name in group}
    for precision in ("int8", "fp16"):
        graph = graph_for(model, precision, Table(1, "", "max", 0, "", ranges, None, info.float_layers))
        assert len(build_plan(trt, graph, precision, BuildOptions(), None)) > 10**7
