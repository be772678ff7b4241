"""The options of `demo`, `run` and `detect`. Their work is in `demo.py` and `running.py`."""

from __future__ import annotations

import argparse
from typing import Any

from edgefuse.cli import common
from edgefuse.cli.common import Arguments, Parser, command

_PIPELINE = "optical-sar (the default), lean, rgb-nir-sar, or a pipeline file, bundle or bundle root"
_TIME = "ISO 8601 or Unix seconds, for all inputs or as NAME=TIME for one; default: each file's own"


def add_commands(commands: Any) -> None:
    parser = command(commands, "demo", demo)
    parser.add_argument("pipeline", nargs="?", help=_PIPELINE)
    parser.add_argument("--out", default="out/demo", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="another seed is another scene")
    common.add_engine_options(parser)

    parser = command(commands, "run", run)
    parser.add_argument("pipeline", nargs="?", help=_PIPELINE)
    parser.add_argument("--input", action="extend", nargs="+", required=True, metavar="NAME=PATH")
    parser.add_argument("--time", action="extend", nargs="+", help=_TIME)
    parser.add_argument(
        "--simultaneous", action="store_const", const=True, help="the inputs of a frame were taken at one instant"
    )
    _add_run_options(parser)
    common.add_view_options(parser, by_source=True)

    parser = command(commands, "detect", detect)
    parser.add_argument("model", help="a reference model's name, an .onnx model or an engine")
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="files or folders; for RISNet, RGB then infrared, or one of four bands"
    )
    parser.add_argument("--calib", metavar="TABLE", help="the model's calibration table")
    parser.add_argument("--time", action="append", help=_TIME)
    _add_run_options(parser)
    common.add_view_options(parser)


def _add_run_options(parser: Parser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a run that was stopped there carries on")
    common.add_engine_options(parser)
    parser.add_argument("--conf", type=float, help="the least score to report; default: 0.25, or the pipeline's")
    parser.add_argument("--iou", type=float, help="the overlap of duplicates; default: the model's own, or 0.45")
    parser.add_argument("--max-detections", type=int, metavar="N", help="for each source and frame; default: 100000")
    parser.add_argument("--screen", action=argparse.BooleanOptionalAction, help="skip featureless sea")
    parser.add_argument("--budget-s", type=float, metavar="SECONDS", help="start no more of a frame's tiles after this")
    parser.add_argument("--land-mask", metavar="FILE", help="GeoJSON, a Shapefile, a GeoPackage or a raster")
    parser.add_argument("--area-of-interest", metavar="FILE", help="in the same formats")
    parser.add_argument("--chips", action=argparse.BooleanOptionalAction, help="keep a small picture of each ship")
    parser.add_argument("--no-overlay", action="store_true", help="draw no overlays")


def demo(arguments: Arguments) -> int:
    """Find and fuse the ships of a simulated optical + SAR scene."""
    from edgefuse.cli.demo import run_demo

    return run_demo(arguments)


def run(arguments: Arguments) -> int:
    """Detect and fuse, on files or on folders paired by file stem. Band files are given as B04.tif,B03.tif,B02.tif."""
    from edgefuse.cli.running import run_pipeline

    return run_pipeline(arguments)


def detect(arguments: Arguments) -> int:
    """Run one detector on images."""
    from edgefuse.cli.running import run_detector

    return run_detector(arguments)
