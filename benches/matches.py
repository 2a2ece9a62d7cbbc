#!/usr/bin/env python3
"""Play Ouzel against lc0 with the same network, through fastchess, and count Elo and faults.

matches:
  nodes     400 nodes a move, 600 games, on a GPU; lc0 needs CUDA
  gpu       1 s + 0.01 s, 100 games, on a GPU; lc0 needs CUDA
  cpu       5 s + 0.05 s, 200 games, on one core each
  blitz     1 s + 0.01 s, 500 games, on one core each, played out: for the faults
  periods   40 moves in 2 s, repeating, 100 games, likewise
  sudden    10 s for the game, 100 games, likewise

Without --lc0, Ouzel plays itself, with the network of --rival-weights if given. On the CPU,
lc0 gets its fastest backend and batch size, which are found first unless --lc0-flags names them.
"""

from __future__ import annotations

import argparse
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import versus
from referee import ADJUDICATION, Player, Referee, RefereeError, add_common_flags
from versus import ROOT, existing_file

BUILT_IN = ("small.safetensors", "large.safetensors")
# lc0 cannot read the built-in networks.
RESIDUAL = ("64x6.pb.gz", "128x10.pb.gz")
# lc0's default of 200 would leave it no time at all in these games.
OVERHEAD = 20
# lc0 plays best at fixed nodes in small batches, and would otherwise stop short of its nodes.
LC0_NODES = ("--threads=1", "--minibatch-size=16", "--smart-pruning-factor=0")


@dataclass(frozen=True)
class Match:
    limit: str
    games: int
    on_gpu: bool
    adjudicated: bool


MATCHES = {
    "nodes": Match("nodes=400", 600, on_gpu=True, adjudicated=True),
    "gpu": Match("tc=1+0.01", 100, on_gpu=True, adjudicated=True),
    "cpu": Match("tc=5+0.05", 200, on_gpu=False, adjudicated=True),
    "blitz": Match("tc=1+0.01", 500, on_gpu=False, adjudicated=False),
    "periods": Match("tc=40/2", 100, on_gpu=False, adjudicated=False),
    "sudden": Match("tc=10", 100, on_gpu=False, adjudicated=False),
}


def lc0_flags(match: Match, weights: Path, options: argparse.Namespace) -> list[str]:
    """Our flags for lc0, each of which --lc0-flags may overrule."""
    flags = [f"--weights={weights}", f"--move-overhead={OVERHEAD}"]
    if match.on_gpu:
        flags += ["--backend=cuda-fp16"]
    else:
        flags += versus.LC0_ONE_CORE
        if not options.lc0_flags:
            setup = versus.Bench(options).fastest_search(weights)
            flags += [*setup.flags(), f"--minibatch-size={setup.batch}"]
    if match.limit.startswith("nodes"):
        flags += LC0_NODES
    return flags + shlex.split(options.lc0_flags)


def play(name: str, options: argparse.Namespace) -> None:
    match = MATCHES[name]
    on_cpu, on_gpu = RESIDUAL if options.lc0 else BUILT_IN
    default = on_gpu if match.on_gpu else on_cpu
    weights = options.weights or ROOT / "weights" / default
    flags = [f"--weights={weights}", f"--move-overhead={OVERHEAD}"]
    if not match.on_gpu:
        flags += ["--backend=cpu", "--threads=1"]
    elif match.limit.startswith("nodes"):
        flags += ["--threads=1"]
    flags += shlex.split(options.ouzel_flags)
    ouzel = Player("Ouzel", options.ouzel, [match.limit], flags)
    flags = [f"--weights={options.rival_weights or weights}", *flags[1:]]
    rival = Player("itself", options.ouzel, [match.limit], flags)
    if options.lc0:
        flags = lc0_flags(match, weights, options)
        rival = Player("lc0", options.lc0, [match.limit], flags)

    referee = Referee(
        options.fastchess,
        options.book,
        options.concurrency,
        options.stop,
        options.pgn,
        options.seed,
    )
    rules = ADJUDICATION if match.adjudicated else ()
    result = referee.play(ouzel, rival, options.games or match.games, rules)
    print(f"{name}: {match.limit}, {len(result.scores())} games, {result.tally()}")
    print(f"  Elo {result.elo()}")
    for player in (ouzel, rival):
        print(f"  {player.name} {shlex.join(player.flags)}")
        print(f"    {result.faults_of(player)}")
    for warning in [line for line in result.warnings if "lc0" not in line][:5]:
        print(f"  {warning}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("matches", nargs="+", choices=MATCHES, metavar="MATCH")
    add_common_flags(parser)
    add("--lc0", type=existing_file)
    add("--weights", type=existing_file, help="default: one from weights/")
    add("--rival-weights", type=existing_file, help="the network to play against")
    add("--ouzel-flags", default="", help="added to Ouzel's flags")
    add("--lc0-flags", default="", help="added to lc0's flags")
    add("--games", type=int, help="in place of each match's own number")
    add("--concurrency", type=int, default=1, help="games at once (default: 1)")
    add("--stop", type=float, metavar="SECONDS", help="cut each match short")
    add("--pgn", type=lambda text: Path(text).resolve(), help="append the games here")
    parser.set_defaults(seconds=versus.TRIAL_SECONDS)
    options = parser.parse_args()
    try:
        for name in options.matches:
            play(name, options)
    except (RefereeError, versus.EngineError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
