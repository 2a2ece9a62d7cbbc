#!/usr/bin/env python3
"""Time the installed Python package on the CPU: `evaluate` beside `bench net`, and training batches.

Rates are on one thread and by processor time, which other work on the machine disturbs least.
With --threads they are by the wall clock. Needs python-chess, and Linux or macOS.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chess.pgn

import ouzel

BATCH = 1024


def read_boards(path: Path, count: int) -> list[chess.Board]:
    """Every position of the first games, each with its whole history."""
    boards: list[chess.Board] = []
    with path.open(errors="replace") as file:
        while len(boards) < count and (game := chess.pgn.read_game(file)):
            board = game.board()
            for move in game.mainline_moves():
                boards.append(board.copy())
                board.push(move)
    return boards[:count]


def bench_net(built_in: str, threads: int | None, seconds: float) -> float:
    flags = f"--backend=cpu --built-in={built_in} --threads={threads or 1} --batch=64"
    command = f"-m ouzel bench net --json --seconds={seconds} {flags}".split()
    before = os.times()
    done = subprocess.run([sys.executable, *command], capture_output=True, check=True)
    _, _, user, system, wall = (b - a for a, b in zip(before, os.times()))
    share_of_a_core = 1 if threads else (user + system) / wall
    rate: float = json.loads(done.stdout)["results"][0]["evaluations_per_second"]
    return rate / share_of_a_core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pgn", type=Path, help="games that give the positions and the training data")
    add("--built-in", default="small", choices=["small", "large"])
    add("--threads", type=int, help="time this many threads by the wall clock")
    add("--positions", type=int, default=5000, help="in a call (default: 5000)")
    add("--seconds", type=float, default=1, help="of `bench net` (default: 1)")
    add("--rounds", type=int, default=15, help="each times everything (default: 15)")
    options = parser.parse_args()
    clock = time.perf_counter if options.threads else time.process_time
    threads = options.threads or 1

    def rate(count: int, work: Callable[[], object]) -> float:
        began = clock()
        work()
        return count / (clock() - began)

    network = ouzel.Network(backend="cpu", built_in=options.built_in, threads=threads)
    boards = read_boards(options.pgn, options.positions)
    inputs: dict[str, list[chess.Board] | list[str]] = {
        "boards": boards,
        "FENs": [board.fen() for board in boards],
    }
    ratios: dict[str, list[float]] = {name: [] for name in inputs}
    peers = []
    # The first call imports NumPy.
    network.evaluate(boards[:1])
    for _ in range(options.rounds):
        peers.append(bench_net(options.built_in, options.threads, options.seconds))
        for name, positions in inputs.items():
            own = rate(len(positions), partial(network.evaluate, positions))
            ratios[name].append(own / peers[-1])
    print(f"{network.description}; medians of {options.rounds} rounds, with the range")
    print(f"bench net: {summary(peers, ',.0f')} evaluations a second")
    for name, shares in ratios.items():
        print(f"evaluate, {name}: {summary(shares, '.0%')} of that")

    batches = network.batches(options.pgn, BATCH, threads=threads)

    def draw(count: int) -> None:
        for batch in itertools.islice(batches, count):
            # A page of memory costs nothing until it is touched.
            batch.planes.ravel()[::1024].sum()

    # Those that are ready beforehand are not timed.
    draw(4 * threads)
    count = 25 * threads
    rates = [rate(count * BATCH, partial(draw, count)) for _ in range(options.rounds)]
    print(f"batches of {BATCH}: {summary(rates, ',.0f')} samples a second")


def summary(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


if __name__ == "__main__":
    main()
