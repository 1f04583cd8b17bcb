"""The `daphne` command. Workers run this file by its path, without `site`."""

import os
import signal
import sys


def main() -> int:
    from daphne import _native

    # Python's handler would only take note, and nothing would look.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["daphne", *sys.argv[1:]])


if __name__ == "__main__":
    if not __package__:
        sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.exit(main())
