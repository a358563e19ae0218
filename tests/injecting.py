"""Sweeping faults over a command line, with the programs of tests/injector."""

import ctypes
import io
import mmap
import os
import re
import select
import shlex
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

ALLOCATION, WRITE = range(2)
FAIL, KILL, CUT = range(3)
WHOLE_STACK = 64
# An allocation fails if one call on its stack is new, and a write if the whole stack is. With
# FAULT_SWEEP, each distinct stack fails, or every single operation.
THOROUGH = os.environ.get("FAULT_SWEEP")
CHAINS = {"stacks": WHOLE_STACK, "all": 0}


class Injection(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("place", "effect")),
        *((name, ctypes.c_long) for name in ("program", "cut_size")),
        ("cut_path", ctypes.c_char * 256),
        *((name, ctypes.c_long) for name in ("blocks", "handles", "chain", "lasts", "skip")),
        *((name, ctypes.c_long) for name in ("passed", "struck_at")),
        ("stack", ctypes.c_uint64 * WHOLE_STACK),
        ("known", ctypes.c_uint32 * (1 << 17)),
    )


@dataclass
class Outcome:
    code: int
    printed: str
    files: dict
    leaked: tuple
    litter: list  # What is left in TMPDIR.
    seen: object  # By `meanwhile`.


def read_files():
    found = {}
    for root, _, names in os.walk("."):
        for name in names:
            with open(path := f"{root}/{name}"[2:], "rb") as file:
                found[path] = file.read()
    return found


class Sweep:
    """Runs commands in the folder `work`, which holds the same files before each run.

    The commands of one sweep share what has been failed, so what they have in common fails once.
    """

    def __init__(self, plumb, place, effect=FAIL, lasts=False):
        self.program = plumb.build / "bin/injected-plumb"
        self.home = Path.cwd()
        self.tmp, self.printed = self.home / "tmp", self.home / "printed"
        with open("injection", "w+b") as file:
            file.truncate(ctypes.sizeof(Injection))
            self.shared = Injection.from_buffer(mmap.mmap(file.fileno(), 0))
        self.shared.place, self.shared.effect, self.shared.lasts = place, effect, lasts
        self.shared.chain = CHAINS.get(THOROUGH, 1 if place == ALLOCATION else WHOLE_STACK)
        self.env = plumb.env | {
            "INJECTION": str(self.home / "injection"),
            "PRINTED": str(self.printed),
            "TMPDIR": str(self.tmp),
            "PLUMB_THREADS": "1",
        }
        self.tmp.mkdir(exist_ok=True)
        Path("work/old").mkdir(parents=True)
        os.chdir("work")
        self.before, self.folders, self.now = {}, set(), {}

    def keep(self):
        """Make the files that are there now those that each run starts with."""
        self.before = self.now = read_files()
        self.folders = {root for root, _, _ in os.walk(".")}

    def restore(self):
        for path in self.now.keys() - self.before.keys():
            os.unlink(path)
        for root, _, _ in os.walk(".", topdown=False):
            if root not in self.folders:
                os.rmdir(root)
        for path, content in self.before.items():
            if self.now.get(path) != content:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).unlink(missing_ok=True)
                Path(path).write_bytes(content)
        self.now = self.before
        for name in os.listdir(self.tmp):
            shutil.rmtree(self.tmp / name)

    def run(self, skip=1 << 60, meanwhile=None):
        """Run the command once more, by default with no fault."""
        shared = self.shared
        shared.skip = skip
        shared.passed = shared.struck_at = shared.blocks = shared.handles = shared.program = 0
        self.printed.write_bytes(b"")
        os.write(self.forks.stdin.fileno(), b"r")
        seen = meanwhile(self) if meanwhile else None
        code = self.forks.stdout.readline()
        assert code, "a process that the command started has outlived it"
        self.now = read_files()
        printed = self.printed.read_text(errors="replace")
        leaked = shared.blocks, shared.handles
        return Outcome(int(code), printed, self.now, leaked, os.listdir(self.tmp), seen)

    def has_ended(self, seconds):
        return bool(select.select([self.forks.stdout], [], [], seconds)[0])

    def over(self, line, judge, meanwhile=None):
        """Call `judge(outcome, clean)` for each fault, where `clean` is the outcome with none.

        Whatever the command saves in the folder `old` takes the place of an old file. Afterwards
        the files are as the command leaves them, for the next one.
        """
        command = [self.program, *shlex.split(line)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.keep()
        with subprocess.Popen(command, env=self.env, **pipes) as self.forks:
            clean = self.run(meanwhile=meanwhile)
            assert clean.code in (0, 1) and not clean.litter, clean.printed
            self.restore()
            for path in clean.files.keys() - self.before.keys():
                if path.startswith("old/"):
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    Path(path).write_bytes(b"old")
            self.keep()
            skip = count = 0
            while True:
                self.restore()
                outcome = self.run(skip, meanwhile)
                skip, stack = self.shared.struck_at, list(self.shared.stack)
                if not skip:
                    break
                count += 1
                try:
                    judge(outcome, clean)
                except AssertionError as error:
                    error.add_note(f"plumb {line}\nexited with {outcome.code}:\n{outcome.printed}")
                    error.add_note(f"Operation {skip} was struck, in\n{self.trace(stack)}")
                    raise
        return count

    def trace(self, stack):
        command = ["addr2line", "-fipse", self.program, *map(hex, stack[: stack.index(0)])]
        return subprocess.run(command, capture_output=True, text=True).stdout


def timeless(content):
    """Without numbers, since times are among them."""
    text = content if isinstance(content, bytes) else content.encode()
    if text.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(text)) as archive:
            text = b"".join(map(archive.read, archive.namelist()))
    return re.sub(rb"[\d.]+(e-?\d+)?", b"0", text)
