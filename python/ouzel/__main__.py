"""`python -m ouzel` is the `ouzel` command."""

from ._command import main_without_script

main_without_script()
