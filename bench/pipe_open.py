"""Print the seconds that a pipe takes to open. Usage: pipe_open.py KEY=VALUE..."""

import importlib
import sys
import time

if __name__ == "__main__":
    plumb = importlib.import_module("plumb")
    start = time.perf_counter()
    with plumb.pipe(dict(word.split("=", 1) for word in sys.argv[1:])):
        print(time.perf_counter() - start)
