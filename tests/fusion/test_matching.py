import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgefuse
from edgefuse import Detections
from edgefuse.fusion.matching import match
from edgefuse.fusion.similarity import DDIOU, DISTANCE, IOU, Metric, box_of, iou, similarity, weighted_distance


def square(x, y, side):
    return [x - side / 2, y - side / 2, x + side / 2, y + side / 2]


def scatter(rng, count, extent, classes=1):
    corner, size = rng.uniform(0, extent, (count, 2)), rng.uniform(5, 40, (count, 2))
    return Detections(np.hstack([corner, corner + size]), rng.uniform(0.05, 1, count), rng.integers(0, classes, count))


def weights_of(a, b, metric, by_score):
    table = np.array([[similarity(box_of(a, i), box_of(b, j), metric) for j in range(len(b))] for i in range(len(a))])
    table = table.reshape(len(a), len(b))
    table *= (table >= metric.gate) & (a[:, None, 5] == b[:, 5])
    return table * np.sqrt(a[:, None, 4] * b[:, 4]) if by_score else table


def total(weights, partner):
    paired = np.flatnonzero(partner >= 0)
    assert len(set(partner[paired])) == len(paired)
    assert (weights[paired, partner[paired]] > 0).all()
    return weights[paired, partner[paired]].sum()


@pytest.mark.parametrize(("side", "shape"), [(0.1, 1.0), (0.2, 0.25)])
@pytest.mark.parametrize("step", [0.05, 0.1, 0.15])
def test_the_papers_figure_3(side, shape, step):
    black, green = [square(0.3, 0.3, 0.1)], [square(0.3 + step, 0.3 + step, side)]
    assert edgefuse.ddiou(black, green)[0, 0] == pytest.approx(math.exp(-step * 2**0.5) * shape)
    assert weighted_distance(black, green)[0, 0] == pytest.approx((step + side - 0.1) * 2**0.5)
    overlap = max(0, min(0.1, (0.1 + side) / 2 - step)) ** 2
    assert iou(black, green)[0, 0] == pytest.approx(overlap / (0.01 + side**2 - overlap))


metrics = st.builds(
    lambda kind, per_box, gate: Metric(kind, *[1.0 if per_box else 25.0] * 2, per_box, gate),
    st.sampled_from([DDIOU, IOU, DISTANCE]), st.booleans(), st.sampled_from([0.0, 0.05, 0.2, 0.5]),
)  # fmt: skip


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(0, 5), metrics, st.booleans())
def test_matching_reaches_the_brute_force_optimum(seed, n, m, metric, by_score):
    rng = np.random.default_rng(seed)
    a, b = scatter(rng, n, 50, 2).rows, scatter(rng, m, 50, 2).rows
    weights = weights_of(a, b, metric, by_score)
    padded = np.pad(weights, ((0, 5 - n), (0, 5 - m)))
    best = max(padded[range(5), order].sum() for order in itertools.permutations(range(5)))
    assert total(weights, match(a, b, metric, by_score)) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("extent", [30, 200, 1500])
@pytest.mark.parametrize("kind", [DDIOU, IOU, DISTANCE])
def test_the_spatial_index_loses_no_pair(extent, kind):
    optimize = pytest.importorskip("scipy.optimize")
    rng, metric = np.random.default_rng(extent), Metric(kind, 1.0, 1.0, True, 0.1)
    a, b = scatter(rng, 150, extent, 2).rows, scatter(rng, 170, extent, 2).rows
    a[:5, 2:4] += 400
    b[:5, 2:4] += 400
    weights = weights_of(a, b, metric, True)
    best = weights[optimize.linear_sum_assignment(weights, maximize=True)].sum()
    assert total(weights, match(a, b, metric, True)) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("step", [0, 8])
def test_thousands_of_boxes_on_one_spot_or_in_one_chain_are_all_paired(step):
    boxes = np.arange(20_000)[:, None] * [step, 0, step, 0] + [0, 0, 20, 20]
    sources = {name: Detections(boxes + shift, np.full(20_000, 0.8)) for name, shift in (("a", 0), ("b", 1))}
    assert len(edgefuse.fuse(sources)) == 20_000


def test_ships_across_the_image_pair_only_under_the_papers_method():
    sources = {"a": Detections([square(50, 50, 20)], [0.9]), "b": Detections([square(600, 600, 20)], [0.8])}
    assert len(edgefuse.fuse(sources)) == 2
    assert len(edgefuse.fuse(sources, method="paper", size=(640, 640))) == 1


