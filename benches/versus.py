#!/usr/bin/env python3
"""Measure Ouzel's speed against lc0 and lczero, as ratios. Needs Linux and two idle cores.

Each row first finds lc0's fastest backend and batch size. It then runs the two engines in turn,
pinned to the same cores, and prints the medians of their rates and of the rounds' ratios.

rows:
  net-64x6, net-128x10  two residual networks alone, on one core               --lc0
  attention             an attention network alone, in 16 bits and in 8        --lc0 --attention-net
  search                a search over UCI, on one core                         --lc0 --search-net
  threads               Ouzel on two cores against Ouzel on one                --search-net
  tree                  a search whose evaluations are free, on one core       --lc0
  selfplay              self-play at 800 visits a move, on one core            --lczero --text-net
  gpu                   both networks and a search on a GPU, with all cores    --lc0, with CUDA
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OUZEL = ROOT / "target" / "release" / "ouzel"
OUZEL_BATCH = 16
GPU_BATCH = 1024
GPU_THREADS = 8
LC0_BACKENDS = ("blas", "eigen", "onednn")
LC0_BATCHES = (1, 8, 32)
# lc0's default first: it asks the backend.
LC0_FREE_BATCHES = (0, 32, 256)
# Helper threads and speculative evaluations only take time from a single core.
LC0_ONE_CORE = ("--threads=1", "--task-workers=0", "--max-prefetch=0")
TRIAL_SECONDS = 0.4
SELFPLAY_VISITS = 800
POSITIONS = (
    "startpos moves e2e4 c7c5 g1f3 d7d6 d2d4 c5d4 f3d4 g8f6 b1c3 a7a6",
    "fen r2q1rk1/pp2bppp/2n1pn2/3p4/3P1B2/2NB1P2/PP3P1P/R2Q1RK1 w - - 3 12",
    "fen 8/5pk1/4p1p1/p2r3p/P6P/1P2R1P1/5PK1/8 w - - 2 38",
)

Command = Sequence[object]


class EngineError(Exception):
    """An engine did not give a figure."""


@dataclass(frozen=True)
class Contest:
    """Two measurements of one rate."""

    title: str
    ours: Callable[[], float]
    rival: str
    theirs: Callable[[], float]


@dataclass(frozen=True)
class Lc0Setup:
    backend: str
    batch: int
    # The batches in flight at once.
    threads: int = 1

    def __str__(self) -> str:
        threads = f", {self.threads} threads" * (self.threads > 1)
        return f"lc0 {self.backend}, batch {self.batch or 'default'}{threads}"

    def flags(self) -> list[str]:
        flags = [f"--backend={self.backend}"]
        if self.backend == "onednn":
            # Otherwise it pads every batch to 32.
            flags.append(f"--backend-opts=threads=1,batch={self.batch},steps=1")
        elif self.threads > 2:
            flags.append("--backend-opts=multi_stream=true")
        return flags


@contextmanager
def start(command: Command, cores: Sequence[int]) -> Iterator[subprocess.Popen[str]]:
    """Run an engine on the given cores, in a folder of its own, until the block ends."""
    pin = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            pin + [str(word) for word in command],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def send(process: subprocess.Popen[str], line: str) -> None:
    assert process.stdin is not None
    print(line, file=process.stdin, flush=True)


def read_until(
    process: subprocess.Popen[str], prefix: str | tuple[str, ...]
) -> list[str]:
    """Return the lines up to and including the first that starts with `prefix`."""
    assert process.stdout is not None
    lines = []
    for line in process.stdout:
        lines.append(line)
        if line.startswith(prefix):
            return lines
        if line.startswith("error"):
            break
    raise EngineError(f"{process.args!r} gave no {prefix!r}:\n{''.join(lines[-5:])}")


def last_number(pattern: str, lines: Sequence[str]) -> float:
    found = re.findall(pattern, "".join(lines))
    if not found:
        raise EngineError(f"no {pattern!r} in:\n{''.join(lines[-5:])}")
    return float(found[-1])


def uci_rate(command: Command, cores: Sequence[int], seconds: float) -> float:
    """Nodes a second over the same positions, each from an empty tree, by our own clock."""
    nodes = elapsed = 0.0
    with start(command, cores) as engine:
        # Engines may put off loading until their first search.
        send(engine, "uci\nposition startpos\ngo nodes 1")
        read_until(engine, "bestmove")
        for position in POSITIONS:
            send(engine, f"ucinewgame\nposition {position}\nisready")
            read_until(engine, "readyok")
            began = time.perf_counter()
            send(engine, f"go movetime {round(1000 * seconds / len(POSITIONS))}")
            lines = read_until(engine, "bestmove")
            elapsed += time.perf_counter() - began
            nodes += last_number(r" nodes (\d+)", lines)
    return nodes / elapsed


class Bench:
    """Measures each engine, and sets up the contests of each row."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.seconds: float = options.seconds
        self.cores = sorted(os.sched_getaffinity(0))
        self.one_core, self.two_cores = self.cores[:1], self.cores[:2]

    def ouzel_bench(self, cores: Sequence[int], *arguments: object) -> Any:
        command = [self.options.ouzel, "bench", *arguments, f"--threads={len(cores)}"]
        with start([*command, f"--seconds={self.seconds}", "--json"], cores) as engine:
            return json.loads(read_until(engine, "{")[-1])

    def ouzel_net(
        self, weights: Path, cores: Sequence[int], precision: str = "fp16"
    ) -> float:
        flags = ["--backend=cpu", f"--weights={weights}", f"--batch={OUZEL_BATCH}"]
        report = self.ouzel_bench(cores, "net", *flags, f"--precision={precision}")
        return float(report["results"][0]["evaluations_per_second"])

    def ouzel_gpu_net(self, weights: Path) -> float:
        flags = ["--backend=opencl", f"--weights={weights}", f"--batch={GPU_BATCH}"]
        report = self.ouzel_bench(self.cores[:GPU_THREADS], "net", *flags)
        return float(report["results"][0]["evaluations_per_second"])

    def ouzel_search(self, cores: Sequence[int]) -> float:
        flags = [
            "--backend=cpu",
            f"--weights={self.options.search_net}",
            f"--threads={len(cores)}",
        ]
        return uci_rate([self.options.ouzel, *flags], cores, self.seconds)

    def ouzel_tree(self) -> float:
        return float(
            self.ouzel_bench(self.one_core, "search", "--free")["visits_per_second"]
        )

    def ouzel_selfplay(self) -> float:
        flags = [
            "--backend=cpu",
            f"--weights={self.options.text_net}",
            f"--visits={SELFPLAY_VISITS}",
        ]
        report = self.ouzel_bench(self.one_core, "selfplay", *flags)
        return float(report["visits_per_second"])

    def lc0_net(self, weights: Path, setup: Lc0Setup, positions: float) -> float:
        command = [
            self.options.lc0,
            "backendbench",
            f"--threads={setup.threads}",
            f"--weights={weights}",
            *setup.flags(),
        ]
        command += [
            f"--start-batch-size={setup.batch}",
            f"--max-batch-size={setup.batch}",
        ]
        command += [f"--batches={max(3, round(positions / setup.batch))}"]
        cores = self.one_core if setup.threads == 1 else self.cores
        with start(command, cores) as engine:
            # Version 0.32 prints a sentence, and later ones a table.
            lines = read_until(engine, ("Benchmark batch", f"{setup.batch:4},"))
            return last_number(r"(?m)(?:throughput|^ *\d+,) +([\d.]+)", lines[-1:])

    def lc0_search(self, weights: Path, setup: Lc0Setup, seconds: float) -> float:
        command = [
            self.options.lc0,
            f"--weights={weights}",
            *setup.flags(),
            *LC0_ONE_CORE,
        ]
        command += [f"--minibatch-size={setup.batch}", "--smart-pruning-factor=0"]
        return uci_rate(command, self.one_core, seconds)

    def fastest_search(self, weights: Path) -> Lc0Setup:
        rate = partial(self.lc0_search, weights, seconds=2 * TRIAL_SECONDS)
        return fastest(cpu_setups(), rate)[0]

    def lczero_selfplay(self) -> float:
        """Counts every move as a full set of visits, those kept from the move before included."""
        command = [
            self.options.lczero,
            f"--weights={self.options.text_net}",
            "-t1",
            "-n",
        ]
        command += ["--randomize", f"-v{SELFPLAY_VISITS}", "--start=train versus 1"]
        with start(command, self.one_core) as engine:
            read_until(engine, "info depth")
            began, moves = time.perf_counter(), 0
            while time.perf_counter() - began < 2 * self.seconds:
                read_until(engine, "move played")
                moves += 1
            return SELFPLAY_VISITS * moves / (time.perf_counter() - began)

    def net(self, shape: str) -> Iterator[Contest]:
        return self.net_file(shape, ROOT / "weights" / f"{shape}.pb.gz", ["fp16"])

    def attention(self) -> Iterator[Contest]:
        return self.net_file("attention", self.options.attention_net, ["fp16", "int8"])

    def net_file(
        self, title: str, weights: Path, precisions: Sequence[str]
    ) -> Iterator[Contest]:
        rough_rate = self.lc0_net(weights, Lc0Setup("eigen", 8), 16)
        best, rate = fastest(
            cpu_setups(),
            lambda setup: self.lc0_net(weights, setup, rough_rate * TRIAL_SECONDS),
        )
        theirs = partial(self.lc0_net, weights, best, rate * self.seconds)
        for precision in precisions:
            ours = partial(self.ouzel_net, weights, self.one_core, precision)
            name = f"{title}, {precision}, evaluations/s"
            yield Contest(name, ours, str(best), theirs)

    def search(self) -> Iterator[Contest]:
        lc0 = partial(self.lc0_search, self.options.search_net)
        best = self.fastest_search(self.options.search_net)
        ours = partial(self.ouzel_search, self.one_core)
        yield Contest(
            "search, nodes/s", ours, str(best), partial(lc0, best, self.seconds)
        )

    def threads(self) -> Iterator[Contest]:
        if len(self.two_cores) < 2:
            raise EngineError("the threads row needs two cores")
        net = partial(self.ouzel_net, ROOT / "weights" / "64x6.pb.gz")
        search = partial(self.ouzel_search)
        for title, rate in [("64x6, evaluations/s", net), ("search, nodes/s", search)]:
            two, one = partial(rate, self.two_cores), partial(rate, self.one_core)
            yield Contest(f"two threads, {title}", two, "Ouzel, one thread", one)

    def tree(self) -> Iterator[Contest]:
        lc0 = partial(self.lc0_search, ROOT / "weights" / "64x6.pb.gz")
        setups = [Lc0Setup("random", batch) for batch in LC0_FREE_BATCHES]
        best, _ = fastest(setups, lambda setup: lc0(setup, 2 * TRIAL_SECONDS))
        theirs = partial(lc0, best, self.seconds)
        yield Contest("search alone, visits/s", self.ouzel_tree, str(best), theirs)

    def selfplay(self) -> Iterator[Contest]:
        yield Contest(
            "self-play, visits/s", self.ouzel_selfplay, "lczero", self.lczero_selfplay
        )

    def gpu(self) -> Iterator[Contest]:
        setups = [Lc0Setup("cuda-fp16", GPU_BATCH, it) for it in (2, GPU_THREADS)]
        for shape in ("64x6", "128x10"):
            weights = ROOT / "weights" / f"{shape}.pb.gz"
            trial = partial(self.lc0_net, weights, positions=100 * GPU_BATCH)
            best, rate = fastest(setups, trial)
            ours = partial(self.ouzel_gpu_net, weights)
            theirs = partial(self.lc0_net, weights, best, rate * self.seconds)
            yield Contest(f"GPU, {shape}, evaluations/s", ours, str(best), theirs)

        def search(program: Path, *flags: str) -> Callable[[], float]:
            network = ROOT / "weights" / "128x10.pb.gz"
            command = [program, f"--weights={network}", "--move-overhead=0", *flags]
            return partial(uci_rate, command, self.cores, len(POSITIONS) * self.seconds)

        yield Contest(
            "GPU, search on 128x10, nodes/s",
            search(self.options.ouzel, "--backend=opencl"),
            "lc0 cuda-fp16",
            search(self.options.lc0, "--backend=cuda-fp16", "--smart-pruning-factor=0"),
        )


