"""That corrected biases take away what INT8 adds to a filter's mean, by ONNX's own evaluator."""

import dataclasses
import json

import numpy as np
import pytest
from onnx import numpy_helper

from edgefuse.models.calibrate import calibrate
from edgefuse.models.graphs import graph_for
from edgefuse.models.model_file import read_model
from edgefuse.models.reference import reference_models
from edgefuse.models.rounding_bias import RoundingBias
from edgefuse.models.table import Table
from tests.doubles.networks import NOISE, Sketch, evaluated, split_model, table_for


def corrected(model, table):
    bias = RoundingBias(model.graph, table)
    bias.add(dict(zip(bias.tensors, evaluated(model.SerializeToString(), bias.tensors), strict=True)))
    return dataclasses.replace(table, bias_corrections=bias.corrections())


def worst_shift(model, table, tensor):
    """The most that INT8 moves the mean of a channel."""
    (exact,) = evaluated(model.SerializeToString(), [tensor])
    (rounded,) = evaluated(graph_for(model, "int8", table), [tensor])
    return np.abs((rounded - exact).mean(axis=(0, 2, 3))).max()


def two_layers(path, groups=1):
    """The first is left in float, so that the second's input has no error but its own rounding."""
    net = Sketch(64)
    features = net.conv(net.image, 8, 4, 4, "silu", name="head.first")
    return read_model(net.save(net.conv(features, 8, groups=groups, name="second"), 4, path))[0]


def layer(model, name):
    return next(node for node in model.graph.node if node.name == name)


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("range_gain", [0.3, 1, 30], ids=["clipped", "whole", "coarse"])
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_filter_keeps_its_mean(tmp_path, groups, range_gain, has_bias):
    model = two_layers(tmp_path / "model.onnx", groups)
    if not has_bias:
        del layer(model, "second").input[2]
    table = table_for(model)
    table = dataclasses.replace(table, ranges={name: range_gain * limit for name, limit in table.ranges.items()})
    assert worst_shift(model, corrected(model, table), "second") < worst_shift(model, table, "second") / 20


def test_a_shared_bias_is_corrected_for_each_layer_alone(tmp_path):
    model = two_layers(tmp_path / "model.onnx")
    layer(model, "second").input[2] = layer(model, "head.first").input[2]
    table = corrected(model, table_for(model))
    assert worst_shift(model, table, "head.first") == 0
    assert worst_shift(model, table, "second") < 1e-4


def test_a_layer_put_back_in_float_is_not_corrected(tmp_path):
    model = two_layers(tmp_path / "model.onnx")
    table = dataclasses.replace(corrected(model, table_for(model)), float_layers=("head", "second"))
    assert worst_shift(model, table, "second") == 0


def test_a_filter_of_zeros_needs_no_correction(tmp_path):
    model = two_layers(tmp_path / "model.onnx")
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == layer(model, "second").input[1])
    weights.CopyFrom(numpy_helper.from_array(0 * numpy_helper.to_array(weights), weights.name))
    assert corrected(model, table_for(model)).bias_corrections == {"second": (0.0,) * 8}


def test_calibrate_corrects_every_int8_layer_and_the_table_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefuse.models.calibrate.agreement", lambda *_: 1.0)  # its boxes are random numbers
    path = split_model(tmp_path / "model.onnx")
    table = calibrate(path, [[NOISE]], method="max").table
    convolutions = {node.output[0] for node in read_model(path)[0].graph.node if node.op_type == "Conv"}
    assert set(table.bias_corrections) == convolutions - {"head"}
    table.save(tmp_path / "table.json")
    assert Table.load(tmp_path / "table.json") == table


def test_a_table_without_corrections_is_written_as_earlier_releases_wrote_it(tmp_path):
    table = dataclasses.replace(Table.load(reference_models()["lean-optical"][1]), bias_corrections={})
    table.save(tmp_path / "table.json")
    assert "bias_corrections" not in json.loads((tmp_path / "table.json").read_text())
