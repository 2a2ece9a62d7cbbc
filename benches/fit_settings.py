#!/usr/bin/env python3
"""Fit Elo to the settings that the players of `ouzel match --vary` drew.

The model is quadratic in the settings, with their interactions. Several files with the same
columns are pooled.
"""

import argparse
import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

ELO_PER_POINT = 1600 / math.log(10)
# Before any game, the likely size in Elo of a slope, of a curvature and of an interaction.
PRIORS = (50.0, 15.0, 4.0)


def read(paths: list[Path]) -> tuple[list[str], Array, Array]:
    """The flags; and for each whole pair its settings by player, and the first player's Elo."""
    flags: list[str] = []
    settings, results = [], []
    for path in paths:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *rows = csv.reader(file)
        names = [
            name.removeprefix("first:") for name in header if name.startswith("first:")
        ]
        if not names or flags not in ([], names):
            raise SystemExit(f"{path} does not have the columns of the varied settings")
        flags = names
        pairs = defaultdict(list)
        for row in rows:
            pairs[row[0]].append(row)
        for games in pairs.values():
            if len(games) == 2:
                words = {"true": "1", "false": "0"}
                settings.append([float(words.get(text, text)) for text in games[0][2:]])
                results.append(sum(float(game[1]) for game in games) / 2 - 0.5)
    if len(results) < 2:
        raise SystemExit("there are too few whole pairs")
    return (
        flags,
        np.array(settings).reshape(len(results), 2, -1),
        np.array(results) * ELO_PER_POINT,
    )


def terms(x: Array) -> Array:
    """Of settings that run from -1 to 1 along the last axis."""
    i, j = np.triu_indices(x.shape[-1], 1)
    return np.concatenate([x, x * x, x[..., i] * x[..., j]], axis=-1)


def fit(x: Array, elo: Array) -> tuple[Array, Array]:
    """The mean and the covariance of the terms' weights."""
    count = x.shape[-1]
    design = terms(x[:, 0]) - terms(x[:, 1])
    priors = np.repeat(PRIORS, [count, count, count * (count - 1) // 2])
    noise = max(float(elo.var()), 1.0)
    covariance = np.linalg.inv(design.T @ design / noise + np.diag(priors**-2.0))
    return covariance @ design.T @ (elo - elo.mean()) / noise, covariance


def climb(weights: Array, grids: list[Array]) -> Array:
    """The best settings, found by improving one at a time."""
    best = np.zeros(len(grids))
    for _ in range(20):
        for index, grid in enumerate(grids):
            trials = np.tile(best, (len(grid), 1))
            trials[:, index] = grid
            best = trials[np.argmax(terms(trials) @ weights)]
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=Path, help="files from `match --results`"
    )
    flags, settings, elo = read(parser.parse_args().results)
    low, high = settings.min(axis=(0, 1)), settings.max(axis=(0, 1))
    middle, reach = (low + high) / 2, np.maximum((high - low) / 2, 1e-9)
    x = (settings - middle) / reach
    weights, covariance = fit(x, elo)
    drawn = [np.unique(x[..., index]) for index in range(len(flags))]
    best = climb(
        weights, [it if len(it) <= 41 else np.linspace(-1, 1, 41) for it in drawn]
    )

    print(f"{len(elo)} pairs. Elo against the middle of each range, with 95% margins:")
    print(f"{'':22}{'low':>7}{'':12}{'high':>7}{'':12}{'best':>7}")
    for index, flag in enumerate(flags):
        cells = []
        for end, value in ((-1, low[index]), (1, high[index])):
            change = terms(np.eye(len(flags))[index] * end)
            if len(drawn[index]) <= 2:
                change[len(flags) + index] = 0
            margin = 1.96 * math.sqrt(change @ covariance @ change)
            cells.append(f"{value:7.3g} {change @ weights:+4.0f} +/-{margin:3.0f}")
        print(
            f"{flag:22}{''.join(cells)}{middle[index] + reach[index] * best[index]:7.3g}"
        )


if __name__ == "__main__":
    main()
