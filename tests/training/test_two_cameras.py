"""RISNet on overhead images: its lean form, sets with no infrared, lost cameras and the mutual-information loss."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgefuse import InputError
from edgefuse.datasets.dataset import Dataset
from edgefuse.training.crops import Crops, LabelledSet
from edgefuse.training.families import new_network, recipe_for
from edgefuse.training.infrared import with_stand_in_infrared
from edgefuse.training.risnet.design import Design
from edgefuse.training.risnet.network import RisNet
from edgefuse.training.risnet.redundancy import mutual_information
from edgefuse.training.scoring import network_inputs
from edgefuse.training.trainer import train
from edgefuse.training.weights import Trained, load_starting_point, load_weights, save_weights


def crops_of(*files, **settings):
    sets = [LabelledSet(Dataset(file).split("train"), 1) for file in files]
    return Crops(sets, recipe_for("risnet-lean", size=128, crop=64, **settings), ships=True, paired=True)


def without_infrared(dataset):
    plain = dataset.with_name("plain.yaml")
    plain.write_text(dataset.read_text().replace("infrared: heat", ""))
    return plain


def test_the_measure_is_a_gaussians_mutual_information():
    """Each channel's noise of 0.1 lowers its correlation with its partner from 0.8 to 0.8 / 1.1."""
    own, other = torch.randn(2, 4, 3, 200, 200, generator=torch.Generator().manual_seed(0))
    assert mutual_information(own, other) == pytest.approx(0, abs=1e-3)
    expected = -np.log(1 - (0.8 / 1.1) ** 2) / 2
    assert mutual_information(own, 0.8 * own + 0.6 * other) == pytest.approx(expected, rel=0.02)


@given(st.integers(0, 99), st.floats(0.5, 50), st.floats(-20, 20), st.permutations(range(4)))
def test_no_gain_bias_or_order_of_channels_hides_what_is_shared(seed, gain, bias, order):
    own, other = torch.randn(2, 2, 4, 16, 16, generator=torch.Generator().manual_seed(seed))
    disguised = gain * (own + other)[:, list(order)] + bias
    assert mutual_information(own, disguised) == pytest.approx(float(mutual_information(own, own + other)), rel=0.01)


def test_dead_channels_and_fewer_cells_than_channels_leave_it_finite():
    alive = torch.rand(1, 64, 2, 2, requires_grad=True)
    (mutual_information(alive, torch.zeros(1, 64, 2, 2)) + mutual_information(alive, alive)).backward()
    assert alive.grad.isfinite().all()


def test_the_gaussian_loss_makes_one_stream_harder_to_predict_from_the_other_and_the_papers_does_not(dataset, tmp_path):
    """The streams start alike, on one picture. The measure is not the loss, but a linear fit judged on other cells."""
    dataset.write_text(dataset.read_text().replace("infrared: heat", "infrared: images"))
    unseen = crops_of(dataset, seed=9, batch=64)[1].images

    def explained(form):
        recipe = recipe_for(
            "risnet-lean", size=64, batch=4, steps=60, checks=1, redundancy=form, weights="lean-optical"
        )
        train([dataset], tmp_path / form, recipe)
        network = load_weights(tmp_path / form / "last.safetensors").network
        finest = network.streams(network_inputs(network, unseen))[0]
        rgb, infrared = (one.detach().permute(0, 2, 3, 1).flatten(0, 2).double().numpy() for one in finest)
        rgb = np.column_stack([rgb, np.ones(len(rgb))])
        fit = np.linalg.lstsq(rgb[::2], infrared[::2], rcond=1e-4)[0]
        return 1 - np.square(rgb[1::2] @ fit - infrared[1::2]).mean() / infrared[1::2].var(0).mean()

    plain, paper, gaussian = map(explained, ("none", "paper", "gaussian"))
    assert gaussian < 0.8 * min(plain, paper)


def test_weights_that_name_no_form_of_the_loss_hold_the_papers(tmp_path):
    file = tmp_path / "w.safetensors"
    save_weights(file, Trained(RisNet(Design("risnet-small", 1, redundancy="paper")), ("ship",)))
    with safetensors.safe_open(file, "pt") as opened:
        facts = json.loads(opened.metadata()["edgefuse"])
    del facts["design"]["redundancy"]
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file(tensors, file, {"edgefuse": json.dumps(facts)})
    assert "redundancy.0.encoders.0.0.weight" in load_weights(file).network.state_dict()


def test_from_a_lean_network_it_starts_with_that_networks_answers():
    lean = load_starting_point("lean-optical").network
    pair = new_network(recipe_for("risnet-lean"), 1, lean).eval()
    grey = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    colour = grey.expand(-1, 3, -1, -1)
    assert torch.allclose(pair.outputs([colour, grey], 1)[0], lean.outputs([colour], 1)[0], atol=0.01)


def test_the_stand_in_shows_water_dark_and_hulls_and_foliage_bright():
    image = np.full((40, 40, 3), (40, 90, 80), np.uint8)  # green water
    image[0, 0], image[0, 1] = (200, 200, 200), (70, 110, 50)
    infrared = with_stand_in_infrared(image)[..., 3]
    assert infrared[9, 9] < 15 and infrared[0, 0] > 150 and infrared[0, 1] > 120


def test_a_set_with_no_infrared_trains_only_beside_one_that_has_it(dataset):
    assert crops_of(dataset, without_infrared(dataset))[0].images.shape[-1] == 4
    with pytest.raises(InputError, match="has no infrared partner"):
        crops_of(without_infrared(dataset))


@pytest.mark.parametrize(("without", "loses"), [(None, True), ("rgb", False)])
def test_either_camera_is_sometimes_lost_but_never_both_nor_the_only_one(dataset, without, loses):
    images = crops_of(dataset, batch=200, without=without)[0].images.flatten(1, 2)
    no_colour, no_infrared = images[..., :3].amax((1, 2)) == 0, images[..., 3].amax(1) == 0
    assert (no_colour.any(), no_infrared.any()) == (loses, loses) and not (no_colour & no_infrared).any()
