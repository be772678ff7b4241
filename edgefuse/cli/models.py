"""`train`, `export`, `calibrate`, `quantize` and `build`: from data to an engine."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from edgefuse.cli import common
from edgefuse.cli.common import Arguments, Bars, command, given, refuse_to_overwrite
from edgefuse.errors import EdgefuseError, InputError, require

_RECIPE_OPTIONS: dict[str, tuple[type, str]] = {
    "steps": (int, "default: 6000; RISNet 2000"),
    "epochs": (int, "in place of steps"),
    "batch": (int, "default: 16; RISNet 8"),
    "size": (int, "the input side at inference; default: 640"),
    "crop": (int, "the side of a training sample; default: 192"),
    "mosaic": (float, "the chance of a cut on each axis; default: 0.5"),
    "flip": (float, "the chance of each mirroring; default: 0.5"),
    "box_gain": (float, "a factor on the box loss; default: 1"),
    "sensor": (str, "optical, sar or ground: picks the augmentation; default: optical"),
    "optimizer": (str, "muon, adam or sgd; default: muon"),
    "rate": (float, "the peak learning rate"),
    "weights": (str, "a checkpoint to fine-tune"),
    "backbone": (str, "RISNet's ImageNet weights: a folder, a name on huggingface.co, or none"),
    "without": (str, "RISNet: mutual-information, channel-attention, lighting-classes, illumination, rgb, infrared"),
    "holdout": (float, "the share of train that chooses the checkpoint; default: 0.05"),
    "checks": (int, "how many times the run is scored; default: 8"),
    "seed": (int, "default: 0"),
}


def add_commands(commands: Any) -> None:
    parser = command(commands, "train", train)
    parser.add_argument("architecture", metavar="ARCH", help="yolov5n, s, m, l or x; risnet or risnet-small")
    parser.add_argument("--data", action="append", required=True, metavar="DATA.yaml", help="may be repeated")
    parser.add_argument("--out", required=True, metavar="DIR", help="a run that was stopped there carries on")
    parser.add_argument("--paper", action="store_true", help="the paper's optimiser, rate, batch and epochs")
    for name, (kind, text) in _RECIPE_OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)
    parser.set_defaults(verbose=True)

    parser = command(commands, "export", export)
    parser.add_argument("weights", help="an original YOLOv5 .pt, or safetensors")
    parser.add_argument("--out", required=True, metavar="MODEL.onnx")
    parser.add_argument("--size", default="640", metavar="SIDE|HxW", help="default: 640")
    parser.add_argument("--sensor", type=str.lower, choices=("optical", "sar", "ground"), help="what it looks at")
    parser.add_argument("--names", help="class names, with commas between, in place of the file's")
    parser.add_argument("--candidates", type=int, metavar="K", help="boxes passed to NMS; default: 3000")
    parser.add_argument("--screen", action="store_true", help="skip featureless sea by default")
    parser.add_argument("--half", action="store_true", help="store weights as FP16")

    parser = command(commands, "calibrate", calibrate)
    parser.add_argument("model", metavar="MODEL.onnx")
    parser.add_argument(
        "images", nargs="+", metavar="IMAGES", help="folders, files or a data.yaml; RISNet: RGB, infrared"
    )
    parser.add_argument("--out", required=True, metavar="TABLE.json")
    parser.add_argument("--method", type=str.lower, help="max, percentile or mse; default: whichever measures best")
    parser.add_argument("--count", type=int, help="how many images to use; default: 200")
    parser.add_argument("--float-layer", action="append", dest="float_layers", metavar="PREFIX", help="as in model.0.")
    common.add_view_options(parser)

    parser = command(commands, "quantize", quantize)
    parser.add_argument("model", metavar="MODEL.onnx")
    parser.add_argument("--precision", type=str.lower, choices=common.PRECISIONS, required=True)
    parser.add_argument("--calib", metavar="TABLE")
    parser.add_argument("--out", required=True, metavar="GRAPH.onnx")

    parser = command(commands, "build", build)
    parser.add_argument("model", metavar="MODEL_OR_RECIPE", help="a model, a recipe, or a pipeline file")
    parser.add_argument("--calib", metavar="TABLE")
    parser.add_argument("--out", dest="engine", metavar="ENGINE", help="default: the cache that pipelines load from")
    common.add_engine_options(parser)
    parser.add_argument(
        "--workspace-mb", type=int, metavar="MB", help="TensorRT; default: 512 on a 4 GB board, else 1024"
    )
    parser.add_argument("--dla", type=int, metavar="CORE", help="TensorRT: run what it can on this DLA core")
    parser.add_argument("--check", metavar="DATA.yaml", help="fail if AP50 on its val split drops from FP32's")
    parser.add_argument("--max-drop", type=float, default=1.0, metavar="POINTS", help="default: 1")


def train(arguments: Arguments) -> None:
    """Train YOLOv5 or RISNet on YOLO-format data."""
    from edgefuse.training.recipe import Recipe

    recipe = Recipe.for_architecture(
        arguments.architecture, paper=arguments.paper, **given(arguments, *_RECIPE_OPTIONS)
    )
    require("matplotlib", "train"), require("pycocotools", "train")
    require("edgefuse.training.trainer", "train").train(arguments.data, arguments.out, recipe, Bars())
    print(f"wrote {Path(arguments.out, 'best.safetensors')}")


def export(arguments: Arguments) -> None:
    """Turn trained weights into a portable ONNX model. Nothing in the file is run."""
    size = re.fullmatch(r"(\d+)(?:\s*[xX,]\s*(\d+))?", arguments.size)
    if not size:
        raise InputError(f"--size {arguments.size}: expected a side such as 640, or height x width such as 512x640")
    refuse_to_overwrite(arguments.out, arguments.weights)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    info = require("edgefuse.training.export", "train").export(
        arguments.weights,
        arguments.out,
        size=(int(size[1]), int(size[2] or size[1])),
        names=arguments.names and [name.strip() for name in arguments.names.split(",")],
        **given(arguments, "sensor", "candidates", "screen", "half"),
    )
    classes = ", ".join(info.names) if len(info.names) <= 5 else f"{len(info.names)} classes"
    print(
        f"wrote {arguments.out}: {info.architecture}, {info.size[0]} x {info.size[1]}, {classes}, from {info.weights}"
    )


def calibrate(arguments: Arguments) -> None:
    """Measure INT8 ranges on typical images, and check INT8 against FP32."""
    from edgefuse.imaging.views import ViewSettings
    from edgefuse.outputs.pairing import calibration_frames
    from edgefuse.schema import parse
    from edgefuse.toolchain import calibrate as calibration
    from edgefuse.toolchain.build import EngineSettings
    from edgefuse.toolchain.model import read_model

    model = EngineSettings(arguments.model).files()[0]
    refuse_to_overwrite(arguments.out, model)
    frames, radiometry = calibration_frames(arguments.images, read_model(model)[1].inputs)
    settings = parse(ViewSettings, vars(radiometry) | given(arguments, *common.VIEW_OPTIONS), "calibrate")
    options = given(arguments, "method", "count", "float_layers")
    result = calibration.calibrate(model, frames, settings=settings, progress=Bars(), **options)
    result.table.save(arguments.out)
    tried = ", ".join(
        f"{name} {'unknown' if share is None else f'{share:.1%}'}" for name, share in result.agreement.items()
    )
    print(f"INT8's agreement with FP32: {tried}")
    print(f"wrote {arguments.out}: {result.table.method} ranges from {result.table.images} images")


def quantize(arguments: Arguments) -> None:
    """Write the INT8 or FP16 graph that `build` compiles, for trtexec or DeepStream."""
    from edgefuse.files import write_bytes
    from edgefuse.toolchain.build import EngineSettings, model_and_table
    from edgefuse.toolchain.graphs import graph_for
    from edgefuse.toolchain.model import parse_model

    settings = EngineSettings(arguments.model, arguments.calib and Path(arguments.calib))
    refuse_to_overwrite(arguments.out, *settings.files())
    data, _, table = model_and_table(settings, arguments.precision)
    write_bytes(arguments.out, graph_for(parse_model(data, arguments.model)[0], arguments.precision, table))
    print(f"wrote {arguments.out}")


def build(arguments: Arguments) -> None:
    """Build engines for this machine: only those that are stale, and an old one stays if its build fails."""
    from edgefuse.settings import load_build_targets

    pipeline = load_build_targets(arguments.model)
    if len(pipeline.sources) > 1 and given(arguments, "engine", "calib", "check"):
        raise InputError(f"{arguments.model}: has several sources, but --out, --calib and --check are for one model")
    options = given(arguments, "calib", "engine", "backend", "precision", "workspace_mb", "dla")
    for name, source in pipeline.overridden(**options).sources.items():
        refuse_to_overwrite(source.engine, *source.files(), arguments.model)
        print(f"{name}: {_build_one(source, pipeline.engines, arguments)}")


def _build_one(source: Any, folder: Path | None, arguments: Arguments) -> str:
    from edgefuse.toolchain.build import Built, obtain_engine
    from edgefuse.toolchain.engine_file import is_engine

    def approve(built: Built) -> None:
        if arguments.check:
            from edgefuse.evaluation.engines import check_engine

            fp32, own = check_engine(built, source, arguments.check, arguments.max_drop, Bars())
            print(f"AP50 {own:.2f} in {built.header.precision}, {fp32:.2f} in FP32")

    if is_engine(source.files()[0]) and (source.engine or arguments.check):
        raise InputError(f"{source.model}: is already an engine; build from its .onnx model")
    built = obtain_engine(source, folder, progress=Bars(), approve=approve)
    if built.path is None:
        raise EdgefuseError("the engine was built but could not be written")
    if not built.fresh:
        approve(built)
    state = "built" if built.fresh else "up to date"
    return f"{state}: {built.path} ({built.header.precision}, {built.header.target['backend']})"
