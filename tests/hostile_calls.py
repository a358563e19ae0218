"""Calls each public function and method of the package with one argument at a time made hostile.

Run by test_python_hostile.py in an empty folder. It prints each call before making it."""

import inspect
import logging
import math
import os
import random
import re
import signal
import sys
import threading
import typing
from contextlib import suppress
from pathlib import Path

import numpy as np
import plumb

EXPECTED = (RuntimeError, TypeError, ValueError, OSError, OverflowError, LookupError, MemoryError)
# Whatever could name a host or a port, or start a cluster, keeps the value that is given here.
OUTWARD = re.compile("url|host|address|(^|_)ports?$|remote|metrics|server|^ray$|cluster")
# These would take long on a good model. Their first argument may be a URL, so it stays too.
SERVING = {"bench", "tune", "serve"}
TRIES = 6
PATIENCE = 2


class Spiteful:
    def refuse(self, *arguments):
        raise ValueError("refused")

    __bool__ = __index__ = __float__ = __iter__ = __fspath__ = __array__ = __len__ = refuse


class FalseArray:
    def __dlpack__(self, **keywords):
        return "no capsule"

    def __dlpack_device__(self):
        return 1, 0


def hostile_values():
    closed, endless = plumb.load("good.onnx"), []
    closed.close()
    endless.append(endless)
    plain = [
        *(None, True, -1, 0, 2**64, -(10**400), 0.5, math.nan, -math.inf, 1j),
        *("", "a\0b", "\ud800", "\udcff", "%s%n" * 2000, b"", b"\xff\0", Path("good.onnx/x")),
        *((), {}, endless, object(), Spiteful(), FalseArray(), closed, lambda: None),
        *(np.zeros((0, 2)), np.ones(3), np.array([None]), np.zeros((1,) * 64), [1] * 65),
    ]
    return plain, [wrap(v) for v in plain for wrap in (lambda v: [v, v], lambda v: {"x": v})] + [
        {key: 1} for key in (None, 1, "\0", "\ud800")
    ] + [{"x": (value, value)} for value in plain]


def good_values():
    x = np.ones((1, 3), np.float32)
    return {
        **dict.fromkeys(("model", "original", "rewritten", "source"), "good.onnx"),
        **dict.fromkeys(("actual", "expected", "data", "outputs", "inputs", "arrays"), {"x": x}),
        "runners": ["ref", "ref:round=none"],
        "runner": "ref",
        "path": "saved.json",
        "name": "y",
        "iterations": 1,
        "check": lambda *arguments: False,
        "run": lambda inputs: inputs,
        "config": {"backend": "Identity"},
    }


def keywords_of(function):
    """Each parameter, with those that `**options` stands for, and whether it must be given."""
    found = {}
    for p in inspect.signature(function).parameters.values():
        if p.kind is not p.VAR_KEYWORD:
            found[p.name] = p
        elif typing.get_args(p.annotation):
            names = getattr(typing.get_args(p.annotation)[0], "__annotations__", ())
            found |= {name: inspect.Parameter(name, p.KEYWORD_ONLY, default=None) for name in names}
    return found


def attempt(label, function, parameters, arguments):
    """What would take long must end at Ctrl-C."""
    print(label, flush=True)
    ordered = [n for n in arguments if parameters[n].kind < inspect.Parameter.KEYWORD_ONLY]
    if not any(parameters[n].kind is inspect.Parameter.VAR_POSITIONAL for n in ordered):
        ordered = [n for n in ordered if parameters[n].kind is inspect.Parameter.POSITIONAL_ONLY]
    keywords = {name: value for name, value in arguments.items() if name not in ordered}
    signal.setitimer(signal.ITIMER_REAL, 10 * PATIENCE)
    impatient = threading.Timer(PATIENCE, os.kill, (os.getpid(), signal.SIGINT))
    impatient.start()
    try:
        return function(*(arguments[name] for name in ordered), **keywords)
    except EXPECTED:
        pass
    except KeyboardInterrupt:
        print(f"STOPPED {label}")
    except Exception as error:
        print(f"UNEXPECTED {label}: {ascii(error):.200}")
    finally:
        impatient.cancel()


def sweep(name, function, seed):
    """Returns what a call with good arguments gave, or None."""
    try:
        parameters = keywords_of(function)
    except ValueError:
        parameters = {"x": inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)}
    good, choice = good_values(), random.Random(f"{seed} {name}")
    usual = {
        key: good.get(key)
        for key, p in parameters.items()
        if p.default is p.empty or key in ("model", "runner", "runners", "iterations")
    }
    if name in SERVING:
        usual[next(iter(parameters))] = Path("absent.onnx")
    for key in list(parameters)[name in SERVING :]:
        for values in () if OUTWARD.search(key) else hostile_values():
            for value in choice.sample(values, TRIES):
                label = f"{name}({key}={ascii(value):.60})"
                made = attempt(label, function, parameters, usual | {key: value})
                with suppress(*EXPECTED):
                    repr(made)
    return attempt(f"{name}()", function, parameters, usual)


def sweep_methods(made, seed):
    for name in sorted(dir(type(made)), key=lambda name: name in ("close", "stop")):
        if name.startswith("_") and name not in ("__call__", "__getitem__", "_repr_html_"):
            continue
        owner = next(kind for kind in type(made).__mro__ if name in vars(kind))
        if owner.__module__.startswith("plumb"):
            member = attempt(f".{name}", lambda name=name: getattr(made, name), {}, {})
            if inspect.ismethod(member):
                sweep(f"{type(made).__name__}.{name}", member, seed)


def main(seed):
    logging.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    seen = set()
    for name in dir(plumb):
        member = getattr(plumb, name) if name[0] != "_" and not OUTWARD.search(name) else None
        # A record or an exception only holds what it is given.
        inert = isinstance(member, type) and issubclass(member, tuple | BaseException)
        if callable(member) and not inert and name != "Server":
            made = sweep(name, member, seed)
            if type(made) not in seen and type(made).__module__.startswith("plumb"):
                seen.add(type(made))
                sweep_methods(made, seed)
                sweep_methods(made, seed + 1)  # Now that it is closed, if it can be.
    print("DONE")


if __name__ == "__main__":
    main(int(sys.argv[1]))
