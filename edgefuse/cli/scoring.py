"""`fuse`, `fit` and `eval`: work on results files, with no model loaded."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path
from typing import Any

from edgefuse.cli.common import Arguments, Bars, command, given, named_paths, print_json, print_table
from edgefuse.core.files import check_output, read_json, write_json
from edgefuse.core.model_info import DEFAULT_CONF

_TRUTH = "a data.yaml, COCO JSON, or a folder of YOLO, COCO, Pascal VOC or DOTA labels"
_SPLIT = "of a data set; default: val, or its only one"

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    parser = command(commands, "fuse", fuse)
    parser.add_argument("--input", action="extend", nargs="+", required=True, metavar="NAME=results.json")
    parser.add_argument("--config", metavar="fusion.yaml", help="what `fit` wrote")
    parser.add_argument("--out", required=True, metavar="fused.json")
    parser.add_argument("--conf", type=float, help="the least fused score to keep; default: 0")
    parser.add_argument("--size", type=float, nargs=2, metavar=("W", "H"), help="of the frames, for a decay in frames")
    parser.add_argument("--pixel-m", type=float, metavar="M", help="the pixel size, for a decay in metres")
    parser.add_argument(
        "--simultaneous",
        action=argparse.BooleanOptionalAction,
        help="whether the sources saw one instant; default: what --config says, or else yes",
    )

    parser = command(commands, "fit", fit)
    parser.add_argument("--truth", required=True, help=_TRUTH)
    parser.add_argument("--split", help=_SPLIT)
    parser.add_argument("--input", action="extend", nargs="+", required=True, metavar="NAME=results.json")
    parser.add_argument("--by-centres", action="store_true", help="for loose labels, which do not show a ship's size")
    parser.add_argument("--out", required=True, metavar="fusion.yaml")

    parser = command(commands, "eval", evaluate)
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="COCO results; for KAIST, its text files too")
    parser.add_argument("--truth", required=True, help=_TRUTH)
    parser.add_argument("--split", help=_SPLIT)
    parser.add_argument("--protocol", type=str.lower, choices=("coco", "kaist"), default="coco")
    parser.add_argument("--conf", type=float, default=DEFAULT_CONF, help="for the F1 by centres; default: %(default)s")
    parser.add_argument("--by-lighting", action="store_true", help="also score each of RISNet's lighting classes")
    parser.add_argument("--images", metavar="DIR", help="COCO truth's images, for --by-lighting")
    parser.add_argument("--max-detections", type=int, default=100, metavar="N", help="an image and class; default: 100")
    parser.add_argument("--plot", metavar="FILE", help="draw every file's curve on one plot")
    parser.add_argument("--json", action="store_true")


def fuse(arguments: Arguments) -> None:
    """Fuse any detectors' COCO results files. The first is the reference."""
    from edgefuse.datasets.results_file import ResultsFile
    from edgefuse.evaluation.fusion_files import fuse_files
    from edgefuse.fusion.settings import FusionSettings

    paths = named_paths(arguments.input)
    check_output(arguments.out, reads=[*paths.values(), arguments.config], ours=_is_fused)
    settings = FusionSettings.load(arguments.config) if arguments.config else FusionSettings()
    files = {name: ResultsFile.read(path) for name, path in paths.items()}
    entries = fuse_files(files, settings, **given(arguments, "conf", "size", "pixel_m", "simultaneous"))
    write_json(arguments.out, entries)
    print(f"wrote {arguments.out}: {len(entries)} detections")


def _is_fused(path: Path) -> bool:
    entries = read_json(path)
    return isinstance(entries, list) and all(isinstance(entry, dict) and "evidence" in entry for entry in entries)


def fit(arguments: Arguments) -> None:
    """Learn fusion settings from labelled frames."""
    from edgefuse.datasets.results_file import ResultsFile
    from edgefuse.evaluation.fusion_files import examples_of, fit_and_test
    from edgefuse.evaluation.precision import score
    from edgefuse.evaluation.report import evaluate_centres
    from edgefuse.evaluation.truth import Truth

    paths = named_paths(arguments.input)
    check_output(arguments.out, reads=[*paths.values(), arguments.truth], ours=_is_fitted)
    truth = Truth.read(arguments.truth, arguments.split)
    examples = examples_of(truth, {name: ResultsFile.read(path) for name, path in paths.items()})
    by_centres = arguments.by_centres or truth.loose_boxes
    settings, found = fit_and_test(examples, Bars(), by_centres)
    table: list[Any]
    if by_centres:
        centres = {name: evaluate_centres(truth, rows) for name, rows in found.items()}
        table = [(name, 100 * one.ap, 100 * one.at(DEFAULT_CONF).f1) for name, one in centres.items()]
    else:
        overlaps = {name: score(truth.rows, rows) for name, rows in found.items()}
        table = [(name, 100 * one.ap50, 100 * one.ap) for name, one in overlaps.items()]
    settings.save(arguments.out)
    print_table([("", "centre AP", "centre F1") if by_centres else ("", "AP50", "AP50-95"), *table])
    print(f"wrote {arguments.out}, fitted on all {len(examples)} frames")


