"""The `ferroclip` command, and `python -m ferroclip`."""

import signal
import sys

from ._native import run_program


def main() -> int:
    # Python's handler would only make a note of Ctrl-C, for when the program has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_program(["ferroclip", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
