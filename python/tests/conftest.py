"""These test the installed package. Of the checkout they read only data, examples, the manual and a C file."""

import os
import random
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import chess
import pytest

import ouzel

ROOT = Path(__file__).resolve().parents[2]
CHUNK = ROOT / "tests/golden/chunks/lc0-v6-maia-1900.gz"
TINY_NETWORK = ROOT / "tests/golden/se-conv-wdl-castling.pb.gz"
COMMAND = Path(sysconfig.get_path("scripts")) / "ouzel"
TIMEOUT = 300

unix_only = pytest.mark.skipif(os.name != "posix", reason="needs Unix")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["OUZEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def heed_ctrl_c():
    """A shell starts its background jobs with Ctrl-C ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def network(own_cache):
    return ouzel.Network(built_in="small", backend="cpu", multipv=2, hash=16)


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_python(code, *args, **options):
    return run(sys.executable, "-c", code, *args, **options)


def random_boards(seed, games, chess960=False):
    """Positions of all phases. Pieces often step back, so that there are repetitions."""
    rng = random.Random(seed)
    for _ in range(games):
        number = rng.randrange(960)
        board = chess.Board.from_chess960_pos(number) if chess960 else chess.Board()
        while board.ply() < 120 and (moves := list(board.legal_moves)):
            if rng.random() < 0.2:
                yield board.copy()
            own = board.move_stack[-2:-1]
            back = [m for m in moves if own and m.to_square == own[0].from_square]
            special = [m for m in moves if board.is_castling(m) or m.promotion]
            special += board.generate_legal_ep()
            board.push(rng.choice(special or (rng.random() < 0.7 and back) or moves))


def as_text(board):
    fen = board.root().fen(shredder=board.chess960, en_passant="fen")
    return f"{fen} moves {' '.join(move.uci() for move in board.move_stack)}"


def board_after(moves):
    board = chess.Board()
    for move in moves.split():
        board.push_uci(move)
    return board