def _is_fitted(path: Path) -> bool:
    """A pipeline file that holds fusion settings is not one that `fit` wrote."""
    from edgefuse.core.files import read_yaml
    from edgefuse.fusion.settings import FusionSettings

    return FusionSettings.load(path).fitted and "fusion" not in read_yaml(path)


def evaluate(arguments: Arguments) -> None:
    """Score results against truth: COCO's AP and F1 by centres, or KAIST's miss rate."""
    from edgefuse.core.schema import within
    from edgefuse.evaluation.plots import is_plot

    within("--conf", arguments.conf, 0, 1)
    paths = arguments.results
    check_output(arguments.plot, reads=[*paths, arguments.truth], ours=is_plot)
    stems = [Path(path).stem for path in paths]
    labelled = dict(zip(stems if len(set(stems)) == len(stems) else paths, paths, strict=True))
    protocol = _kaist if arguments.protocol == "kaist" else _coco
    summaries, table = protocol(arguments, labelled)
    if arguments.json:
        print_json(summaries[0] if len(paths) == 1 else dict(zip(labelled.values(), summaries, strict=True)))
    else:
        print_table(table)


def _coco(arguments: Arguments, paths: dict[str, str]) -> tuple[list[Any], list[Any]]:
    """Each file's summary, and the rows of the table."""
    import numpy as np

    from edgefuse.datasets.results_file import ResultsFile
    from edgefuse.evaluation import report
    from edgefuse.evaluation.truth import Truth

    truth = Truth.read(arguments.truth, arguments.split)
    lighting = report.lighting_of(truth, arguments.images) if arguments.by_lighting else ()
    summaries, curves = [], {}
    table: list[Any] = [("", "AP50", "AP50-95", "precision", "recall", "at conf", "centre AP", "centre F1", "best F1")]
    for label, path in paths.items():
        results = ResultsFile.read(path)
        if results.failed:
            log.warning("%s: its source failed in %d frames, whose objects count as missed", path, len(results.failed))
        found = truth.join(results)
        overlaps = report.evaluate(truth, [one.rows for one in found], lighting, max(1, arguments.max_detections))
        with_hulls = [one.rows if one.hulls is None else np.hstack([one.rows, one.hulls]) for one in found]
        centres = report.evaluate_centres(truth, with_hulls)
        at_conf = centres.at(arguments.conf)

        curves[label] = overlaps.overall
        by_centres = {"ap": centres.ap} | at_conf.summary() | {"best": centres.best.summary()}
        summaries.append(overlaps.to_dict() | {"centres": by_centres})
        table.append((label, *_cells(overlaps.overall), 100 * centres.ap, 100 * at_conf.f1, 100 * centres.best.f1))
        classes = overlaps.classes if len(overlaps.classes) > 1 else {}
        for name, scores in (*classes.items(), *overlaps.lighting.items()):
            table.append((f"  {name}", *_cells(scores), None, None, None))
    if arguments.plot:
        report.plot_precision(arguments.plot, curves)
    return summaries, table


def _cells(scores: Any) -> list[float]:
    return [100 * scores.ap50, 100 * scores.ap, 100 * scores.precision, 100 * scores.recall, scores.conf]


def _kaist(arguments: Arguments, paths: dict[str, str]) -> tuple[list[Any], list[Any]]:
    from edgefuse.evaluation import kaist

    curves = {label: kaist.curves(path, arguments.truth) for label, path in paths.items()}
    if arguments.plot:
        kaist.plot_miss_rate(arguments.plot, {label: subsets["all"] for label, subsets in curves.items()})
    summaries = [kaist.summary(subsets) for subsets in curves.values()]
    rows = [(label, *summary["miss_rate"].values()) for label, summary in zip(paths, summaries, strict=True)]
    return summaries, [("miss rate, %", *summaries[0]["miss_rate"]), *rows]
