"""Checks with python-chess that `ouzel analyse` kept all of each game and evaluated every move.

Usage: compare_annotations.py ORIGINAL ANALYSED [ORIGINAL ANALYSED ...]
"""

import io
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import chess.pgn

EVAL = re.compile(r"\[%eval (#-?\d+|-?\d+\.\d\d)\]")


def games(path: str) -> Iterator[chess.pgn.Game]:
    content = Path(path).read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252")
    stream = io.StringIO(text, newline=None)
    while (game := chess.pgn.read_game(stream)) is not None:
        yield game


def remarks(node: chess.pgn.GameNode) -> str:
    text = " ".join([*getattr(node, "starting_comments", []), *node.comments])
    return " ".join(re.sub(r"\[%eval[^\]]*\]", "", text).split())


def check(original: chess.pgn.Game, analysed: chess.pgn.Game) -> None:
    assert original.headers.items() <= analysed.headers.items(), analysed.headers
    nodes: list[tuple[chess.pgn.GameNode, chess.pgn.GameNode]] = [(original, analysed)]
    for old, new in nodes:
        assert remarks(old) in remarks(new), (remarks(old), remarks(new))
        assert old.nags <= new.nags, original.headers
        kept = new.variations[: len(old.variations)]
        assert [it.move for it in old.variations] == [it.move for it in kept]
        nodes.extend(zip(old.variations, kept))
    if original.errors or original.headers.variant().uci_variant != "chess":
        return
    assert not analysed.errors, analysed.errors
    if all(original.mainline_moves()):
        for node in analysed.mainline():
            assert len(EVAL.findall(" ".join(node.comments))) == 1


def main() -> None:
    logging.disable()
    for original, analysed in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        print(original, file=sys.stderr)
        for pair in zip(games(original), games(analysed), strict=True):
            check(*pair)


if __name__ == "__main__":
    main()
