"""Builds a built-in network in PyTorch from its safetensors file, and gets the engine's outputs.

python examples/torch_evaluate.py [small|large]
"""

import sys

import numpy as np
import torch
from torch_model import Model

import ouzel

POSITIONS = [
    "startpos",
    "startpos moves e2e4 c7c5 g1f3",
    "r3k2r/1P4P1/8/3pP3/8/8/1p4p1/R3K2R w KQkq d6 0 1",
    "8/5k2/8/3b4/8/2R5/5K2/8 b - - 41 90",
]

name = sys.argv[1] if len(sys.argv) > 1 else "small"
network = ouzel.Network(built_in=name, precision="fp32")
model = Model.from_file(ouzel.built_in_file(name))

inputs = network.encode(POSITIONS)
arrays = inputs.planes, inputs.indices, inputs.legal
logits, value, moves_left = model(*map(torch.from_numpy, arrays))

engine = network.evaluate(POSITIONS)
# The engine lists the likeliest move first, so put both lists in alphabetical order.
engine_policy = np.take_along_axis(engine.policy, engine.moves.argsort(1), 1)
policy = np.take_along_axis(logits.softmax(1).numpy(), inputs.moves.argsort(1), 1)
for head, ours, theirs in [
    ("policy", policy, engine_policy),
    ("wdl", value.softmax(1).numpy(), engine.wdl),
    ("moves left", moves_left.relu().numpy(), engine.moves_left),
]:
    print(f"{head}: the largest difference is {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
