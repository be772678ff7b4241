"""Average a checkpoint with one that was fine-tuned from it, which keeps much of what each is good at.

.venv/bin/python tools/average_weights.py BEFORE AFTER OUT
"""

import argparse

from edgefuse.training.weights import load_weights, save_weights

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
for role in ("before", "after", "out"):
    parser.add_argument(role)
paths = parser.parse_args()
mean, after = load_weights(paths.before), load_weights(paths.after).network.state_dict()
for name, tensor in mean.network.state_dict().items():
    if tensor.is_floating_point():
        tensor.lerp_(after[name], 0.5)
save_weights(paths.out, mean)
