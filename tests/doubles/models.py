"""Stand-ins for trained networks, whose right answers are known."""

import dataclasses

import cv2
import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference

from edgefuse.backends import SLOTS
from edgefuse.core.model_info import MODEL_VERSION, ModelInfo
from edgefuse.models.model_file import OPSET, pack_model
from edgefuse.runtime.scout import Scout

CELL = 16


def cell_model(
    path, size=(128, 128), names=("ship",), sensor=None, gain=12.0, inputs=("image",), screen=False, top=32, **more
):
    """A real ONNX model that reports each 16 px cell whose first channel is bright, and scores it by brightness.

    `more` are further fields of its ModelInfo, such as `pixel_m`.
    """
    ys, xs = np.mgrid[: size[0] : CELL, : size[1] : CELL].reshape(2, -1)
    mean = np.zeros((2, 3, CELL, CELL))
    mean[:, 0] = 1 / CELL**2
    constants = {
        "255": 255.0,
        "mean.weight": mean,
        "head.weight": np.full((1, 2, 1, 1), gain / 2),
        "head.bias": [-gain * 0.65],
        "boxes": np.column_stack([xs, ys, xs + CELL, ys + CELL]),
        "classes": np.zeros((top, 1)),
    }
    tensors = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    tensors += [numpy_helper.from_array(np.array([n]), name) for name, n in (("flat", -1), ("k", top), ("one", 1))]
    node = helper.make_node
    nodes = [
        node("Cast", [inputs[0]], ["float"], to=TensorProto.FLOAT),
        node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        node("Div", ["planes", "255"], ["unit"]),
        node("Conv", ["unit", "mean.weight"], ["means"], "mean", strides=[CELL, CELL]),
        node("Conv", ["means", "head.weight", "head.bias"], ["logits"], "head"),
        node("Reshape", ["logits", "flat"], ["row"]),
        node("Sigmoid", ["row"], ["scores"]),
        node("TopK", ["scores", "k"], ["best", "where"]),
        node("Gather", ["boxes", "where"], ["chosen"]),
        node("Unsqueeze", ["best", "one"], ["column"]),
        node("Concat", ["chosen", "column", "classes"], ["detections"], axis=1),
    ]
    if len(inputs) > 1:  # some releases of OpenVINO drop an input that nothing reads
        nodes[2].input[1] = "white"
        nodes[:0] = [
            node("Cast", [inputs[1]], ["other"], to=TensorProto.FLOAT),
            node("ReduceMax", ["other"], ["peak"], keepdims=0),
            node("Max", ["peak", "255"], ["white"]),
        ]
    images = [helper.make_tensor_value_info(name, TensorProto.UINT8, [1, *size, 3]) for name in inputs]
    output = helper.make_tensor_value_info("detections", TensorProto.FLOAT, [top, 6])
    graph = helper.make_graph(nodes, "cells", images, [output], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
    facts = ("cells", names, size, inputs, (3,) * len(inputs), "none", ("head",), sensor, screen, MODEL_VERSION)
    path.write_bytes(pack_model(shape_inference.infer_shapes(model), ModelInfo(*facts, **more), half=False))
    return path


def cells(*places, level=240, shape=(128, 128)):
    """A dark RGB image with a bright square in each (row, column) cell."""
    image = np.full((*shape, 3), 30, np.uint8)
    for row, column in places:
        image[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL] = level
    return image


class BlobEngine:
    """An Engine that finds the exact box of every blob above a grey, for testing geometry. It counts its runs.

    With `hulls` it also gives each blob's smallest turned rectangle.
    """

    def __init__(self, size, capacity=3000, hulls=False, grey=150):
        self.grey = grey
        self.hulls = np.zeros((capacity, 3), np.float32) if hulls else None
        self.inputs = [[np.zeros((*size, 3), np.uint8)] for _ in range(SLOTS)]
        self.rows, self.runs, self.fault = np.zeros((capacity, 6), np.float32), 0, None

    def start(self, slot):
        self.runs += 1

    def wait(self, slot):
        if self.fault:
            raise self.fault
        bright = self.inputs[slot][0][..., 0] > self.grey
        _, labels, stats, _ = cv2.connectedComponentsWithStats(bright.astype(np.uint8))
        blobs = stats[1 : len(self.rows) + 1]
        self.rows[:] = 0
        self.rows[: len(blobs), :5] = np.column_stack([blobs[:, :2], blobs[:, :2] + blobs[:, 2:4], [0.9] * len(blobs)])
        if self.hulls is None:
            return {"detections": self.rows}
        for number, (x, y, width, height, _) in enumerate(blobs):
            points = np.argwhere(labels[y : y + height, x : x + width] == number + 1)[:, ::-1].astype(np.float32)
            _, (along, across), angle = cv2.minAreaRect(points)
            self.hulls[number] = along + 1, across + 1, angle
        return {"detections": self.rows, "hulls": self.hulls}

    def close(self):
        pass


def give_scout(detector, size=(640, 640), grey=150, **facts):
    """Let a BlobEngine scout for a detector, and return it. `facts` are fields of the scout's ModelInfo."""
    engine = BlobEngine(size, grey=grey)
    detector.scout = Scout(engine, dataclasses.replace(detector.model, size=size, **facts), None)
    return engine


def sea(shape, boxes=(), level=30, ship=240, dtype=np.uint8):
    image = np.full(shape, level, dtype)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = ship
    return image
