import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgefuse
from edgefuse import Detections, FusionSettings
from edgefuse.fusion.settings import SourceTrust

scores = st.floats(0, 1)
BOX = [[10, 10, 40, 30]]


def fused(values, config=None, **overrides):
    sources = {
        name: Detections([], []) if s is None else Detections(BOX, [s]) for name, s in zip("abcd", values, strict=False)
    }
    return edgefuse.fuse(sources, config, **overrides)


@st.composite
def fitted(draw):
    def trust():
        calibration = (draw(st.floats(0, 3)), draw(st.floats(-3, 3)))
        return SourceTrust(calibration, draw(st.floats(0, 2)), draw(st.floats(0, 4)))

    sources = {name: trust() for name in "abcd"}
    return FusionSettings(agreement=draw(st.floats(-2, 4)), closeness=draw(st.floats(0, 3)), sources=sources)


def test_combine_gives_the_papers_table_4():
    assert edgefuse.combine([[0.9, 0.1], [0.8, 0.2]]) == pytest.approx([0.9725, 0.0260, 0.0015], abs=5e-5)


@given(st.integers(2, 4), st.integers(1, 4), st.integers(0, 1000))
def test_combine_is_dempsters_rule_on_the_weighted_masses(sources, hypotheses, seed):
    masses = np.random.default_rng(seed).dirichlet(np.ones(hypotheses + 1), sources)[:, :-1]
    compatibility = 2 * masses[:, None] * masses / (masses[:, None] ** 2 + masses**2)
    weighted = masses * (compatibility.sum(1) - 1) / (sources - 1)
    weighted = np.column_stack([weighted, 1 - weighted.sum(1)])
    expected = np.zeros(hypotheses + 1)
    for choice in itertools.product(range(hypotheses + 1), repeat=sources):
        if len(named := set(choice) - {hypotheses}) < 2:
            expected[min(named, default=hypotheses)] += weighted[range(sources), choice].prod()
    assert edgefuse.combine(masses) == pytest.approx(expected / expected.sum())


def test_combine_survives_certainty_and_total_conflict():
    assert edgefuse.combine([[1, 0], [1, 0]]).tolist() == [1, 0, 0]
    assert edgefuse.combine([[1, 0], [0, 1]]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("masses", [[[0.9, 0.3]], [[-0.1, 0.5]], [[np.nan, 0]], [0.9, 0.1], [], [[0.1], [0.1, 0.2]]])
def test_combine_refuses_what_are_not_masses(masses):
    with pytest.raises(edgefuse.InputError):
        edgefuse.combine(masses)


@pytest.mark.parametrize(
    ("pair", "paper", "default"),
    [((0.9, 0.8), 0.9725, 0.9725), ((0.9, 0.1), 0.18, 0.9), ((1, 0), 0, 1), ((0.3, 0.3), 0.16, 0.3), ((1, 1), 1, 1)],
)
def test_the_default_avoids_the_papers_traps(pair, paper, default):
    assert fused(pair, method="paper").scores == pytest.approx([paper], abs=6e-3)
    assert fused(pair).scores == pytest.approx([default], abs=5e-5)


def test_the_unfitted_rule_rises_with_each_score_everywhere():
    grid = np.linspace(0, 1, 201)
    a, b = (axis.ravel() for axis in np.meshgrid(grid, grid))
    boxes = np.arange(len(a))[:, None] * [100, 0, 100, 0] + [0, 0, 10, 10]
    result = edgefuse.fuse({"a": Detections(boxes, a), "b": Detections(boxes, b)})
    table = result.scores[np.argsort(result.boxes[:, 0])].reshape(201, 201)
    assert min(np.diff(table, axis=0).min(), np.diff(table, axis=1).min()) >= -1e-12


@given(st.lists(scores, min_size=1, max_size=4), scores, st.none() | fitted())
def test_a_target_never_scores_below_its_best_look_alone_nor_drops_when_a_score_rises(values, rise, config):
    result = fused(values, config)
    alone = [fused([s if k == j else None for j, s in enumerate(values)], config).scores[0] for k in range(len(values))]
    assert max(alone) - 1e-12 <= result.scores[0] <= 1
    assert fused([max(values[0], rise), *values[1:]], config).scores[0] >= result.scores[0] - 1e-12
    (evidence,) = result.evidence
    assert 0 <= evidence.belief <= result.scores[0] <= evidence.plausibility <= 1
    assert 0 <= evidence.conflict <= 1
    assert all(sum(masses) == pytest.approx(1) for masses in evidence.masses.values())


FITTED = {"agreement": 2, "sources": {name: {"calibration": [1, 0], "silence": 2} for name in "ab"}}


def test_once_fitted_two_faint_looks_make_one_ship():
    assert fused([0.35, 0.35], FITTED).scores[0] > 0.6
    assert fused([0.35, None], FITTED).scores[0] < 0.1


def test_a_blind_or_absent_sensor_is_no_evidence():
    under_cloud = Detections(BOX, [0.8], hidden_from={"a": [True]})
    result = edgefuse.fuse({"a": Detections([], []), "b": under_cloud}, FITTED)
    assert result.scores == pytest.approx([0.8])
    assert result.evidence[0].masses["a"] == (0, 0, 1)
    assert edgefuse.fuse({"b": Detections(BOX, [0.8])}, FITTED).scores == pytest.approx([0.8])


def test_classes_match_by_name_and_a_source_says_nothing_of_one_it_does_not_know():
    a = Detections(BOX, [0.9], [1], ["car", "Ship"])
    b = Detections([*BOX, [100, 100, 120, 120]], [0.8, 0.7], [0, 1], ["ship", "buoy"])
    result = edgefuse.fuse({"a": a, "b": b}, FITTED)
    assert result.labels == ["Ship", "buoy"]
    assert list(result.evidence[0].sources) == ["a", "b"]
    assert result.scores[1] == pytest.approx(0.7)
