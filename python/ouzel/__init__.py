"""Ouzel, a neural-network chess engine: evaluation, search and training data.

>>> import ouzel
>>> network = ouzel.Network()
>>> network.evaluate(["startpos", "startpos moves e2e4 d7d5"]).wdl.shape
(2, 3)
"""

from . import _command, _native
from ._native import Error, built_in_file
from ._network import Batches, Network
from ._results import Batch, Evaluations, Inputs, Line

__all__ = [
    "Batch",
    "Batches",
    "Error",
    "Evaluations",
    "Inputs",
    "Line",
    "Network",
    "built_in_file",
]
__version__ = _native.VERSION

_command.enable_child_processes()
