#!/usr/bin/env python3
"""Compare the verdicts and the scores of `ouzel analyse` with Stockfish's. Needs python-chess.

steps:
  games PGN...   Print the benchmark's 30 games. Of the files' first 45 games of standard chess
                 with at least 20 plies, every third is left out for tuning; --tuning prints those.
  verdicts JSON  Compare the marks in the output of `ouzel analyse --format json` with Stockfish's
                 losses on Lichess's scale.
  scale JSON     Compare its scores with Stockfish's by their size, and fit the constants of the
                 pawn scale. Fit them on the tuning games.

Stockfish searches each position from an empty hash table, on one thread, so it always finds the
same. Its scores are added to the file --reference, and are searched only if they are not there.
The default file has those of the 45 games, which take an hour of one core.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import os
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from chess import Board, engine, pgn

SCORES = Path(__file__).with_name("review_scores.jsonl")
GAMES = 45
LEAST_PLIES = 20
REFERENCE_NODES = 1_000_000
MATE = 100_000
# The bounds of the groups that scores are compared in, in centipawns.
SIZES = (50, 75, 125, 175, 250, 350, 450, 550, 650, 750, 850)

Json = dict[str, Any]


@dataclass(frozen=True)
class Position:
    """A position of Ouzel's output, with Stockfish's view of it."""

    ours: Json
    # For the side to move, in centipawns or as +-MATE.
    score: int

    @property
    def sign(self) -> int:
        """Turns White's view into the mover's."""
        return 1 if " w " in self.ours["fen"] else -1


def select_games(files: Sequence[Path], tuning: bool) -> list[pgn.Game]:
    games = []
    for path in files:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            while game := pgn.read_game(file):
                is_standard = game.board() == Board() and not game.board().chess960
                if is_standard and game.end().ply() >= LEAST_PLIES:
                    games.append(game)
    numbered = enumerate(games[:GAMES], start=1)
    return [game for number, game in numbered if (number % 3 == 0) == tuning]


def search(stockfish: str, moves: str) -> int:
    board = Board()
    for move in moves.split():
        board.push_uci(move)
    with engine.SimpleEngine.popen_uci(stockfish) as process:
        analysis = process.analysis(board, engine.Limit(nodes=REFERENCE_NODES))
        bounds = {"lowerbound", "upperbound"}
        exact = [it for it in analysis if "score" in it and not bounds & it.keys()]
    score = exact[-1]["score"].relative
    centipawns = score.score(mate_score=MATE)
    return int(math.copysign(MATE, centipawns)) if score.is_mate() else centipawns


def digest(moves: str) -> str:
    return hashlib.sha256(moves.encode()).hexdigest()[:12]


def read_reference(path: Path, stockfish: str, wanted: set[str]) -> dict[str, int]:
    """Stockfish's scores, by the digest of the moves that lead to each position."""
    with path.open("a+") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        file.seek(0)
        known: dict[str, int] = dict(map(json.loads, file))
        missing = sorted(moves for moves in wanted if digest(moves) not in known)
        if missing:
            print(f"Stockfish searches {len(missing)} positions", file=sys.stderr)
        scores = pool.map(lambda moves: search(stockfish, moves), missing)
        for moves, score in zip(missing, scores, strict=True):
            print(json.dumps([digest(moves), score]), file=file, flush=True)
            known[digest(moves)] = score
    return known


def read_games(analysis: Path, reference: Path, stockfish: str) -> list[list[Position]]:
    games = [game["positions"] for game in json.loads(analysis.read_bytes())["games"]]
    keyed = [
        [
            (" ".join(it["played"]["uci"] for it in game[:ply]), ours)
            for ply, ours in enumerate(game)
        ]
        for game in games
    ]
    wanted = {moves for game in keyed for moves, ours in game if ours["candidates"]}
    known = read_reference(reference, stockfish, wanted)

    def position(moves: str, ours: Json) -> Position:
        if not ours["candidates"]:
            return Position(ours, -MATE if ours["mate"] == 0 else 0)
        return Position(ours, known[digest(moves)])

    return [[position(*pair) for pair in game] for game in keyed]


def win_percent(centipawns: int) -> float:
    return 100 / (1 + math.exp(-0.00368208 * max(-1000, min(centipawns, 1000))))


def share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.1%})"


def print_verdicts(games: Sequence[Sequence[Position]]) -> None:
    moves = [
        (
            win_percent(before.score) - win_percent(-after.score),
            before.ours["played"]["mark"],
        )
        for game in games
        for before, after in pairwise(game)
    ]
    grave = ("mistake", "blunder")
    rows = {
        "Stockfish's losses of 20 points or more that are blunders | 85%": [
            mark == "blunder" for loss, mark in moves if loss >= 20
        ],
        "Those of 12.5 or more that are mistakes or blunders | 85%": [
            mark in grave for loss, mark in moves if loss >= 12.5
        ],
        "Mistakes and blunders that lose under 5 by Stockfish | at most 5%": [
            loss < 5 for loss, mark in moves if mark in grave
        ],
    }
    print(
        f"| Of {len(moves)} moves in {len(games)} games | Target | Measured |\n|---|--:|--:|"
    )
    for title, flags in rows.items():
        print(f"| {title} | {share(flags)} |")


def print_scale(games: Sequence[Sequence[Position]]) -> None:
    positions = [it for game in games for it in game if it.ours["cp"] is not None]
    print("| Positions | Stockfish's median | Ouzel's | Ratio |\n|--:|--:|--:|--:|")
    points = []
    for low, high in pairwise(SIZES):
        group = [it for it in positions if low <= abs(it.score) < high]
        if not group:
            continue
        # For the side that Stockfish favours.
        signed = [(it.ours, it.sign * (1 if it.score > 0 else -1)) for it in group]
        theirs = statistics.median(abs(it.score) for it in group)
        ours = statistics.median(sign * it["cp"] for it, sign in signed)
        print(
            f"| {len(group)} | {theirs / 100:.2f} | {ours / 100:.2f} | {ours / theirs:.2f} |"
        )
        points.append((math.log(max(ours, 1)), math.log(theirs)))
    # The scale is a power law, so a correction is one too.
    slope, intercept = statistics.linear_regression(*zip(*points, strict=True))
    print(
        f"\nBest fit: PAWNS_FACTOR = {math.exp(intercept):.4g} * PAWNS_FACTOR ** {slope:.3f}"
    )
    print(f"and PAWNS_EXPONENT = {slope:.3f} * PAWNS_EXPONENT")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", choices=["games", "verdicts", "scale"])
    add("files", type=Path, nargs="+")
    add("--tuning", action="store_true", help="print the games for tuning")
    add("--reference", type=Path, default=SCORES)
    add("--stockfish", default="stockfish", help="version 15.1")
    options = parser.parse_args()
    try:
        if options.step == "games":
            print(*select_games(options.files, options.tuning), sep="\n\n")
            return
        games = [
            game
            for path in options.files
            for game in read_games(path, options.reference, options.stockfish)
        ]
    except (OSError, engine.EngineError) as error:
        sys.exit(f"error: {error}")
    (print_verdicts if options.step == "verdicts" else print_scale)(games)


if __name__ == "__main__":
    main()
