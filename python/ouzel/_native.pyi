from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Self, TypeAlias, final

from chess import Board
from numpy.typing import NDArray

__all__ = [
    "VERSION",
    "Batches",
    "Error",
    "Network",
    "built_in_file",
    "enable_child_processes",
    "run",
]

_Array: TypeAlias = NDArray[Any]
_Position: TypeAlias = str | Board
_Positions: TypeAlias = _Position | Iterable[_Position]
_Line: TypeAlias = tuple[list[str], tuple[float, float, float], int, int | None, int]

VERSION: str

class Error(Exception): ...

@final
class Network:
    def __new__(cls, options: Sequence[tuple[str, str]]) -> Self: ...
    def description(self) -> str: ...
    def shape(self) -> str: ...
    def take_warnings(self) -> list[str]: ...
    def evaluate(self, positions: _Positions) -> list[_Array]: ...
    def encode(self, positions: _Positions) -> tuple[list[_Array], _Array]: ...
    def search_visits(
        self, position: _Position, visits: int
    ) -> tuple[list[_Line], list[str]]: ...
    def search_seconds(
        self, position: _Position, seconds: float
    ) -> tuple[list[_Line], list[str]]: ...
    def search_many(self, positions: _Positions, visits: int) -> list[list[_Line]]: ...
    def batches(
        self,
        paths: Sequence[str | PathLike[str]],
        size: int,
        seed: int,
        threads: int,
        window: int | None,
    ) -> Batches: ...

@final
class Batches:
    def positions(self) -> int: ...
    def take_warnings(self) -> list[str]: ...
    def take(self) -> tuple[list[_Array], list[_Array]]: ...

def built_in_file(name: str) -> bytes: ...
def enable_child_processes(command: Sequence[str]) -> None: ...
def run(args: Sequence[str]) -> int: ...