# Each row's contests, and the options that it needs.
ROWS: dict[str, tuple[Callable[[Bench], Iterator[Contest]], list[str]]] = {
    "net-64x6": (partial(Bench.net, shape="64x6"), ["lc0"]),
    "net-128x10": (partial(Bench.net, shape="128x10"), ["lc0"]),
    "attention": (Bench.attention, ["lc0", "attention_net"]),
    "search": (Bench.search, ["lc0", "search_net"]),
    "threads": (Bench.threads, ["search_net"]),
    "tree": (Bench.tree, ["lc0"]),
    "selfplay": (Bench.selfplay, ["lczero", "text_net"]),
    "gpu": (Bench.gpu, ["lc0"]),
}


def cpu_setups() -> list[Lc0Setup]:
    return [
        Lc0Setup(backend, batch) for backend in LC0_BACKENDS for batch in LC0_BATCHES
    ]


def fastest(
    setups: Sequence[Lc0Setup], measure: Callable[[Lc0Setup], float]
) -> tuple[Lc0Setup, float]:
    """Try each setup, passing over backends that this build of lc0 lacks."""
    rates = {}
    for setup in setups:
        try:
            rates[setup] = measure(setup)
            print(f"  {setup}: {rates[setup]:,.0f}", file=sys.stderr)
        except EngineError as error:
            print(f"  {setup} failed: {error}", file=sys.stderr)
    if not rates:
        raise EngineError("lc0 ran with none of its backends")
    return max(rates.items(), key=lambda item: item[1])


