#!/usr/bin/env python3
"""Judge the built-in networks, or two others, against other engines and on test suites.

rungs:
  gpu        the large network on a GPU and 7 threads against Stockfish, 2 s + 0.02 s
  stockfish  the small network on one core against Stockfish, 5 s + 0.05 s
  ethereal   the same against Ethereal
  visits     the small network at 400 visits against Stockfish at 30,000 nodes
  quick      the same at 40 visits against 2,000 nodes: about even, and cheap enough for the
             thousands of games that show one round's gain
  puzzles    Lichess puzzles that each network solves whole, without search
  sts        best moves of the Strategic Test Suite, without search

The other engines get one thread. The suites are checks: never train, tune or choose on them.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from referee import ADJUDICATION, Player, Referee, RefereeError, add_common_flags
from versus import ROOT, existing_file

ONE_CORE = ("--backend=cpu", "--threads=1")


@dataclass(frozen=True)
class Match:
    network: str
    flags: tuple[str, ...]
    rival: str
    limit: str
    rival_limit: str | None = None


MATCHES = {
    "gpu": Match(
        "large", ("--backend=opencl", "--threads=7"), "stockfish", "tc=2+0.02"
    ),
    "stockfish": Match("small", ONE_CORE, "stockfish", "tc=5+0.05"),
    "ethereal": Match("small", ONE_CORE, "ethereal", "tc=5+0.05"),
    "visits": Match("small", ONE_CORE, "stockfish", "nodes=400", "nodes=30000"),
    "quick": Match("small", ONE_CORE, "stockfish", "nodes=40", "nodes=2000"),
}


def play(match: Match, options: argparse.Namespace) -> str:
    weights = getattr(options, match.network)
    flags = [f"--weights={weights}", "--move-overhead=20", *match.flags]
    ouzel = Player("Ouzel", options.ouzel, [match.limit], flags)
    program = getattr(options, match.rival)
    rival = Player(match.rival, program, [match.rival_limit or match.limit])
    referee = Referee(
        options.fastchess,
        options.book,
        options.concurrency,
        options.stop,
        seed=options.seed,
    )
    result = referee.play(ouzel, rival, options.games, ADJUDICATION)
    return f"Elo {result.elo()}, {result.tally()}; Ouzel: {result.faults_of(ouzel)}"


def ask(options: argparse.Namespace, words: list[str], lines: str = "") -> str:
    command = [str(options.ouzel), *words]
    return subprocess.run(
        command, input=lines, capture_output=True, text=True, check=True
    ).stdout


def solve_puzzles(weights: Path, options: argparse.Namespace) -> str:
    """A puzzle's first move is the opponent's, and then the sides take turns."""
    questions = []
    for path in options.puzzles:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                moves = row["Moves"].split()
                for ply in range(1, len(moves), 2):
                    position = f"{row['FEN']} moves {' '.join(moves[:ply])}"
                    questions.append(((path, row["PuzzleId"]), position, moves[ply]))
    positions = "".join(f"{position}\n" for _, position, _ in questions)
    answers = ask(options, ["eval", f"--weights={weights}"], positions).splitlines()
    solved = {puzzle: True for puzzle, _, _ in questions}
    for (puzzle, _, move), answer in zip(questions, answers, strict=True):
        solved[puzzle] &= next(iter(json.loads(answer)["policy"])) == move
    return f"{sum(solved.values()) / len(solved):.1%} of {len(solved)}"


def solve_sts(weights: Path, options: argparse.Namespace) -> str:
    words = ["analyse", str(options.sts), "--nodes=1", "--format=json"]
    suite = json.loads(ask(options, [*words, f"--weights={weights}"]))["suite"]
    return f"{suite['solved']} of {suite['tests']}"


SUITES = {"puzzles": solve_puzzles, "sts": solve_sts}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rungs", nargs="+", choices=[*MATCHES, *SUITES], metavar="RUNG")
    add_common_flags(parser)
    for size in ("small", "large"):
        built_in = ROOT / "weights" / f"{size}.safetensors"
        add(f"--{size}", type=existing_file, default=str(built_in), help="a network")
    add("--stockfish", type=existing_file)
    add("--ethereal", type=existing_file)
    add("--puzzles", type=existing_file, nargs="+", help="Lichess's CSV files")
    add("--sts", type=existing_file, help="the suite's EPD file")
    add("--games", type=int, default=100, help="of each match (default: 100)")
    add("--concurrency", type=int, default=1, help="games at once (default: 1)")
    add("--stop", type=float, metavar="SECONDS", help="cut each match short")
    options = parser.parse_args()
    for rung in options.rungs:
        needed = MATCHES[rung].rival if rung in MATCHES else rung
        if not getattr(options, needed):
            parser.error(f"the rung {rung} needs --{needed}")
    try:
        for rung in options.rungs:
            if rung in MATCHES:
                print(f"{rung}: {play(MATCHES[rung], options)}", flush=True)
                continue
            for size in ("small", "large"):
                score = SUITES[rung](getattr(options, size), options)
                print(f"{rung}, {size} network: {score}", flush=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.stderr.strip())
    except (RefereeError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
