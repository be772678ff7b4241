"""The first convolution may be respelled for speed, but never computes anything else."""

import numpy as np
import onnx
import pytest

from edgefuse.backends import openvino_graph
from edgefuse.models.graphs import graph_for
from edgefuse.models.model_file import read_model
from tests.doubles.networks import Sketch, run_on_cpu, table_for


def stem_channels(graph):
    respelled = onnx.load_model_from_string(openvino_graph.with_fake_quantize(graph, True))
    return next(tensor.dims[1] for tensor in respelled.graph.initializer if len(tensor.dims) == 4)


@pytest.mark.parametrize(
    ("kernel", "stride", "centred", "channels"),
    [(8, 4, False, 12), (4, 4, False, 12), (8, 4, True, 3), (6, 4, False, 3), (6, 2, False, 3)],
    ids=["lean", "unpadded", "padding is not black", "kernel straddles", "nothing to gain"],
)
def test_a_stem_is_widened_only_where_that_pays_and_its_values_stay(
    tmp_path, monkeypatch, kernel, stride, centred, channels
):
    net = Sketch(64)
    image = (net.layer("Sub", net.image[0], net.constant(0.5)), 3) if centred else net.image
    features = net.conv(net.conv(image, 16, kernel, stride, "relu"), 16, 3, then="relu")
    model, _ = read_model(net.save(features, stride, tmp_path / "model.onnx"))
    graph = graph_for(model, "int8", table_for(model))
    assert stem_channels(graph) == channels
    widened = run_on_cpu(graph, "int8")
    monkeypatch.setattr(openvino_graph, "widen_stems", lambda _: None)
    np.testing.assert_allclose(widened, run_on_cpu(graph, "int8"), atol=1e-6)