def hold(contest: Contest, rounds: int) -> str:
    """Return the contest's row of the table."""
    pairs = [(contest.ours(), contest.theirs()) for _ in range(rounds)]
    ours, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    ratios = [ours / theirs for ours, theirs in pairs]
    cells = [contest.title, f"{ours:,.0f}", contest.rival, f"{theirs:,.0f}"]
    cells += [
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help="default: every row but gpu whose options are given",
    )
    add(
        "--ouzel",
        type=existing_file,
        default=str(OUZEL),
    )
    add("--lc0", type=existing_file, help="the lc0 program")
    add("--lczero", type=existing_file, help="the lczero program, built for the CPU")
    add(
        "--search-net",
        type=existing_file,
        help="a trained protobuf network, such as Maia",
    )
    add("--attention-net", type=existing_file, help="a network such as T1 256x10")
    add("--text-net", type=existing_file, help="a 64x6 network in lczero's text format")
    add(
        "--rounds",
        type=int,
        default=3,
        help="runs of each engine in a row (default: 3)",
    )
    add("--seconds", type=float, default=3.0, help="length of a run (default: 3)")
    options = parser.parse_args()

    def missing(row: str) -> list[str]:
        names = [name for name in ROWS[row][1] if getattr(options, name) is None]
        return [f"--{name.replace('_', '-')}" for name in names]

    for row in options.rows:
        if row not in ROWS:
            parser.error(f"there is no row {row}; choose from {', '.join(ROWS)}")
        if missing(row):
            parser.error(f"the row {row} needs {' and '.join(missing(row))}")
    if not options.rows:
        options.rows = [row for row in ROWS if row != "gpu" and not missing(row)]
    if not options.rows:
        parser.error("give the options of at least one row")
    if options.rounds < 1 or options.seconds < 0.1:
        parser.error("--rounds must be at least 1, and --seconds at least 0.1")
    return options


def main() -> None:
    options = parse_options()
    bench = Bench(options)
    print(
        "| | Ouzel | Against | Its rate | Ratio | Range |\n|---|--:|---|--:|--:|--:|",
        flush=True,
    )
    try:
        for row in options.rows:
            for contest in ROWS[row][0](bench):
                print(hold(contest, options.rounds), flush=True)
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
