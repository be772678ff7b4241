"""`calibrate`, `quantize` and `build`: from a model to an engine."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from edgefuse.cli import common
from edgefuse.cli.common import Arguments, Bars, command, given
from edgefuse.core.errors import EdgefuseError, InputError


def add_commands(commands: Any) -> None:
    parser = command(commands, "calibrate", calibrate)
    parser.add_argument("model", metavar="MODEL.onnx")
    parser.add_argument(
        "images", nargs="+", metavar="IMAGES", help="folders, files or a labelled set; RISNet: RGB, infrared"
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
    parser.add_argument("--half", action="store_true", help="with int8: the other layers in FP16 (ONNX opset 19)")
    parser.add_argument("--out", required=True, metavar="GRAPH.onnx")

    parser = command(commands, "build", build)
    parser.add_argument("model", metavar="MODEL_OR_RECIPE", help="a model, a recipe, a pipeline or a bundle root")
    parser.add_argument("--calib", metavar="TABLE")
    parser.add_argument("--out", dest="engine", metavar="ENGINE", help="default: the cache that pipelines load from")
    common.add_engine_options(parser)
    parser.add_argument(
        "--workspace-mb", type=int, metavar="MB", help="for a GPU's builder; default: 512 on a 4 GB board, else 1024"
    )
    parser.add_argument("--dla", type=int, metavar="CORE", help="run what it can on this DLA core, in FP16")
    parser.add_argument("--check", metavar="DATA", help="a labelled set: fail if AP50 on it drops from FP32's")
    parser.add_argument("--max-drop", type=float, default=1.0, metavar="POINTS", help="default: 1")


def calibrate(arguments: Arguments) -> None:
    """Measure INT8 ranges on typical images, and check INT8 against FP32."""
    from edgefuse.core.files import check_output
    from edgefuse.core.schema import parse
    from edgefuse.datasets.calibration_set import calibration_frames
    from edgefuse.models import calibrate as calibration
    from edgefuse.models.build import EngineSettings
    from edgefuse.models.model_file import read_model
    from edgefuse.models.table import is_table
    from edgefuse.tiling.views import ViewSettings

    model = EngineSettings(arguments.model).files()[0]
    check_output(arguments.out, reads=[model, *arguments.images], ours=is_table)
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
    from edgefuse.core.files import check_output, write_bytes
    from edgefuse.models.build import EngineSettings, model_and_table
    from edgefuse.models.graphs import graph_for, is_written_graph
    from edgefuse.models.model_file import parse_model

    if arguments.half and arguments.precision == "fp32":
        raise InputError("--half is for --precision int8; for half precision throughout, give --precision fp16")
    settings = EngineSettings(arguments.model, arguments.calib and Path(arguments.calib))
    check_output(arguments.out, reads=settings.files(), ours=is_written_graph)
    data, _, table = model_and_table(settings, arguments.precision)
    model, _ = parse_model(data, arguments.model)
    write_bytes(arguments.out, graph_for(model, arguments.precision, table, half=arguments.half))
    print(f"wrote {arguments.out}")


def build(arguments: Arguments) -> None:
    """Build the engines that are stale and compile the host's kernels, so that the next start is quick.

    An old engine stays if its build fails.
    """
    from edgefuse.core.files import check_output, starts_with
    from edgefuse.models.engine_file import MAGIC, is_engine
    from edgefuse.models.reference import reference_models
    from edgefuse.runtime.ensemble import Ensemble
    from edgefuse.runtime.opening import is_bundled
    from edgefuse.runtime.scout import obtain_scout
    from edgefuse.runtime.settings import is_built_in, load_build_targets

    is_named = is_built_in(arguments.model) or arguments.model in reference_models()
    if not is_named and is_bundled(arguments.model):
        _build_root(Path(arguments.model), arguments)
        return
    pipeline = load_build_targets(arguments.model)
    if len(pipeline.sources) > 1 and given(arguments, "engine", "calib", "check"):
        raise InputError(f"{arguments.model}: has several sources, but --out, --calib and --check are for one model")
    options = given(arguments, "calib", "engine", "backend", "precision", "workspace_mb", "dla")
    pipeline = pipeline.overridden(**options)
    check_output(arguments.engine, ours=lambda path: starts_with(path, MAGIC))  # not over another tool's engine
    sources = {}
    for name, source in pipeline.sources.items():
        check_output(source.engine, reads=[*source.files(), arguments.model], ours=is_engine)
        built = _build_one(source, pipeline.engines, arguments)
        _print_built(name, built)
        if scouting := obtain_scout(built.header, source, pipeline.engines, progress=Bars()):
            _print_built(f"the screen of {name}", scouting)
        alone = len(pipeline.sources) == 1 and source.inputs is None
        sources[name] = dataclasses.replace(source, inputs=built.header.model.inputs) if alone else source
    # Loading compiles each kernel that these sources use into Numba's cache. It also proves that the engines load.
    Ensemble(dataclasses.replace(pipeline, sources=sources, land_mask=None, area_of_interest=None), build=False).close()


def _build_root(path: Path, arguments: Arguments) -> None:
    """Both slots, so that the way back works too. Opening one builds what it lacks, and checks its known answer."""
    from edgefuse.bundles.slots import Root
    from edgefuse.runtime.opening import LoadOptions, open_installed

    if not path.is_dir():
        raise InputError(f"{path}: a bundle's engines are built when it is installed; see 'edgefuse bundle install'")
    slots = Root(path.absolute()).installed()
    if given(arguments, "calib", "engine", "precision", "workspace_mb", "dla", "check"):
        raise InputError(f"{path}: its bundles decide how they are built, so the only option for a root is --backend")
    for slot in slots:
        with open_installed(slot, LoadOptions(given(arguments, "backend"), progress=Bars())) as ensemble:
            print(f"bundle {ensemble.bundle}: its engines are up to date, and give its known answer")


def _print_built(name: str, built: Any) -> None:
    state = "built" if built.fresh else "up to date"
    print(f"{name}: {state}: {built.path} ({built.header.precision}, {built.header.target['backend']})")


def _build_one(source: Any, folder: Path | None, arguments: Arguments) -> Any:
    from edgefuse.models.build import Built, obtain_engine
    from edgefuse.models.engine_file import is_engine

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
    return built
