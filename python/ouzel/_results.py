"""What the calls return. `n` counts the positions, and `m` the legal moves of the one with most.

Moves are in UCI's notation, and everything is seen from the side to move.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

# The `ouzel` command should not wait for NumPy to load.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Evaluations(NamedTuple):
    """The network's own view of positions, without search."""

    wdl: NDArray[np.float32]
    """(n, 3): the chances of a win, a draw and a loss."""
    moves_left: NDArray[np.float32]
    """(n,): the plies that the game is expected to last; NaN if the network lacks that head."""
    policy: NDArray[np.float32]
    """(n, m): the probability of each of `moves`, and then zeros."""
    moves: NDArray[np.str_]
    """(n, m): the legal moves, likeliest first, and then empty strings."""


class Line(NamedTuple):
    """What a search has found out about one move."""

    moves: list[str]
    """The move, and the play expected after it."""
    wdl: tuple[float, float, float]
    """The chances of a win, a draw and a loss."""
    centipawns: int
    """On the scale of the option `score_type`, which by default reads as Stockfish's does."""
    mate: int | None
    """The moves to a proven mate; negative if the side to move is the one mated."""
    visits: int
    """The visits that the move has had."""


class Inputs(NamedTuple):
    """Positions as a network sees them."""

    planes: NDArray[np.float32]
    """(n, channels, 8, 8), by rank and then file."""
    indices: NDArray[np.int64]
    """(n, m): each move's policy index, or for a hybrid network its move code, and then zeros."""
    legal: NDArray[np.bool_]
    """(n, m): which of `indices` are moves."""
    moves: NDArray[np.str_]
    """(n, m): those moves, and then empty strings."""


class Batch(NamedTuple):
    """Positions as in `Inputs`, with what a network should say about them."""

    planes: NDArray[np.float32]
    indices: NDArray[np.int64]
    legal: NDArray[np.bool_]
    policy: NDArray[np.float32]
    """(n, m): the probability of each of `indices`."""
    wdl: NDArray[np.float32]
    """(n, 3): the chances of a win, a draw and a loss."""
    moves_left: NDArray[np.float32]
    """(n,): the plies to the end of the game; negative if it was not played out."""
