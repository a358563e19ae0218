"""Calls each public function and method of the package with one argument at a time made hostile.

test_python_hostile.py runs it in a folder with good.onnx. It prints each call before making it.
Usage: hostile_calls.py SEED TRIES [FUNCTION...], where 100 tries use every value."""

import faulthandler
import inspect
import logging
import math
import os
import random
import re
import signal
import sys
import threading
import warnings
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import plumb.testing
from plumb import records

EXPECTED = (RuntimeError, TypeError, ValueError, OSError, OverflowError, LookupError, MemoryError)
# Whatever could name a host, a port or a process, or start a cluster, keeps the value given here.
OUTWARD = re.compile("url|host|address|(^|_)ports?$|remote|metrics|server|^(ray|process)$|cluster")
# Without their first argument these could look for a server, so it stays too.
SERVING = {"bench", "tune", "serve"}
INTERRUPT_S, HUNG_S = 1, 90
X = np.ones((1, 3), np.float32)
RECORD = records.Record("perf_throughput", 1)
FIGURES = records.Aggregator([RECORD])
PERF_CSV = "Concurrency,Inferences/Second\n1,2\n"
# Wherever there is such a parameter,
USUAL = {
    "model": "good.onnx",
    "runner": "ref",
    "runners": ["ref", "ref:round=none"],
    "iterations": 1,
    "threads": 1,
}
# where it must be given,
NEEDED = {
    **dict.fromkeys(("actual", "expected", "data", "outputs", "inputs", "arrays"), {"x": X}),
    "check": lambda *candidate: False,
    "cls": object,
    "config": {"backend": "Identity"},
    "decide": lambda request: plumb.Status.Run,
    "key": float,
    "name": "w",
    "path": "saved.json",
    "record": RECORD,
    "records": FIGURES,
    "replay": "tactics.json",
    "request": {"data": 1},
    "run": lambda inputs: inputs,
    "sources": {"x": X},
    **dict.fromkeys(("tag", "type", "types"), RECORD.type.tag),
    "text": PERF_CSV,
    "until": 2,
    "value": 1,
}
# and for one function.
SPECIAL = {
    "Aggregator.filter": {"types": RECORD.type, "predicates": [bool]},
    "Engine.save": {"path": "saved.plumb"},
    "bench": {"request_count": 4, "max_trials": 1},
    "check_batch": {"val_range": (-2, -1)},
    "debug_build": {"runners": ["ref", "cpu:threads=1"], "until": 1},
    "diff_tactics": {"good": "tactics.json", "bad": "tactics.json"},
    "extract": {"outputs": "t"},
    "insert": {"op": "Abs", "inputs": "t", "outputs": "t"},
    "inspect_engine": {"engine": "good.plumb"},
    "load_data": {"path": "data.npz"},
    "load_engine": {"path": "good.plumb"},
    "load_results": {"path": "data.npz"},
    "match_plugins": {"plugin_dir": "plugins"},
    "parse_toml": {"path": "pipe.toml"},
    "precision": {"atol": 0.1},
    "records.Aggregator": {"records": [RECORD]},
    "records.read_perf": {"path": "perf.csv"},
    "replace_plugins": {"matches": "config.yaml"},
    "report": {"paths": "study.json"},
    "serve": {"host": "127.0.0.1"},
    "testing.assert_close": {"runner": None, "iterations": None},
    "tune": {"model": "absent.onnx"},  # A search takes too long.
}
# These hand their arguments to the library only when they are used.
USES = {
    "records.Goal": partial(records.Measurement, FIGURES),
    "records.Monitor": lambda monitor: monitor.start().stop(),
    "records.Record": lambda record: records.Aggregator([record, record + record]).aggregate(),
}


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


def make_files():
    np.savez("data.npz", x=X)
    plumb.bench("good.onnx", runner="ref", request_count=4, save_report="study.json")
    engine = plumb.build("good.onnx", threads=1, verify=False, save_tactics="tactics.json")
    engine.save("good.plumb")
    Path("plugins/all").mkdir(parents=True, exist_ok=True)
    plumb.load("good.onnx").save("plugins/all/pattern.onnx")
    plumb.match_plugins("good.onnx", "plugins").save("config.yaml")
    Path("perf.csv").write_text(PERF_CSV)
    Path("pipe.toml").write_text('backend = "Identity"')


