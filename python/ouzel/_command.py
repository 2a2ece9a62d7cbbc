"""The `ouzel` command, which runs inside the module so that the package holds one engine."""

import os
import signal
import sys

from . import _native

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def main() -> None:
    # Python's handler would only note a Ctrl-C, for when the engine has returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run(sys.argv))


def main_without_script() -> None:
    """For `python -m` and `python -c`, whose first argument is no name for the help."""
    sys.argv[0] = os.path.join(_FOLDER, "ouzel")
    main()


def enable_child_processes() -> None:
    """Says how to start the command line again, for trials of a driver and for Slurm's jobs."""
    # A frozen application's executable would start the application.
    if not sys.executable or getattr(sys, "frozen", False):
        return
    # The child must find this very package, and nothing in its working folder.
    code = (
        f"import sys; sys.path.insert(0, {os.path.dirname(_FOLDER)!a}); "
        "import ouzel.__main__"
    )
    _native.enable_child_processes([sys.executable, "-P", "-c", code])
