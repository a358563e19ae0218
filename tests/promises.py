"""What a release promises to programs, as lists of lines that a later release may only add to.

Usage: promises.py   records this version's in tests/released, beside its program and module.
"""

import functools
import inspect
import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import get_args

from elftools.elf.elffile import ELFFile
from piping import plumb as package
from support import BUILDS, DIGITS, ROOT, SAMPLES, Plumb, i64, model

RELEASED = ROOT / "tests/released"
VERSION = package.__version__.rpartition(".")[0]


def output_of(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def header():
    """All public headers as one, without comments."""
    parts = {}

    def add(name):
        if name in parts:
            return
        text = (ROOT / "include" / name).read_text()
        for needed in re.findall(r'#include "(.*)"', text):
            add(needed)
        unneeded = r'/\*.*?\*/|#include "[^\n]*|#ifdef __cplusplus.*?#endif'
        parts[name] = re.sub(unneeded, "", text, flags=re.S)

    for file in sorted((ROOT / "include/plumb").glob("*.h")):
        add(f"plumb/{file.name}")
    return [line.rstrip() for line in "".join(parts.values()).splitlines() if line.strip()]


def attribute(entry, name, default=None):
    value = entry.attributes[f"DW_AT_{name}"].value if f"DW_AT_{name}" in entry.attributes else None
    return default if value is None else value.decode() if isinstance(value, bytes) else value


def type_of(entry):
    return entry.get_DIE_from_attribute("DW_AT_type") if attribute(entry, "type") else None


def spelt(entry):
    if entry is None:
        return "void"
    if attribute(entry, "name"):
        return attribute(entry, "name")
    inner, parts = spelt(type_of(entry)), list(entry.iter_children())
    match entry.tag.removeprefix("DW_TAG_").removesuffix("_type"):
        case "pointer":
            return f"{inner}*"
        case "const" | "volatile" as qualifier:
            return f"{inner} {qualifier}"
        case "array":
            return inner + "".join(f"[{attribute(p, 'upper_bound', -1) + 1}]" for p in parts)
        case "subroutine":
            kinds = [spelt(type_of(p)) if type_of(p) else "..." for p in parts]
            return f"{inner}({', '.join(kinds)})"
        case "enumeration":
            return "enum"
        case _:
            return "{" + "; ".join(member(part) for part in parts) + "}"


def member(entry):
    offset = attribute(entry, "data_member_location", 0)
    return f"{attribute(entry, 'name', '')} at {offset}: {spelt(type_of(entry))}"


@functools.cache
def declarations(text):
    """A header as the compiler sees it: signatures, offsets, sizes, and the values of constants."""
    functions = re.findall(r"^PLUMB_API[^;]*?\b(plumb_\w+)\(", text, re.M)
    probe = text + "".join(f"\n__typeof__({name}) *address_of_{name};" for name in functions)
    flags = ["-g", "-fno-eliminate-unused-debug-types", "-shared", "-nostdlib", "-xc", "-"]
    output_of("cc", "-o", "probe.so", *flags, stdin=probe)
    found = set(re.findall(r"^#define (PLUMB_(?!VERSION)\w+ [-(\d].*)$", text, re.M))
    with open("probe.so", "rb") as file:
        (unit,) = ELFFile(file).get_dwarf_info().iter_CUs()
        for entry in unit.iter_DIEs():
            name = attribute(entry, "name", "")
            if name.startswith("address_of_"):
                found.add(f"{name.removeprefix('address_of_')}: {spelt(type_of(type_of(entry)))}")
            elif entry.tag == "DW_TAG_enumerator":
                found.add(f"{name} = {attribute(entry, 'const_value')}")
            elif entry.tag == "DW_TAG_typedef" and name.startswith("plumb_"):
                found |= layout(name, type_of(entry), text)
    return found


def layout(name, entry, text):
    """A struct may grow if it says its own size, or if a function hands out one at a time."""
    if entry.tag != "DW_TAG_structure_type":
        return {f"{name} is {spelt(entry)}"}
    members = [member(part) for part in entry.iter_children()]
    handed_out = re.search(rf"^PLUMB_API const {name} \*", text, re.M)
    if members and not members[0].startswith("size at") and not handed_out:
        members.append(f"sizeof {attribute(entry, 'byte_size')}")
    return {name, *(f"{name}.{line}" for line in members)}


def symbols(plumb):
    lines = output_of("nm", "-D", "--defined-only", "-j", plumb.build / "lib/libplumb.so")
    return {line for line in lines.split() if "@" in line}


def flags(plumb):
    found = set()
    for command in re.findall(r"^  ([a-z]\S*(?: \S+)?)  +[A-Z]", plumb("--help"), re.M):
        for names in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", plumb(f"{command} --help"), re.M):
            found |= {f"{command} {name}" for name in names.split(", ")}
    return found


def parameters(name, function):
    """A parameter that may be given by place keeps its place. One with a default keeps that."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    for place, p in enumerate(signature.parameters.values()):
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{name}({place}: {p.name})"
        elif p.kind == p.VAR_KEYWORD and "Unpack" in str(p.annotation):
            hint, scope = p.annotation, vars(inspect.getmodule(function))
            (keywords,) = get_args(eval(hint, scope) if type(hint) is str else hint)
            yield from (f"{name}({key}=...)" for key in keywords.__annotations__)
        elif p.default is p.empty:
            yield f"{name}({p.replace(annotation=p.empty)})"
        if p.default is not p.empty:
            plain = isinstance(p.default, None | int | float | str | tuple)
            yield f"{name}({p.name}={repr(p.default) if plain else '...'})"


def python(_plumb):
    found = set()

    def add(name, value):
        found.add(name)
        if inspect.ismodule(value):
            for inner in value.__all__:
                add(f"{name}.{inner}", getattr(value, inner))
        elif callable(value):
            found.update(parameters(name, value))
        if inspect.isclass(value):
            for base in value.__mro__:
                public = base.__module__ == "builtins" or base.__name__ in package.__all__
                if public and base not in (object, value):
                    found.add(f"{name} is {base.__name__}")
                if base.__module__.startswith("plumb"):
                    own = vars(base)
                    for inner in {*own, *own.get("__annotations__", ())}:
                        if not inner.startswith("_"):
                            found.add(f"{name}.{inner}")
                            found.update(parameters(f"{name}.{inner}", own.get(inner)))

    add("plumb", package)
    add("plumb.ray", __import__("plumb.ray").ray)
    return found


def paths_in(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (f"{path}.{key}", *paths_in(inner, f"{path}.{key}"))
    elif isinstance(value, list):
        for inner in value:
            yield from paths_in(inner, f"{path}[]")


def keys(plumb):
    """Those of each kind of JSON report, from a command that fills its lists."""
    for name, k in (("model.onnx", 300), ("other.onnx", 301)):
        model(
            f"""(float[N, 3] x) => (float[N, 3] y) <float k = {{{k}}}>
            {{ a = Add(x, k)  b = Mul(a, a)  c = Div(b, a)  y = CumSum(c, axis)  z = Neg(x) }}""",
            name,
            axis=i64(0).reshape(()),
        )
    lines = {
        "run": "run model.onnx --ref --runner ref:model=other.onnx --onnx-outputs mark all",
        "lint": "check lint model.onnx --ref",
        "batch": "check batch model.onnx",
        "blame": "debug blame model.onnx --ref --runner ref:model=other.onnx",
        "precision": "debug precision model.onnx --fp16 -o mixed.onnx",
        "engine": f"inspect engine {SAMPLES}/engine-1.plumb",
        "bench": f"bench {DIGITS} --ref --request-count 20",
        "tune": f"report {SAMPLES}/study-1.json",
    }
    return {
        f"{kind} {path}"
        for kind, line in lines.items()
        for path in paths_in(plumb.report(line, (0, 1)))
    }


LISTS = {listing.__name__: listing for listing in (symbols, flags, python, keys)}


def record():
    folder = RELEASED / VERSION
    folder.mkdir(exist_ok=True)
    (folder / "header.txt").write_text("\n".join(header()) + "\n")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name, listing in LISTS.items():
            lines = sorted(listing(Plumb(BUILDS[0])))
            Path(folder, f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    record()
