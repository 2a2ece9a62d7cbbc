#!/usr/bin/env python3
"""Measure what Ouzel's UCI_Elo settings are worth, through fastchess.

The anchors are Stockfish's skill levels, at the ratings that its developers measured against
engines on the CCRL blitz list (official-stockfish/Stockfish, pull request 4341, January 2023). Use
Stockfish 15.1, the release of that time. A skill level chooses its move at a fixed depth, so its
search is cut there.

Each setting plays its two nearest anchors, and the setting below it. One maximum-likelihood fit
then gives all ratings. Settings below the lowest anchor hang on the chain of settings alone.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from referee import Player, Referee, RefereeError, Result, add_common_flags
from versus import existing_file

SKILL_RATINGS = (1320, 1468, 1608, 1742, 1923, 2204, 2363, 2500, 2596, 2703, 2788)
# Weak players throw won games away, so only a draw without end is adjudicated.
RULES = ("-maxmoves", "150")
GLAURUNG_SECONDS = 0.03
SLOPE = math.log(10) / 400


@dataclass(frozen=True)
class Meeting:
    first: str
    second: str
    points: float
    games: int


def fit(meetings: Sequence[Meeting], anchors: dict[str, float]) -> dict[str, float]:
    """The likeliest ratings. Each meeting counts one more draw, which keeps them finite."""
    names = {name for m in meetings for name in (m.first, m.second)}
    ratings = dict.fromkeys(names, 2000.0) | anchors
    for name in sorted(names - anchors.keys()) * 2000:
        surplus, information = evidence(name, meetings, ratings)
        ratings[name] += max(-50, min(50, surplus / information))
    return ratings


def evidence(
    name: str, meetings: Sequence[Meeting], ratings: dict[str, float]
) -> tuple[float, float]:
    """The slope and the curvature of the log-likelihood in one player's rating."""
    surplus = information = 0.0
    for m in meetings:
        if name in (m.first, m.second):
            expected = 1 / (1 + 10 ** ((ratings[m.second] - ratings[m.first]) / 400))
            sign = 1 if name == m.first else -1
            surplus += sign * SLOPE * (m.points + 0.5 - (m.games + 1) * expected)
            information += SLOPE**2 * (m.games + 1) * expected * (1 - expected)
    return surplus, information


def pairings(options: argparse.Namespace) -> list[tuple[Player, Player]]:
    def ouzel(elo: int) -> Player:
        flags = ["--limit-strength", f"--elo={elo}", "--hash=16"]
        return Player(f"UCI_Elo {elo}", options.ouzel, ["nodes=1000000"], flags)

    def stockfish(level: int) -> Player:
        settings = [f"depth={level + 1}", f"option.Skill Level={level}"]
        return Player(f"skill {level}", options.stockfish, settings)

    settings = sorted(options.settings, reverse=True)
    pairs = []
    if options.glaurung:
        limits = [f"st={GLAURUNG_SECONDS}", "timemargin=5000", "option.Threads=1"]
        glaurung = Player(
            "Glaurung", options.glaurung, [*limits, "option.OwnBook=false"]
        )
        pairs.append((ouzel(settings[0]), glaurung))
    for elo in settings:
        distances = [abs(rating - elo) for rating in SKILL_RATINGS]
        levels = sorted(range(len(distances)), key=distances.__getitem__)[:2]
        pairs += [(ouzel(elo), stockfish(n)) for n in levels if distances[n] < 400]
    return pairs + [(ouzel(a), ouzel(b)) for a, b in itertools.pairwise(settings)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("settings", nargs="+", type=int, metavar="ELO")
    add_common_flags(parser)
    add("--stockfish", type=existing_file, required=True)
    add("--glaurung", type=existing_file, help="rate it too, at 30 ms a move")
    add("--games", type=int, default=100, help="for each pairing (default: 100)")
    add("--concurrency", type=int, default=1, help="pairings at once (default: 1)")
    add("--stop", type=float, metavar="SECONDS", help="cut each pairing short")
    options = parser.parse_args()
    referee = Referee(
        options.fastchess, options.book, seconds=options.stop, seed=options.seed
    )

    def meet(pair: tuple[Player, Player]) -> Meeting:
        first, second = (player.name for player in pair)
        try:
            result = referee.play(*pair, options.games, RULES)
        except RefereeError as error:
            print(f"{first} against {second}: {error}", file=sys.stderr)
            result = Result()
        sys.stdout.write(f"{first} against {second}: {result.tally()}\n")
        sys.stdout.flush()
        return Meeting(first, second, sum(result.scores()), len(result.scores()))

    with ThreadPoolExecutor(options.concurrency) as pool:
        meetings = [m for m in pool.map(meet, pairings(options)) if m.games]
    anchors = {f"skill {n}": float(rating) for n, rating in enumerate(SKILL_RATINGS)}
    ratings = fit(meetings, anchors)
    print("\n| | Games | Rating | 95% margin, given its opponents |\n|---|--:|--:|--:|")
    for name in sorted(ratings.keys() - anchors.keys(), key=ratings.__getitem__):
        games = sum(m.games for m in meetings if name in (m.first, m.second))
        margin = 1.96 / math.sqrt(evidence(name, meetings, ratings)[1])
        print(f"| {name} | {games} | {ratings[name]:.0f} | {margin:.0f} |")


if __name__ == "__main__":
    main()
