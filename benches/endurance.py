#!/usr/bin/env python3
"""Analyse with a small Hash for a long time, and show that memory levels off. Needs Linux.

It then times `stop`, and a short search of an unrelated position straight after it.
"""

from __future__ import annotations

import argparse
import os
import shlex
import time
from pathlib import Path

from versus import OUZEL, POSITIONS, existing_file, last_number, read_until, send, start

ROWS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ouzel", type=existing_file, default=str(OUZEL))
    add("--flags", default="", help="added to Ouzel's flags")
    add("--hash", type=int, default=64, help="in megabytes (default: 64)")
    add("--seconds", type=float, default=600, help="of analysis (default: 600)")
    options = parser.parse_args()
    command = [options.ouzel, f"--hash={options.hash}", *shlex.split(options.flags)]
    with start(command, sorted(os.sched_getaffinity(0))) as engine:
        send(engine, "uci\nisready")
        read_until(engine, "readyok")
        send(engine, f"position {POSITIONS[0]}\ngo infinite")
        print("| Seconds | Nodes | hashfull | Resident MB |\n|--:|--:|--:|--:|")
        began = time.monotonic()
        for row in range(1, ROWS + 1):
            info = read_until(engine, "info depth")
            while time.monotonic() - began < options.seconds * row / ROWS:
                info = read_until(engine, "info depth")
            status = Path(f"/proc/{engine.pid}/status").read_text()
            cells = [
                time.monotonic() - began,
                last_number(r" nodes (\d+)", info),
                last_number(r" hashfull (\d+)", info),
                last_number(r"VmRSS:\s+(\d+)", [status]) / 1024,
            ]
            print(f"| {' | '.join(f'{cell:,.0f}' for cell in cells)} |", flush=True)
        for lines in ["stop", f"position {POSITIONS[2]}\ngo movetime 100"]:
            began = time.monotonic()
            send(engine, lines)
            read_until(engine, "bestmove")
            milliseconds = 1000 * (time.monotonic() - began)
            print(f"`{lines.splitlines()[-1]}` took {milliseconds:.1f} ms")


if __name__ == "__main__":
    main()
