"""`python -m plumb` is the `plumb` command, with this interpreter for users' scripts."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).resolve().parent
    installed, built = package / "bin/plumb", package.parent.parent / "bin/plumb"
    os.environ.setdefault("PLUMB_PYTHON", sys.executable)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(installed if installed.exists() else built, ["plumb", *sys.argv[1:]])


if __name__ == "__main__":
    main()
