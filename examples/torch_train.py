"""Trains the built-in small network for a step in PyTorch, and loads the result into the engine.

python examples/torch_train.py DATA OUT.safetensors

DATA is anything that `ouzel fit --data` reads, such as a PGN file or a folder of self-play games.
"""

import itertools
import sys
from pathlib import Path

import torch
from torch_model import PLIES_SCALE, Model, Tensor, losses

import ouzel

STEPS = 1

data, out = sys.argv[1:]
network = ouzel.Network(built_in="small", backend="cpu")
model = Model.from_file(ouzel.built_in_file("small"))
parameters = [tensor.requires_grad_() for tensor in model.tensors.values()]
optimiser = torch.optim.AdamW(parameters, lr=1e-5)


def loss_on(batch: ouzel.Batch) -> Tensor:
    planes, indices, legal, policy, wdl, plies = map(torch.from_numpy, batch)
    logits, value, moves_left = model(planes, indices, legal)
    outputs = logits, value, moves_left / PLIES_SCALE
    weights = torch.tensor([1.0, 2.0, 0.2])
    return losses(outputs, (policy, wdl, plies / PLIES_SCALE)) @ weights


for batch in itertools.islice(network.batches(data, size=128), STEPS):
    loss = loss_on(batch)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"loss on the batch: {loss.item():.4f}, and then {loss_on(batch).item():.4f}")

Path(out).write_bytes(model.to_file(network.shape))
trained = ouzel.Network(out)
print("start position before:", network.evaluate("startpos").wdl[0])
print("start position after: ", trained.evaluate("startpos").wdl[0])
print("it plays", trained.search("startpos", visits=100)[0].moves[0])
