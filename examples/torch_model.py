"""Ouzel's hybrid networks in PyTorch, on the tensors of a safetensors file.

It also runs residual towers and checkpoints, with which the tests of Ouzel's trainer compare.
"""

from __future__ import annotations

import json
from typing import Any

import torch
from safetensors.torch import load, save

Tensor = Any
F = torch.nn.functional

# The moves-left head is trained in units of this many plies. Network files give plain plies.
PLIES_SCALE = 50


def relations(pieces: Tensor) -> Tensor:
    """From the first 12 planes: [attacks, is attacked by, sees straight, sees diagonally][from][to]"""
    square = torch.arange(64, device=pieces.device)
    ranks, files = (at - at[:, None] for at in (square // 8, square % 8))
    distance = ranks.abs().maximum(files.abs())
    straight = (ranks == 0) ^ (files == 0)
    diagonal = (ranks.abs() == files.abs()) & (distance > 0)
    line, is_near = straight | diagonal, distance == 1
    others = [(ranks * files).abs() == 2, diagonal, straight, line, is_near]
    pawns = [(ranks == ahead) & (files.abs() == 1) for ahead in (1, -1)]
    reach = torch.stack([pawns[0], *others, pawns[1], *others]).float()

    # [from][to][square]: whether the square lies between the two, on their line.
    direction = 3 * ranks.sign() + files.sign()
    between = line[:, :, None] & line[:, None]
    between &= direction[:, :, None] == direction[:, None]
    between &= distance[:, :, None] > distance[:, None]

    pieces = pieces.flatten(2)
    is_clear = torch.einsum("bs,fts->bft", pieces.sum(1), between.float()) == 0
    attacks = torch.einsum("bpf,pft->bft", pieces, reach) * is_clear
    seen = [(kind & is_clear).float() for kind in (straight, diagonal)]
    return torch.stack([attacks, attacks.mT, *seen], 1)


class Model:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    @staticmethod
    def from_file(content: bytes) -> Model:
        stored = load(content)
        tensors = {n: t.float() for n, t in stored.items() if not n.endswith(".scale")}
        for name, tensor in tensors.items():
            # Weights in 8 bits have a scale for each output.
            if (scale := stored.get(f"{name}.scale")) is not None:
                tensor *= scale.view(-1, *[1] * (tensor.ndim - 1))
        return Model(tensors)

    def to_file(self, shape: str) -> bytes:
        """`shape` is the architecture, as `ouzel.Network.shape` gives it."""
        metadata = {"ouzel.network": json.dumps({"version": 1, "shape": shape})}
        return bytes(save({n: t.detach() for n, t in self.tensors.items()}, metadata))

    def weights(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, *self.weights(name))

    def conv(self, name: str, x: Tensor) -> Tensor:
        x = F.conv2d(x, *self.weights(name), padding="same")
        # A network has its batch norm folded in, and a checkpoint has not.
        if f"{name}.norm.weight" not in self.tensors:
            return x
        return F.batch_norm(x, None, None, *self.weights(f"{name}.norm"), training=True)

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

        offsets, square = self.tensors[f"{name}.offset_bias"], torch.arange(64)
        ranks, files = (at[:, None] - at + 7 for at in (square // 8, square % 8))
        weights = self.tensors[f"{name}.relation_bias"]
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
        self, planes: Tensor, indices: Tensor, legal: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of the moves, those of a win, a draw and a loss, and the moves left."""
        x, related = self.conv("stem", planes).relu(), relations(planes[:, :12])
        count = len({n.split(".")[1] for n in self.tensors if n.startswith("layers.")})
        for name in (f"layers.{index}" for index in range(count)):
            is_block = f"{name}.conv1.weight" in self.tensors
            x = self.block(name, x) if is_block else self.attention(name, x, related)
        if "policy.kind_bias" in self.tensors:
            tokens = self.conv("policy.embedding", x).relu().flatten(2).mT
            q, k = (self.linear(f"policy.{part}", tokens) for part in ("query", "key"))
            products = (q @ k.mT).flatten(1) / q.shape[-1] ** 0.5
            # A move's code has its squares in the low 12 bits, and its kind above them.
            logits = products.gather(1, indices & 4095)
            logits = logits + self.tensors["policy.kind_bias"][indices >> 12]
        else:
            hidden = self.conv("policy.hidden", x).relu()
            logits = self.conv("policy.output", hidden).flatten(1).gather(1, indices)
        value, moves_left = (
            self.mlp(name, self.conv(f"{name}.conv", x).relu().flatten(1))
            for name in ("value", "moves_left")
        )
        return logits.masked_fill(~legal, -1e4), value, moves_left[:, 0]


def losses(outputs: tuple[Tensor, ...], targets: tuple[Tensor, ...]) -> Tensor:
    """Of the policy, the value and the moves left, whose unknown targets are negative."""
    policy, value = (
        F.kl_div(logits.log_softmax(1), target, reduction="batchmean")
        for logits, target in zip(outputs[:2], targets[:2])
    )
    huber = F.smooth_l1_loss(outputs[2], targets[2], reduction="none", beta=0.2)
    return torch.stack((policy, value, (huber * (targets[2] >= 0)).mean()))
