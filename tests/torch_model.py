"""Ouzel's networks and optimiser in PyTorch, which give the tests their expected numbers.

    OUZEL_TORCH_CASES=cases cargo test --lib pytorch
    python3 tests/torch_model.py cases tests/fixtures

The tests write each case as a safetensors file, which is a network or a checkpoint, and a JSON file
of batches. For a network this writes its outputs, and for a checkpoint the losses of a short run.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
from safetensors.torch import load_file  # type: ignore[import-not-found]

Tensor = Any
F = torch.nn.functional

STRAIGHT = [(0, 1), (1, 0), (0, -1), (-1, 0)]
DIAGONAL = [(1, 1), (1, -1), (-1, -1), (-1, 1)]
JUMPS = [(a, b) for a in (-2, -1, 1, 2) for b in (-2, -1, 1, 2) if abs(a) != abs(b)]
PLIES_SCALE = 50


def relations(masks: list[int]) -> Tensor:
    """[attacks, is attacked by, sees straight, sees diagonally][square][other square]"""
    pieces = {s: p for p in range(12) for s in range(64) if masks[p] >> s & 1}

    def reach(square: int, steps: list[tuple[int, int]], most: int) -> list[int]:
        seen = []
        for files, ranks in steps:
            for n in range(1, most + 1):
                file, rank = square % 8 + n * files, square // 8 + n * ranks
                if not (0 <= file < 8 and 0 <= rank < 8):
                    break
                seen.append(8 * rank + file)
                if seen[-1] in pieces:
                    break
        return seen

    found = torch.zeros(4, 64, 64)
    for square in range(64):
        found[2, square, reach(square, STRAIGHT, 7)] = 1
        found[3, square, reach(square, DIAGONAL, 7)] = 1
    for square, piece in pieces.items():
        ahead = 1 if piece < 6 else -1
        steps, most = [
            ([(-1, ahead), (1, ahead)], 1),
            (JUMPS, 1),
            (DIAGONAL, 7),
            (STRAIGHT, 7),
            (STRAIGHT + DIAGONAL, 7),
            (STRAIGHT + DIAGONAL, 1),
        ][piece % 6]
        found[0, square, reach(square, steps, most)] = 1
    found[1] = found[0].T
    return found


class Model:
    """Reads a checkpoint's tensors, or a network's, in which batch norm is folded."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.t = tensors

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.t[f"{name}.weight"], self.t.get(f"{name}.bias"))

    def conv(self, name: str, x: Tensor) -> Tensor:
        weight = self.t[f"{name}.weight"]
        x = F.conv2d(x, weight, self.t.get(f"{name}.bias"), padding="same")
        if f"{name}.norm.weight" not in self.t:
            return x
        scale, offset = self.t[f"{name}.norm.weight"], self.t[f"{name}.norm.bias"]
        return F.batch_norm(x, None, None, scale, offset, training=True)

    def mlp(self, name: str, x: Tensor) -> Tensor:
        return self.linear(f"{name}.output", self.linear(f"{name}.hidden", x).relu())

    def block(self, name: str, x: Tensor) -> Tensor:
        y = self.conv(f"{name}.conv2", self.conv(f"{name}.conv1", x).relu())
        excited = self.mlp(f"{name}.se", y.mean((2, 3)))
        gates, offsets = excited[:, :, None, None].chunk(2, 1)
        return (x + gates.sigmoid() * y + offsets).relu()

    def attention(self, name: str, x: Tensor, related: Tensor) -> Tensor:
        def norm(tokens: Tensor) -> Tensor:
            return F.rms_norm(tokens, tokens.shape[-1:], eps=1e-5)

        offsets, square = self.t[f"{name}.offset_bias"], torch.arange(64)
        ranks, files = (at[:, None] - at + 7 for at in (square // 8, square % 8))
        weights = self.t[f"{name}.relation_bias"]
        bias = torch.einsum("hr,brqk->bhqk", weights, related)
        bias = bias + offsets[:, 15 * ranks + files]
        tokens = x.flatten(2).mT
        qkv = self.linear(f"{name}.qkv", norm(tokens))
        q, k, v = qkv.unflatten(2, (3, len(offsets), -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, bias)
        tokens = tokens + self.linear(
            f"{name}.output", mixed.transpose(1, 2).flatten(2)
        )
        hidden = self.linear(f"{name}.expand", norm(tokens)).relu().square()
        tokens = tokens + self.linear(f"{name}.contract", hidden)
        return tokens.mT.reshape(x.shape)

    def __call__(
        self, planes: Tensor, related: Tensor, moves: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of `moves`, those of a win, a draw and a loss, and the moves left."""
        x = self.conv("stem", planes).relu()
        count = len({n.split(".")[1] for n in self.t if n.startswith("layers.")})
        for name in (f"layers.{index}" for index in range(count)):
            is_block = f"{name}.conv1.weight" in self.t
            x = self.block(name, x) if is_block else self.attention(name, x, related)
        if "policy.kind_bias" in self.t:
            tokens = self.conv("policy.embedding", x).relu().flatten(2).mT
            q, k = (self.linear(f"policy.{part}", tokens) for part in ("query", "key"))
            products = (q @ k.mT).flatten(1) / q.shape[-1] ** 0.5
            logits = products.gather(1, moves & 4095)
            logits = logits + self.t["policy.kind_bias"][moves >> 12]
        else:
            hidden = self.conv("policy.hidden", x).relu()
            logits = self.conv("policy.output", hidden).flatten(1).gather(1, moves)
        value, moves_left = (
            self.mlp(name, self.conv(f"{name}.conv", x).relu().flatten(1))
            for name in ("value", "moves_left")
        )
        return logits, value, moves_left[:, 0]


def padded(samples: list[dict[str, Any]], key: str) -> Tensor:
    width = max(len(sample[key]) for sample in samples)
    return torch.tensor([s[key] + [0] * (width - len(s[key])) for s in samples])


def inputs(samples: list[dict[str, Any]]) -> tuple[Tensor, Tensor, Tensor]:
    bits = [[[m >> at & 1 for at in range(64)] for m in s["masks"]] for s in samples]
    planes = torch.tensor(bits) * padded(samples, "levels")[:, :, None]
    related = torch.stack([relations(sample["masks"]) for sample in samples])
    return planes.unflatten(2, (8, 8)), related, padded(samples, "moves")


def losses(model: Model, samples: list[dict[str, Any]]) -> Tensor:
    def divergence(logits: Tensor, key: str) -> Tensor:
        targets = padded(samples, key)
        return F.kl_div(logits.log_softmax(1), targets, reduction="batchmean")

    logits, value, moves_left = model(*inputs(samples))
    counts = torch.tensor([[len(sample["moves"])] for sample in samples])
    logits = logits.masked_fill(torch.arange(logits.shape[1]) >= counts, -1e4)
    plies = torch.tensor([sample["plies_left"] for sample in samples]) / PLIES_SCALE
    huber = F.smooth_l1_loss(moves_left, plies, reduction="none", beta=0.2)
    parts = divergence(logits, "policy"), divergence(value, "wdl")
    return torch.stack((*parts, (huber * (plies >= 0)).mean()))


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
        parts = losses(Model(parameters), samples)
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
