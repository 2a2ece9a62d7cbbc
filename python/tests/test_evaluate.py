import json
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import chess
import chess.variant
import numpy as np
import pytest
from conftest import (
    COMMAND,
    ROOT,
    TINY_NETWORK,
    as_text,
    board_after,
    random_boards,
    run,
)

import ouzel


def assert_same(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_evaluations_are_those_of_the_command():
    boards = [*random_boards(1, 2), *random_boards(2, 1, chess960=True)]
    network = ouzel.Network(TINY_NETWORK, backend="cpu", precision="fp32")
    result = network.evaluate(boards)
    assert result.wdl.shape == (len(boards), 3) and result.wdl.dtype == np.float32
    text = "\n".join(map(as_text, boards))
    lines = run(COMMAND, "eval", "--backend=cpu", "-w", TINY_NETWORK, input=text)
    rows = zip(boards, map(json.loads, lines.splitlines()), *result, strict=True)
    for board, line, (win, draw, loss), moves_left, policy, moves in rows:
        assert (win - loss, draw) == pytest.approx((line["q"], line["d"]), abs=1e-5)
        assert moves_left == pytest.approx(line["m"])
        legal = moves != ""
        assert dict(zip(moves[legal], policy[legal])) == pytest.approx(line["policy"])
        assert set(moves[legal]) == {move.uci() for move in board.legal_moves}
        assert (np.diff(policy) <= 0).all() and not policy[~legal].any()


@pytest.mark.parametrize(
    "name",
    ["legacy-v1.txt", "se-conv-wdl-castling.pb", "se-conv-wdl-canonical-v2.pb", None],
)
def test_a_board_has_the_planes_of_its_whole_game(name, network):
    if name:
        network = ouzel.Network(ROOT / f"tests/golden/{name}.gz", backend="cpu")
    boards = [*random_boards(3, 6), *random_boards(4, 6, chess960=True)]
    assert any(board.is_repetition(2) for board in boards)
    assert_same(network.encode(boards), network.encode(map(as_text, boards)))


def test_history_counts_back_to_a_null_move_or_a_change_by_hand(network):
    board = board_after("e2e4 e7e5 g1f3")
    assert (network.encode(board).planes != network.encode(board.fen()).planes).any()
    board.turn = not board.turn
    assert_same(network.encode(board), network.encode(board.fen()))
    after_null = board_after("e2e4 0000").fen()
    assert_same(
        network.encode([board_after("e2e4 0000 d2d4"), board_after("e2e4 0000")]),
        network.encode([f"{after_null} moves d2d4", after_null]),
    )


def test_castling_rights_are_those_that_python_chess_allows(network):
    board = chess.Board("r2k3r/8/8/8/8/8/8/R2K3R w KQkq - 0 1")
    assert set(network.encode(board).moves[0]) == {m.uci() for m in board.legal_moves}


def test_planes_show_the_side_to_move(network):
    inputs = network.encode(board_after("e2e4"))
    assert inputs.planes.shape == (1, 64, 8, 8) and inputs.planes.flags.writeable
    assert inputs.planes[0, 0, 1].all() and inputs.planes[0, 6, 4, 4] == 1
    assert inputs.indices[inputs.moves == "g8f6"] == chess.G1 << 6 | chess.F3


def test_any_number_of_positions(network):
    def one_board_as_it_changes():
        board = chess.Board()
        for move in ["e2e4", "d7d5"]:
            board.push_uci(move)
            yield board

    result = network.evaluate(one_board_as_it_changes())
    assert_same(result, network.evaluate(map(board_after, ["e2e4", "e2e4 d7d5"])))
    assert result.moves[1, 0] == "e4d5"
    assert network.evaluate([]).wdl.shape == (0, 3)
    assert network.encode([]).planes.shape == (0, 64, 8, 8)
    assert_same(network.evaluate(chess.STARTING_FEN), network.evaluate(chess.Board()))
    many = network.evaluate(np.array(["startpos moves e2e4"] * 600))
    assert many.wdl.shape == (600, 3) and (many.wdl == result.wdl[0]).all()


def test_a_game_that_is_over_has_its_result(network):
    mate = board_after("f2f3 e7e5 g2g4 d8h4")
    result = network.evaluate([mate, "7k/5Q2/6K1/8/8/8/8/8 b"])
    assert result.wdl.tolist() == [[0, 0, 1], [0, 1, 0]]
    assert result.moves.shape == (2, 0)


def test_moves_left_is_nan_without_that_head():
    network = ouzel.Network(ROOT / "tests/golden/legacy-v2.txt.gz", backend="cpu")
    assert math.isnan(network.evaluate("startpos").moves_left[0])


def test_other_threads_run_during_an_evaluation(network):
    """With so long a switch interval, only a release of the GIL lets the other thread in."""
    begun, ran = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: begun.wait() and ran.set())

    def positions():
        begun.set()
        for _ in range(100_000):
            if not ran.is_set():
                yield "startpos"

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        assert len(network.evaluate(positions()).wdl) < 100_000
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_threads_and_generators_can_share_a_network(network):
    boards = list(random_boards(5, 1))
    with ThreadPoolExecutor(4) as pool:
        alone = [result.wdl[0] for result in pool.map(network.evaluate, boards)]
    nested = network.evaluate(b for b in boards if len(network.evaluate(b).wdl))
    np.testing.assert_array_equal(nested.wdl, alone)


@pytest.mark.parametrize(
    ("position", "kind", "cause"),
    [
        ("startpos moves e2e5", ouzel.Error, "position 300: illegal move `e2e5`"),
        ("8/8/8 w", ouzel.Error, "position 300: `8/8/8` is not a FEN board"),
        (chess.Board(None), ouzel.Error, "position 300: .* the board is empty"),
        (chess.variant.AtomicBoard(), ouzel.Error, "not the variant atomic"),
        (None, TypeError, "must be a str or a chess.Board, not NoneType"),
    ],
)
def test_a_bad_position_is_named(network, position, kind, cause):
    for call in [network.evaluate, network.encode, network.search_many]:
        with pytest.raises(kind, match=cause):
            call(["startpos"] * 300 + [position])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"path": "absent.pb.gz"}, "absent.pb.gz"),
        ({"path": ROOT / "LICENSE"}, "LICENSE"),
        ({"colour": "red"}, "No such option: colour"),
        ({"backend": "abacus"}, "one of auto, cpu, opencl"),
        ({"threads": -1}, "Threads.*whole number"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(ouzel.Error, match=cause):
        ouzel.Network(**options)
