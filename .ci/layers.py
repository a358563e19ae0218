"""Check the rules of docs/architecture.md that a compiler cannot.

A folder includes only those before it in LAYERS, only cli/ prints or exits, only base/ allocates,
writes or folds case (which must not follow the locale), and a module sees only the public headers.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "base",
    "tensor",
    "format",
    "compare",
    "graph",
    "ops",
    "passes",
    "runner",
    "verify",
    "engine",
    "debug",
    "protocol",
    "pipe",
    "serve",
    "measure",
    "tune",
    "report",
    "api",
    "cli",
]
ONLY_IN = {
    "cli": "printf fprintf puts fputs putchar perror exit _exit abort",
    "base": "malloc calloc realloc free strdup strndup asprintf mmap write pwrite fwrite "
    "strcasecmp strncasecmp strcasestr tolower toupper",
}


def faults(path: Path) -> Iterator[str]:
    layer = path.parts[1] if path.parts[0] == "src" else None
    if layer and layer not in LAYERS:
        yield f"src/{layer} is not in the list of layers"
        return
    text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
    allowed = ["plumb", *(LAYERS[: LAYERS.index(layer) + 1] if layer else [])]
    for folder in re.findall(r'#include "([^"/]+)/', text):
        if folder not in allowed and (layer or not (path.parent / folder).is_dir()):
            yield f"it may not include from {folder}/"
    code = re.sub(r'"(\\.|[^"\\\n])*"', "", text)
    for owner, names in ONLY_IN.items():
        for name in names.split():
            if layer and layer != owner and re.search(rf"(?<![\w.>]){name}\(", code):
                yield f"only {owner}/ may call {name}()"


def main() -> int:
    paths = [
        p for root in ("include", "src", "modules", "python") for p in Path(root).rglob("*.[ch]")
    ]
    found = [f"{path}: {fault}" for path in sorted(paths) for fault in faults(path)]
    print("\n".join(found) or f"The layers hold in {len(paths)} files")
    return 1 if found or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
