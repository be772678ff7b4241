import copy

import torch

from edgefuse.training.network import ConvNorm
from edgefuse.training.rounding import Rounding
from edgefuse.training.yolov5.network import Conv


def plain_and_rounding(layer):
    rounding = copy.deepcopy(layer)
    Rounding(rounding)
    return layer, rounding


def test_a_silu_is_rounded_to_the_steps_of_int8_and_keeps_its_gradients():
    torch.manual_seed(0)
    plain, rounding = plain_and_rounding(Conv(3, 8, 3))
    images, weights = torch.randn(2, 3, 16, 16), torch.randn(2, 8, 16, 16)
    exact, rounded = plain(images), rounding(images)
    step = exact.max() / 127
    assert torch.allclose(rounded, (exact / step).round() * step) and not torch.allclose(rounded, exact)
    for output in (exact, rounded):
        (output * weights).sum().backward()
    assert torch.equal(plain.conv.weight.grad, rounding.conv.weight.grad)


def test_a_relu_is_left_alone():
    plain, rounding = plain_and_rounding(ConvNorm(3, 8, 3, 1, torch.relu))
    images = torch.linspace(-1, 1, 3 * 16 * 16).view(1, 3, 16, 16)
    assert torch.equal(plain(images), rounding(images))
