"""Plays two whole games between two networks through python-chess, as a lichess bot would.

Usage: play_games.py ENGINE NETWORK NETWORK
"""

import logging
import sys
from contextlib import ExitStack

import chess.engine

BOT_OPTIONS: chess.engine.ConfigMapping = {
    "Move Overhead": 100,
    "Threads": 4,
    "Hash": 512,
    "SyzygyPath": "./syzygy/",
    "UCI_ShowWDL": True,
}


class Complaints(logging.Handler):
    """python-chess only logs standard error, and the lines that it cannot understand."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def play(board: chess.Board, players: list[chess.engine.SimpleEngine]) -> str:
    """Plays to the end, with `players[0]` as White, and returns the result."""
    game = object()
    limit = chess.engine.Limit(nodes=12, white_clock=600, black_clock=600)
    while not board.is_game_over(claim_draw=True):
        player = players[board.ply() % 2]
        answer = player.play(board, limit, game=game, info=chess.engine.INFO_ALL)
        assert answer.move is not None and board.is_legal(answer.move), board.fen()
        assert answer.info["pv"][0] == answer.move, answer
        assert "score" in answer.info, answer
        assert answer.info["wdl"].relative.total() == 1000, answer
        board.push(answer.move)
    return board.result(claim_draw=True)


def main() -> None:
    binary, *networks = sys.argv[1:]
    handler = Complaints()
    chess.engine.LOGGER.addHandler(handler)
    with ExitStack() as stack:
        players = []
        for network in networks:
            engine = chess.engine.SimpleEngine.popen_uci(binary, timeout=60)
            stack.enter_context(engine)
            engine.configure({**BOT_OPTIONS, "WeightsFile": network, "Backend": "cpu"})
            status = engine.analyse(chess.Board(), chess.engine.Limit(nodes=1))
            assert f"using {network}" in status["string"], status
            players.append(engine)

        for board in [chess.Board(), chess.Board.from_chess960_pos(300)]:
            print(play(board, players), "after", board.ply(), "plies")
            players.reverse()

        mated = chess.Board("8/8/kQ6/3P4/8/8/1K3B2/3R4 b - - 5 54")
        verdict = players[0].analyse(mated, chess.engine.Limit(nodes=10))
        assert verdict["score"].relative == chess.engine.Mate(0), verdict
        for player in players:
            player.quit()
    # The bot's stock folder of tablebases is absent, which each engine says once.
    warning = "stderr >> cannot read tablebases in ./syzygy/"
    assert [warning in line for line in handler.lines] == [True, True], handler.lines


if __name__ == "__main__":
    main()
