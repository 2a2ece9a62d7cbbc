"""Runs Ouzel's networks and optimiser in PyTorch, to give the tests their expected numbers.

    OUZEL_TORCH_CASES=cases cargo test --lib pytorch
    PYTHONPATH=examples python3 tests/torch_fixtures.py cases tests/fixtures

The tests write each case as a safetensors file, which is a network or a checkpoint, and a JSON file
of batches. For a network this writes its outputs, and for a checkpoint the losses of a short run.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch_model import PLIES_SCALE, Model, Tensor, losses


def padded(samples: list[dict[str, Any]], key: str) -> Tensor:
    width = max(len(sample[key]) for sample in samples)
    return torch.tensor([s[key] + [0] * (width - len(s[key])) for s in samples])


def inputs(samples: list[dict[str, Any]]) -> tuple[Tensor, Tensor, Tensor]:
    bits = [[[m >> at & 1 for at in range(64)] for m in s["masks"]] for s in samples]
    planes = torch.tensor(bits) * padded(samples, "levels")[:, :, None]
    indices = padded(samples, "moves")
    counts = torch.tensor([[len(sample["moves"])] for sample in samples])
    return planes.unflatten(2, (8, 8)), indices, torch.arange(indices.shape[1]) < counts


def targets(samples: list[dict[str, Any]]) -> tuple[Tensor, Tensor, Tensor]:
    plies = torch.tensor([sample["plies_left"] for sample in samples])
    return padded(samples, "policy"), padded(samples, "wdl"), plies / PLIES_SCALE


def orthogonalised(momentum: Tensor) -> Tensor:
    x = momentum.flatten(1)
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return 0.2 * max(x.shape) ** 0.5 * x.view_as(momentum)


def train(tensors: dict[str, Tensor], case: dict[str, Any]) -> list[list[float]]:
    """A parameter is Muon's if the checkpoint has no second moment for it."""
    names = [name for name in tensors if f"m.{name}" in tensors]
    parameters = {name: tensors[name].requires_grad_() for name in names}
    rate, decay = case["rate"], 0.05

    def group(name: str) -> dict[str, Any]:
        rank = parameters[name].ndim
        is_logit_bias = name.endswith("_bias")
        share = 2 if is_logit_bias else 0.05 if rank == 2 else 1
        decays = rank > 1 and not is_logit_bias
        settings = {"lr": share * rate, "weight_decay": decay * decays}
        return {"params": parameters[name], **settings}

    groups = [group(name) for name in names if f"v.{name}" in tensors]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    run = []
    for samples in case["batches"]:
        parts = losses(Model(parameters)(*inputs(samples)), targets(samples))
        run.append(parts.tolist())
        (parts @ torch.tensor([1.0, 2.0, 0.2])).backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        adam.step()
        for name, parameter in parameters.items():
            if f"v.{name}" not in tensors:
                momentum = tensors[f"m.{name}"].lerp_(parameter.grad, 0.05)
                direction = orthogonalised(parameter.grad.lerp(momentum, 0.95))
                parameter.data -= rate * (direction + decay * parameter.data)
            parameter.grad = None
    return run


def evaluate(tensors: dict[str, Tensor], case: dict[str, Any]) -> list[list[float]]:
    model = Model({name: tensor.float() for name, tensor in tensors.items()})
    outputs = (model(*inputs([sample])) for sample in case["batches"][0])
    return [
        torch.cat((logits[0], wdl[0], left)).tolist() for logits, wdl, left in outputs
    ]


def main() -> None:
    cases, fixtures = map(Path, sys.argv[1:])
    for path in cases.glob("*.json"):
        tensors = load_file(path.with_suffix(".safetensors"))
        run = train if "checksum" in tensors else evaluate
        rows = run(tensors, json.loads(path.read_text()))
        lines = (json.dumps([round(number, 6) for number in row]) for row in rows)
        text = "[\n  " + ",\n  ".join(lines) + "\n]\n"
        (fixtures / f"torch-{path.name}").write_text(text)


if __name__ == "__main__":
    main()