def test_a_decay_in_metres_needs_and_uses_the_pixel_size():
    sources = {"a": Detections([square(50, 50, 20)], [0.9]), "b": Detections([square(80, 50, 20)], [0.8])}
    config = {"decay": 100, "decay_unit": "metres"}
    assert [len(edgefuse.fuse(sources, config, pixel_m=size)) for size in (1, 10)] == [1, 2]
    with pytest.raises(edgefuse.InputError, match="pixel_m"):
        edgefuse.fuse(sources, config)


def test_boxes_blend_unless_the_partner_is_displaced():
    def box(shift):
        a, b = Detections([square(50, 50, 30)], [0.8]), Detections([square(50, 50 + shift, 30)], [0.8])
        return edgefuse.fuse({"optical": a, "sar": b}).boxes.tolist()

    assert box(4) == [square(50, 52, 30)]
    assert box(25) == [square(50, 50, 30)]


def test_a_sensor_counts_once_for_each_object():
    twice, once = Detections([square(9, 9, 8)] * 2, [0.9, 0.9]), Detections([square(9, 9, 8)], [0.8])
    assert edgefuse.fuse({"a": twice, "b": once}).scores == pytest.approx([0.9725, 0.9], abs=1e-4)


def test_a_shift_is_found_among_outliers_and_reported():
    rng = np.random.default_rng(3)
    a = scatter(rng, 12, 600)
    moved = a.boxes + [31, -22] * 2 + rng.normal(0, 0.5, (12, 4))
    b = Detections(np.vstack([moved[:9], scatter(rng, 4, 600).boxes]), np.full(13, 0.8))
    result = edgefuse.fuse({"a": Detections(a.boxes, np.full(12, 0.9)), "b": b})
    assert result.shifts["b"] == pytest.approx((-31, 22), abs=1)
    assert sum(len(evidence.sources) == 2 for evidence in result.evidence) >= 9


def test_no_shift_is_made_of_one_moving_ship_or_of_unrelated_boxes():
    a = Detections([square(100 * k, 50, 20) for k in range(1, 5)], [0.9] * 4)
    b = Detections(a.boxes + np.array([[0, 30, 0, 30], *[[0] * 4] * 3]), a.scores)
    assert edgefuse.fuse({"a": a, "b": b}).shifts["b"] == (0, 0)
    rng = np.random.default_rng(0)
    shifted = [
        any(edgefuse.fuse({"a": scatter(rng, 15, 640), "b": scatter(rng, 15, 640)}).shifts["b"]) for _ in range(300)
    ]
    assert sum(shifted) <= 6


@given(st.integers(0, 10**6), st.permutations("bcd"))
def test_the_order_of_sources_after_the_reference_has_no_effect(seed, order):
    rng = np.random.default_rng(seed)
    sources = {name: scatter(rng, 6, 120) for name in "abcd"}
    assert edgefuse.fuse({name: sources[name] for name in ("a", *order)}).to_list() == edgefuse.fuse(sources).to_list()


def test_nothing_in_gives_a_well_formed_nothing_out():
    result = edgefuse.fuse({"a": Detections([], []), "b": Detections(np.empty((0, 4)), [])})
    assert (result.boxes.shape, result.scores.shape, result.evidence, result.to_list()) == ((0, 4), (0,), [], [])


@pytest.mark.parametrize(
    ("boxes", "scores", "cause"),
    [
        ([[0, 0, np.nan, 5]], [0.5], "NaN"),
        ([[9, 0, 5, 5]], [0.5], "inverted"),
        ([[0, 0, 5, 5]], [1.5], "between 0 and 1"),
        ([[0, 0, 5, 5]], [0.5, 0.5], "1 boxes but 2 scores"),
        ([[0, 0, 5]], [0.5], "shape"),
    ],
)
def test_malformed_boxes_are_refused_with_the_cause(boxes, scores, cause):
    with pytest.raises(edgefuse.InputError, match=cause):
        Detections(boxes, scores)


def test_a_box_of_no_area_matches_nothing_and_makes_no_nan():
    point = Detections([[5, 5, 5, 5]], [0.5])
    assert edgefuse.fuse({"a": point, "b": point}).scores.tolist() == [0.5, 0.5]
    assert edgefuse.ddiou(point.boxes, point.boxes).tolist() == [[0]]


def test_half_precision_boxes_are_measured_in_full_precision():
    boxes = np.array([[0, 0, 300, 300], [1, 1, 301, 301]], np.float16)
    assert iou(boxes, boxes)[0, 1] == pytest.approx(299**2 / (2 * 300**2 - 299**2))
