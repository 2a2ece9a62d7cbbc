"""Repeats the run of the test `a_short_run_has_the_losses_of_pytorch` in PyTorch.

    OUZEL_TORCH_CASE=case.json cargo test --lib losses_of_pytorch
    python3 tests/torch_losses.py PATH/torch_reference.py case.json > tests/fixtures/torch-losses.json

The first argument is the PyTorch model and optimiser to compare with.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def load_network(reference: Any, case: dict[str, Any]) -> Any:
    torch = reference.torch
    network = reference.Network(case["channels"], case["blocks"])
    heads, stem = network.heads, network.stem[0].conv.weight
    scalar = [heads.value, heads.moves_left]
    units = [unit for block in network.tower for unit in (block.first, block.second)]
    units += [heads.policy_hidden, *(head.conv for head in scalar)]
    biased = [part for block in network.tower for part in (block.squeeze, block.excite)]
    biased += [part for head in scalar for part in (head.hidden, head.output)]
    biased.append(heads.policy.conv)
    with torch.no_grad():
        first, *rest = map(torch.tensor, case["filters"])
        stem[:, case["planes"]] = first.view(case["channels"], -1, 3, 3)
        for unit, filters in zip(units, rest, strict=True):
            unit.conv.weight.copy_(filters.view_as(unit.conv.weight))
        for layer, (weights, biases) in zip(biased, case["biased"], strict=True):
            layer.weight.copy_(torch.tensor(weights).view_as(layer.weight))
            layer.bias.copy_(torch.tensor(biases))
    return network


def load_batch(reference: Any, samples: list[dict[str, Any]]) -> Any:
    tensor = reference.torch.tensor
    width = max(len(sample["moves"]) for sample in samples)

    def padded(key: str, filler: float) -> Any:
        return tensor([s[key] + [filler] * (width - len(s[key])) for s in samples])

    bits = [[[m >> at & 1 for at in range(64)] for m in s["masks"]] for s in samples]
    planes = tensor(bits).float().view(len(samples), -1, 8, 8)
    planes[:, reference.OLD_HISTORY] = 0
    clocks = tensor([sample["clock"] for sample in samples]).view(-1, 1, 1)
    planes[:, reference.CLOCK_PLANE] *= clocks / reference.CLOCK_SCALE
    wdl, plies = (tensor([s[key] for s in samples]) for key in ("wdl", "plies_left"))
    return reference.Batch(planes, padded("moves", -1), padded("policy", 0), wdl, plies)


def main() -> None:
    module, case = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
    sys.path.insert(0, str(module.parent))
    reference = importlib.import_module(module.stem)
    network = load_network(reference, case)
    optimiser = reference.Optimiser(network)
    optimiser.set_rate(case["rate"])
    lines = []
    for samples in case["batches"]:
        # The reference's own step, in fp32.
        batch = load_batch(reference, samples)
        network.zero_grad()
        parts = reference.losses(network(batch.planes), batch)
        (parts[0] + 2.0 * parts[1] + 0.2 * parts[2]).backward()
        optimiser.step()
        lines.append(json.dumps([round(part, 6) for part in parts.tolist()]))
    print("[\n  " + ",\n  ".join(lines) + "\n]")


if __name__ == "__main__":
    main()
