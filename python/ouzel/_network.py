"""The public classes. They check their arguments, and leave the work to the native module."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, TypeAlias

from . import _native
from ._native import Error
from ._results import Batch, Evaluations, Inputs, Line

if TYPE_CHECKING:
    from chess import Board

    Path: TypeAlias = str | os.PathLike[str]
    Position: TypeAlias = str | Board
    Positions: TypeAlias = Position | Iterable[Position]

DEFAULT_VISITS = 800


class Network:
    """A network on a device. Every call releases the GIL, and threads can share one.

    A position is a python-chess board, whose moves so far count as its history, or text: a FEN,
    or `startpos` or a FEN with `moves` and UCI moves after it. A board's history goes back to its
    last null move, and is dropped if the board was changed by hand.
    """

    def __init__(self, path: Path | None = None, **options: Path | float) -> None:
        """Loads an Ouzel, lc0 or lczero network file, or the built-in one that suits the device.

        `options` are the engine's UCI options, whose names may be in snake case: `built_in`,
        `backend`, `gpu`, `precision`, `threads`, `multipv`, `hash`, `syzygy_path` and so on.
        """
        if path is not None:
            options["WeightsFile"] = os.fspath(path)
        self._native = _native.Network(
            [(name, _option_text(name, value)) for name, value in options.items()]
        )
        self._process = os.getpid()
        _warn(self._native.take_warnings())

    def __repr__(self) -> str:
        return f"<ouzel.Network {self.description}>"

    @property
    def description(self) -> str:
        """Says which network runs on which device, and why a GPU was passed over."""
        return self._native.description()

    @property
    def shape(self) -> str:
        """The architecture, such as `64-rrerere-4h` or `128x10`."""
        return self._native.shape()

    def evaluate(self, positions: Positions) -> Evaluations:
        """Runs the network once on each position. Checkmate and stalemate get their result."""
        _refuse_fork(self._process)
        evaluations = Evaluations(*self._native.evaluate(positions))
        _warn(self._native.take_warnings())
        return evaluations

    def encode(self, positions: Positions) -> Inputs:
        """The input planes and the legal moves' indices, in this network's input format."""
        (planes, indices, legal), moves = self._native.encode(positions)
        return Inputs(planes, indices, legal, moves)

    def search(
        self,
        position: Position,
        *,
        visits: int | None = None,
        seconds: float | None = None,
    ) -> list[Line]:
        """Puts all threads on one position, and returns up to `multipv` lines, best first.

        Give `visits` or `seconds`; with neither, the search has 800 visits. The tree is kept for
        the next call, even after Ctrl-C, and its visits count towards the limit.
        """
        _refuse_fork(self._process)
        if seconds is None:
            limit = _whole("visits", DEFAULT_VISITS if visits is None else visits, 1)
            lines, notes = self._native.search_visits(position, limit)
        elif visits is not None:
            raise Error("give visits or seconds, not both")
        elif seconds >= 0:
            lines, notes = self._native.search_seconds(position, seconds)
        else:
            raise Error(f"seconds must be at least 0, not {seconds}")
        _warn(notes)
        return [Line(*line) for line in lines]

    def search_many(
        self, positions: Positions, *, visits: int = DEFAULT_VISITS
    ) -> list[list[Line]]:
        """Searches positions side by side, each from an empty tree, in shared batches.

        Each gets up to `multipv` lines, best first; checkmate and stalemate get none. The trees
        take up to 2 GiB together, whatever `hash` is.
        """
        _refuse_fork(self._process)
        found = self._native.search_many(positions, _whole("visits", visits, 1))
        _warn(self._native.take_warnings())
        return [[Line(*line) for line in lines] for lines in found]

    def batches(
        self,
        data: Path | Iterable[Path],
        size: int = 1024,
        *,
        seed: int = 0,
        threads: int = 0,
        window: int | None = None,
    ) -> Batches:
        """Endless training batches, in this network's input format, from what `ouzel fit` reads.

        Samples are drawn as `fit` draws them: at random with replacement, some mirrored, and some
        without their history. No game is held out. `threads` is by default one a core, up to
        eight. `window` is the most positions in memory, as for `fit`; larger data streams through.
        """
        batches = self._native.batches(
            [data] if isinstance(data, str | os.PathLike) else list(data),
            _whole("size", size, 1),
            _whole("seed", seed, 0),
            _whole("threads", threads, 0),
            None if window is None else _whole("window", window, 1),
        )
        _warn(batches.take_warnings())
        return Batches(batches)


class Batches:
    """An endless iterator of `Batch`es, which background threads keep ready."""

    def __init__(self, native: _native.Batches) -> None:
        self._native = native
        self._process = os.getpid()

    @property
    def positions(self) -> int:
        """The positions in memory. If the data fits the window, that many samples are an epoch."""
        _refuse_fork(self._process)
        return self._native.positions()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        _refuse_fork(self._process)
        inputs, targets = self._native.take()
        _warn(self._native.take_warnings())
        return Batch(*inputs, *targets)


def _option_text(name: str, value: Path | float) -> str:
    if value is None:
        raise TypeError(f"{name} cannot be None; leave it out for its default")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _whole(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value < 2**64:
        raise Error(f"{name} must be from {least} to 2**64 - 1, not {value}")
    return operator.index(value)


def _refuse_fork(process: int) -> None:
    """A forked process has neither the threads nor the device, and would wait for ever."""
    if os.getpid() != process:
        raise Error(
            "this object comes from before a fork; make one in each process that needs it"
        )


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
