"""Usage: resave.py RESULTS.npz OUT.json

Writes the results as Polygraphy's JSON with Polygraphy, and the .npz again with NumPy, so that no
benchmark reads a file that Plumb laid out to suit itself.
"""

import sys

import numpy as np
from polygraphy.comparator import RunResults

if __name__ == "__main__":
    arrays = dict(np.load(sys.argv[1]))
    np.savez(sys.argv[1], **arrays)
    results = RunResults()
    results.add([arrays], runner_name=sys.argv[1])
    results.save(sys.argv[2])