def keywords_of(function):
    """Each parameter, with those that `**options` stands for, and whether it must be given."""
    found = {}
    for p in inspect.signature(function).parameters.values():
        if p.kind is not p.VAR_KEYWORD:
            found[p.name] = p
        elif kind := re.fullmatch(r"Unpack\[(\w+)\]", str(p.annotation)):
            names = getattr(inspect.getmodule(function), kind[1]).__annotations__
            found |= {name: inspect.Parameter(name, p.KEYWORD_ONLY, default=None) for name in names}
    return found


def interruptible(call):
    """What would take long must end at Ctrl-C."""
    impatient = threading.Timer(INTERRUPT_S, os.kill, (os.getpid(), signal.SIGINT))
    faulthandler.dump_traceback_later(HUNG_S, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        impatient.start()
        return call()
    finally:
        signal.signal(signal.SIGINT, lambda *frame: None)
        impatient.cancel()
        impatient.join()


def attempt(label, call, patiently=False):
    print(label, flush=True)
    try:
        made = call() if patiently else interruptible(call)
        repr(made)
        if use := USES.get(label.partition("(")[0]):
            use(made)
        return made
    except EXPECTED as error:
        print(f"REFUSED {label}: {error!a:.200}")
    except KeyboardInterrupt:
        print(f"STOPPED {label}")
    except Exception as error:
        failed = isinstance(error, AssertionError) and label.startswith("testing.")
        print(f"{'REFUSED' if failed else 'UNEXPECTED'} {label}: {error!a:.200}")


def bound(function, parameters, arguments):
    kinds = {name: p.kind for name, p in parameters.items() if name in arguments}
    ordered = [name for name, kind in kinds.items() if kind < inspect.Parameter.KEYWORD_ONLY]
    if inspect.Parameter.VAR_POSITIONAL not in kinds.values():
        ordered = [name for name in ordered if kinds[name] is inspect.Parameter.POSITIONAL_ONLY]
    keywords = {name: value for name, value in arguments.items() if name not in ordered}
    return partial(function, *(arguments[name] for name in ordered), **keywords)


def sweep(name, function, seed, tries):
    """Returns what a call with good arguments gave, or None."""
    try:
        parameters = keywords_of(function)
    except ValueError:
        parameters = {"x": inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)}
    choice, kinds = random.Random(f"{seed} {name}"), hostile_values()
    good = {key: NEEDED.get(key) for key, p in parameters.items() if p.default is p.empty}
    good |= {key: USUAL[key] for key in parameters if key in USUAL} | SPECIAL.get(name, {})
    for key in list(parameters)[name in SERVING :]:
        for values in () if OUTWARD.search(key) else kinds:
            for value in choice.sample(values, min(tries, len(values))):
                call = bound(function, parameters, good | {key: value})
                attempt(f"{name}({key}={value!a:.60})", call)
    return attempt(f"{name}()", bound(function, parameters, good), patiently=True)


def sweep_methods(made, seed, tries):
    for name in sorted(dir(type(made)), key=lambda name: name in ("close", "stop")):
        if name.startswith("_") and name not in ("__call__", "__getitem__", "_repr_html_"):
            continue
        owner = next(kind for kind in type(made).__mro__ if name in vars(kind))
        if owner.__module__.startswith("plumb"):
            label = f"{type(made).__name__}.{name}"
            member = attempt(label, partial(getattr, made, name))
            if inspect.ismethod(member) or inspect.isbuiltin(member):
                sweep(label, member, seed, tries)


def is_swept(name):
    """Other classes only hold what they are given, or come from a function."""
    member = getattr(plumb, name)
    made_by_hand = name in ("Runner", "NamedRunner", "Model", "Result", "Engine", "Tensor", "pipe")
    return name[0] != "_" and callable(member) and (made_by_hand or not inspect.isclass(member))


def main(seed, tries, names):
    logging.disable()
    warnings.simplefilter("ignore")
    make_files()
    seen = set()
    of_records = [f"records.{name}" for name in records.__all__ if name != "TYPES"]
    for name in names or [*filter(is_swept, dir(plumb)), "testing.assert_close", *of_records]:
        made = sweep(name, attrgetter(name)(plumb), seed, tries)
        if type(made) not in seen and type(made).__module__.startswith("plumb"):
            seen.add(type(made))
            sweep_methods(made, seed, tries)
            sweep_methods(made, seed + 1, tries)  # Now that it is closed, if it can be.
    print("DONE")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
