"""Plays paired games through fastchess, and counts results and faults."""

from __future__ import annotations

import argparse
import math
import os
import re
import shlex
import signal
import statistics
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from versus import OUZEL, existing_file

FINISHED = re.compile(r"Finished game (\d+) \((.+) vs (.+)\): (\S+) \{(.*)\}")
WHITE_SCORES = {"1-0": 1.0, "1/2-1/2": 0.5, "0-1": 0.0}
FAULTS = {
    "loses on time": "time losses",
    "illegal move": "illegal moves",
    "disconnects": "crashes",
    "stalls": "crashes",
}
# Both engines must agree, so neither one's scale decides a game alone.
ADJUDICATION = (
    *("-resign", "movecount=4", "score=600", "twosided=true"),
    *("-draw", "movenumber=40", "movecount=8", "score=8"),
)


class RefereeError(Exception):
    """fastchess finished no pair of games."""


@dataclass(frozen=True)
class Player:
    name: str
    program: Path
    # In fastchess's words, such as `tc=1+0.01`, `nodes=400` or `option.Hash=16`.
    settings: Sequence[str]
    flags: Sequence[str] = ()

    def arguments(self) -> list[str]:
        words = ["-engine", f"name={self.name}", f"cmd={self.program}", *self.settings]
        return words + [f"args={shlex.join(self.flags)}"] * bool(self.flags)


@dataclass
class Result:
    """For the first player."""

    # The scores of the games of each opening.
    openings: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    # By player and kind.
    faults: Counter[tuple[str, str]] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def pairs(self) -> list[list[float]]:
        return [scores for scores in self.openings.values() if len(scores) == 2]

    def scores(self) -> list[float]:
        return [score for pair in self.pairs() for score in pair]

    def tally(self) -> str:
        return "+{} ={} -{}".format(*map(self.scores().count, (1.0, 0.5, 0.0)))

    def elo(self) -> str:
        """With the 95% interval, for which a pair of games is one sample."""
        means = [statistics.mean(pair) for pair in self.pairs()]
        mean = statistics.mean(means)
        spread = statistics.stdev(means) if len(means) > 1 else math.inf
        margin = 1.96 * spread / math.sqrt(len(means))
        low, high = elo(mean - margin), elo(mean + margin)
        return f"{elo(mean):+.0f} ({low:+.0f} to {high:+.0f})"

    def faults_of(self, player: Player) -> str:
        kinds = [*dict.fromkeys(FAULTS.values()), "warnings"]
        return ", ".join(f"{self.faults[player.name, kind]} {kind}" for kind in kinds)

    def read(self, line: str, first: Player, second: Player) -> None:
        if line.startswith("Warning"):
            self.warnings.append(line.strip())
            for player in (first, second):
                self.faults[player.name, "warnings"] += player.name in line
        elif (game := FINISHED.match(line)) and game[4] in WHITE_SCORES:
            number, white, black, result, reason = game.groups()
            score = WHITE_SCORES[result]
            ours = score if white == first.name else 1 - score
            self.openings[(int(number) - 1) // 2].append(ours)
            for words, kind in FAULTS.items():
                culprit = white if reason.startswith("White") else black
                self.faults[culprit, kind] += words in reason


def elo(score: float) -> float:
    if not 0 < score < 1:
        return math.copysign(math.inf, score - 0.5)
    return 400 * math.log10(score / (1 - score))


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--fastchess", type=existing_file, required=True)
    add("--book", type=existing_file, required=True, help="openings: .pgn or .epd")
    add("--seed", type=int, default=1, help="decides the openings (default: 1)")
    add("--ouzel", type=existing_file, default=str(OUZEL))


@dataclass(frozen=True)
class Referee:
    fastchess: Path
    book: Path
    concurrency: int = 1
    # Play stops after this long, and the finished pairs count.
    seconds: float | None = None
    pgn: Path | None = None
    seed: int = 1

    def play(
        self, first: Player, second: Player, games: int, rules: Sequence[str] = ()
    ) -> Result:
        command = [str(self.fastchess), *first.arguments(), *second.arguments(), *rules]
        command += ["-rounds", str(math.ceil(games / 2)), "-repeat", "-recover"]
        command += ["-concurrency", str(self.concurrency), "-force-concurrency"]
        command += ["-openings", f"file={self.book}", f"format={self.book.suffix[1:]}"]
        command += ["order=random", "-srand", str(self.seed), "-ratinginterval", "0"]
        if self.pgn:
            command += ["-pgnout", f"file={self.pgn}", "nodes=true", "timeleft=true"]
        result, output = Result(), []
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
        ):
            assert process.stdout is not None
            over = threading.Event()
            threading.Thread(target=self.interrupt, args=(process, over)).start()
            try:
                for line in process.stdout:
                    output.append(line)
                    # The games that an interruption cuts short are nobody's fault.
                    if not over.is_set():
                        result.read(line, first, second)
            finally:
                over.set()
        if not result.pairs():
            raise RefereeError(f"no pair of games ended:\n{''.join(output[-8:])}")
        return result

    def interrupt(self, process: subprocess.Popen[str], over: threading.Event) -> None:
        if not over.wait(self.seconds):
            over.set()
            process.send_signal(signal.SIGINT)
