#!/usr/bin/env python3
"""Count the short mates that Ouzel and lc0 announce on one core. Needs Linux.

The suite is an EPD file whose lines give the mate's length as `bm #3;`, such as matetrack.epd.
A mate counts if the engine's last line announces one. It is wrong if it is shorter than the
suite's, or for the other side.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
import time
from collections import Counter
from pathlib import Path

import versus
from versus import EngineError, existing_file


def read_suite(path: Path, first: int) -> list[tuple[str, int]]:
    """The mates in 2 to 4 among the first lines."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()[:first]
    matches = (re.match(r"((?:\S+\s+){4}).*\bbm #([234]);", line) for line in lines)
    return [(f"{match[1]}0 1", int(match[2])) for match in matches if match]


def solve(command: versus.Command, suite: list[tuple[str, int]], seconds: float) -> str:
    """The cells of an engine's row."""
    found: Counter[int] = Counter()
    shortest = wrong = 0
    elapsed = 0.0
    with versus.start(command, [max(os.sched_getaffinity(0))]) as engine:
        # Engines may put off loading until their first search.
        versus.send(engine, "uci\nposition startpos\ngo nodes 1")
        versus.read_until(engine, "bestmove")
        for fen, length in suite:
            versus.send(engine, f"ucinewgame\nposition fen {fen}\nisready")
            versus.read_until(engine, "readyok")
            began = time.perf_counter()
            versus.send(engine, f"go movetime {round(1000 * seconds)}")
            output = "".join(versus.read_until(engine, "bestmove"))
            elapsed += time.perf_counter() - began
            for kind, number in re.findall(r" score (cp|mate) (-?\d+)", output)[-1:]:
                if kind == "mate":
                    found[length] += int(number) >= length
                    shortest += int(number) == length
                    wrong += int(number) < length
    counts = [found.total(), found[2], found[3], found[4], shortest, wrong]
    return " | ".join([*map(str, counts), f"{elapsed / len(suite):.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", type=existing_file)
    add("--weights", type=existing_file, required=True, help="the network of both")
    add("--ouzel", type=existing_file, default=str(versus.OUZEL))
    add("--lc0", type=existing_file, help="the lc0 program")
    add("--lc0-flags", default="--backend=blas --minibatch-size=8")
    add("--first", type=int, default=80, help="lines of the suite (default: 80)")
    add("--seconds", type=float, default=0.2, help="for each (default: 0.2)")
    options = parser.parse_args()
    suite = read_suite(options.suite, options.first)
    if not suite:
        parser.error(f"{options.suite} has no mate in 2 to 4")

    shared = [f"--weights={options.weights}", "--move-overhead=0"]
    engines = {"Ouzel": [options.ouzel, *shared, "--backend=cpu", "--threads=1"]}
    if options.lc0:
        flags = [*versus.LC0_ONE_CORE, "--smart-pruning-factor=0"]
        engines["lc0"] = [options.lc0, *shared, *flags, *shlex.split(options.lc0_flags)]
    print(
        f"| Of {len(suite)} | Found | In 2 | In 3 | In 4 | Shortest | Wrong | Seconds |"
    )
    print("|---|" + "--:|" * 7, flush=True)
    try:
        for name, command in engines.items():
            print(f"| {name} | {solve(command, suite, options.seconds)} |", flush=True)
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
