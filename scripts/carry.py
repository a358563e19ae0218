"""Copies the conda-forge libraries that an installed Plumb needs into it, with their licences.

cmake/Install.cmake calls this. Each copy gets a name of its own, since a process has one library
of each name, and Python or a runtime may want another build of it.
"""

import argparse
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

CXX = "libstdc++.so.6"
BRIDGE = "libplumb-cxx.so"  # See modules/onednn/bridge/bridge.c.
# A manylinux wheel may count on these.
EVERYWHERE = {CXX, "libgcc_s.so.1", "libz.so.1"}
LICENCE_FILE = r"^share/(licenses/|doc/.*/LICEN[CS]E)"
GPL_TEXTS = [
    Path("/usr/share/common-licenses/GPL-3"),
    Path("/usr/share/licenses/libgcc/COPYING3"),
]
HEADING = """lib/plumb/deps has the libraries of these conda-forge packages, renamed and stripped.
Each package's feedstock says where its source is, and how it was built.
Through libjpeg-turbo, this software is based in part on the work of the Independent JPEG Group.

"""


def has_recent_cxx() -> bool:
    """oneDNN needs the C++ library of GCC 11, which came out before glibc 2.34."""
    version = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return [int(number) for number in version.split(".")[:2]] >= [2, 34]


def without_prefix(data: bytes, prefix: Path) -> bytes:
    """conda writes its prefix into a library, which would then read settings from there."""
    paths = b"|".join(re.escape(os.fsencode(path)) for path in (prefix.resolve(), prefix))
    return re.sub(
        b"(?:%s)[^\0]*" % paths,
        lambda text: re.sub(paths, b"/etc", text[0]).ljust(len(text[0]), b"\0"),
        data,
    )


def without_bridged_version(data: bytes) -> bytes:
    """Makes oneDNN stop asking for CXXABI_1.3.15. auditwheel cannot see that the bridge gives it,
    and would tag the wheel for glibc 2.39. A version is asked for by its name and its ELF hash."""
    if b"\0CXXABI_1.3.15\0" not in data:
        return data
    data = data.replace(b"\0CXXABI_1.3.15\0", b"\0CXXABI_1.3.13\0", 1)
    return data.replace(struct.pack("=IH", 0x0AFD17F5, 0), struct.pack("=IH", 0x0AFD17F3, 0), 1)


class Carrier:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.deps: Path = options.into / "lib/plumb/deps"
        self.sources: dict[str, Path] = {}  # The prefix of each library that was copied.

    def patchelf(self, *arguments: str | Path) -> str:
        return subprocess.check_output([self.options.patchelf, *arguments], text=True)

    def prefix_of(self, name: str) -> Path | None:
        return next((p for p in self.options.prefixes if (p / "lib" / name).exists()), None)

    def carry(self, name: str, new_name: str) -> None:
        prefix = self.prefix_of(name)
        if name in self.sources or not prefix:
            return
        self.sources[name] = prefix
        copy = self.deps / f"{new_name}.new"
        subprocess.run([self.options.strip, "-o", copy, prefix / "lib" / name], check=True)
        data = without_prefix(copy.read_bytes(), prefix)
        changes = ["--set-soname", new_name, "--set-rpath", "$ORIGIN"]
        if name.startswith("libdnnl") and (self.deps / BRIDGE).exists():
            data = without_bridged_version(data)
            changes += ["--replace-needed", CXX, BRIDGE]
            changes += ["--clear-symbol-version", "__cxa_call_terminate"]
        copy.write_bytes(data)
        self.relink(copy, *changes)
        copy.chmod(0o755)
        # A program that is running keeps the old file.
        copy.replace(self.deps / new_name)

    def relink(self, file: Path, *changes: str) -> None:
        """Copies what a file needs, and makes it ask for the copies."""
        for name in self.patchelf("--print-needed", file).split():
            if name not in EVERYWHERE and self.prefix_of(name):
                self.carry(name, f"plumb-{name}")
                changes += ("--replace-needed", name, f"plumb-{name}")
        if changes:
            self.patchelf(*changes, file)

    def copy_licences(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        lines = []
        for prefix in set(self.sources.values()):
            names = [name for name, source in self.sources.items() if source == prefix]
            carried = {f"lib/{(prefix / 'lib' / name).resolve().name}" for name in names}
            for record in prefix.glob("conda-meta/*.json"):
                package = json.loads(record.read_text())
                if not carried.isdisjoint(package["files"]):
                    lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
                    copy_texts(package, prefix, folder / package["name"])
        (folder / "README").write_text(HEADING + "".join(sorted(lines)))


def copy_texts(package: dict[str, Any], prefix: Path, folder: Path) -> None:
    cached = Path(package.get("extracted_package_dir") or prefix, "info/licenses")
    installed = [prefix / file for file in package["files"] if re.search(LICENCE_FILE, file)]
    # GCC's packages hold the exception to the GPL, and not the GPL itself.
    common = GPL_TEXTS if package["license"].startswith("GPL-3.0") else []
    texts = [file for file in (*cached.rglob("*"), *installed, *common) if file.is_file()]
    # SQLite is in the public domain.
    if not texts and package["license"] != "blessing":
        print(f"The package cache has lost the licence of {package['name']}", file=sys.stderr)
    for file in texts:
        folder.mkdir(exist_ok=True)
        shutil.copyfile(file, folder / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, required=True, help="where Plumb is installed")
    parser.add_argument("--from", dest="prefixes", type=Path, nargs="+", required=True)
    parser.add_argument("--loaded", nargs="+", default=[], help="libraries that no file lists")
    parser.add_argument("--patchelf", default="patchelf")
    parser.add_argument("--strip", default="strip")
    options = parser.parse_args()

    carrier = Carrier(options)
    carrier.deps.mkdir(exist_ok=True)
    # The prefix may hold other programs too.
    own = ["bin/plumb", "lib/libplumb.so.*", "lib/plumb/plumb-worker", "lib/plumb/*/cpu.so"]
    for pattern in own:
        for file in options.into.glob(pattern):
            if not file.is_symlink():
                carrier.relink(file)
    for name in options.loaded:
        carrier.carry(name, f"plumb-{name}")
    if not has_recent_cxx():
        for name in (CXX, "libgcc_s.so.1"):
            carrier.carry(name, name)
    carrier.copy_licences(options.into / "share/doc/plumb/third-party")


if __name__ == "__main__":
    main()
