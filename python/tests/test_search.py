import itertools
import os
import signal
import threading

import pytest
from conftest import board_after, random_boards, run_python, unix_only

import ouzel

MATE_IN_ONE = "6k1/5ppp/8/8/8/8/8/R5K1 w"
STALEMATE = "7k/5Q2/6K1/8/8/8/8/8 b"


def test_a_search_gives_its_best_lines(network):
    best, second = network.search(MATE_IN_ONE, visits=50)
    assert (best.moves, best.mate, best.wdl) == (["a1a8"], 1, (1, 0, 0))
    assert second.moves[0] != "a1a8"
    board = board_after("e2e4 e7e5 g1f3 d8g5")
    best = network.search(board, visits=100)[0]
    assert best.moves[0] == "f3g5" and best.centipawns > 200 and best.visits > 1
    assert network.search(board, seconds=0.05)[0].moves[0] == "f3g5"


def test_many_searches_keep_their_order(network):
    boards = list(random_boards(1, 1))
    *found, mate, none = network.search_many(
        [*boards, MATE_IN_ONE, STALEMATE], visits=20
    )
    assert (mate[0].mate, none) == (1, [])
    for board, lines in zip(boards, found, strict=True):
        for move in lines[0].moves:
            board.push_uci(move)


def test_a_bad_search_is_named(network):
    for position, limits, cause in [
        (STALEMATE, {}, "no legal move"),
        ("startpos", {"visits": 0}, "visits must be from 1"),
        ("startpos", {"seconds": float("nan")}, "seconds must be at least 0"),
        ("startpos", {"visits": 1, "seconds": 1}, "not both"),
    ]:
        with pytest.raises(ouzel.Error, match=cause):
            network.search(position, **limits)
    with pytest.raises(TypeError, match="visits must be a whole number"):
        network.search_many([], visits=1.5)


def test_missing_tablebases_give_a_warning(tmp_path):
    network = ouzel.Network(backend="cpu", built_in="small", syzygy_path=tmp_path)
    for search in [network.search, network.search_many]:
        with pytest.warns(RuntimeWarning, match="there are no tablebases"):
            search("startpos", visits=2)


@pytest.mark.parametrize(
    "endless",
    [
        lambda network: network.search("startpos", seconds=float("inf")),
        lambda network: network.search_many(["startpos"] * 3, visits=2**40),
        lambda network: network.evaluate(itertools.repeat("startpos")),
    ],
    ids=["search", "search_many", "evaluate"],
)
def test_ctrl_c_stops_the_work_and_leaves_the_network_usable(network, endless):
    ctrl_c = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        endless(network)
    assert network.search(MATE_IN_ONE, visits=50)[0].mate == 1


@unix_only
def test_a_forked_process_is_refused_and_not_left_waiting():
    code = """if True:
        import os, ouzel
        network = ouzel.Network(backend="cpu", built_in="small", hash=8)
        network.search("startpos", visits=2)
        if os.fork() == 0:
            print(network.encode("startpos").planes.shape)
            try:
                network.search("startpos", visits=9)
            except ouzel.Error as error:
                print(error)
        else:
            assert os.wait()[1] == 0
    """
    output = run_python(code, env=os.environ | {"PYTHONWARNINGS": "ignore"})
    assert "(1, 64, 8, 8)" in output and "before a fork" in output


def test_odds_play_leaves_the_scores_of_many_searches_true():
    network = ouzel.Network(
        built_in="small",
        backend="cpu",
        odds_play=True,
        contempt_mode="white_side_analysis",
    )
    without_queen = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNB1KBNR w KQkq - 0 1"
    [[line]] = network.search_many([without_queen], visits=20)
    assert line.centipawns < -400
