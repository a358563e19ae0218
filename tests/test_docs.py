"""Every example of the README and the manual is run, among the files of tests/scenes.py."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scenes import SCENES
from serving import Server
from snippets import FENCED, blocks, examples
from support import ROOT

# These need an environment of their own, and are run by the tests of their subject.
ELSEWHERE = {"install.md", "pytorch.md", "ray.md", "tensorflow.md"}
PAGES = [
    str(path.relative_to(ROOT))
    for path in (ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md")))
    if path.name not in ELSEWHERE and examples(path)
]
PORTS = {"8000": "http", "8001": "grpc", "8002": "metrics"}

# Measuring is kept short. The tree is built already, and the targets that run tests are only
# planned, since this is one of those tests.
PRELUDE = f"""set -e -o pipefail
plumb() {{
    case $1 in
    bench) command plumb "$@" --request-count 20 ;;
    tune) command plumb "$@" -d 0.05 --runner onnxrt --run-config-search-max-model-batch-size 2 \\
        --run-config-search-max-instance-count 1 ;;
    *) command plumb "$@" ;;
    esac
}}
make() {{
    case $1 in test* | bench*) set -- --dry-run "$1" -o test-gpu -o bench-gpu ;; esac
    command make -C {shlex.quote(str(ROOT))} -o all "${{@/MODEL=/MODEL=$PWD/}}"
}}
"""


class Reader:
    """Follows one page. For each example a scene may set:

    code: the exit code of its last command. swaps: words that are replaced in it.
    given, then: source that goes before and after it. uses: a command that uses it as a file.
    output_varies: the words that it prints depend on what is measured.
    """

    def __init__(self, plumb, stack):
        self.plumb, self.stack, self.server, self.interpreter = plumb, stack, None, None
        self.serving = stack.enter_context(ExitStack())
        self.env = {key: value for key, value in plumb.env.items() if not key.startswith("MAKE")}
        self.env |= {
            "HOME": str(Path.cwd()),
            "PATH": f"{plumb.program.parent}:{Path(sys.executable).parent}:{self.env['PATH']}",
            "PYTHONPATH": str(plumb.build / "python"),
        }

    def follow(self, language, text):
        self.language, self.text = language, text
        self.code, self.given, self.then, self.uses = 0, "", "", ""
        self.swaps, self.output_varies = {"--cuda": self.plumb.flag}, False
        for scene in dict.fromkeys(scene for words, scene in SCENES if words in text):
            scene(self)
        if language in ("sh", "inline", "console"):
            self.commands()
        elif language == "python":
            self.python()
        elif language == "c":
            self.c()
        elif language in ("yaml", "toml"):
            assert self.uses, "add a scene that uses this file"
            Path(f"example.{language}").write_text(text)
        else:
            assert not re.search(r"^(\$ )?plumb ", text, re.M), "mark this block as sh or console"
        if self.uses:
            self.shell(self.uses)

    def swapped(self, text):
        for old, new in self.swaps.items():
            text = text.replace(old, new)
        ports = self.server.ports if self.server else {}
        return re.sub(r"localhost:(\d+)", lambda m: f"127.0.0.1:{ports[PORTS[m[1]]]}", text)

    def shell(self, script, code=0):
        done = subprocess.run(
            ["bash", "-c", PRELUDE + script],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == code, f"{script}\n{done.stdout[-1500:]}"
        return done.stdout

    def serve(self, line):
        """On free ports, which then stand for the usual ones."""
        self.serving.close()
        self.server = self.serving.enter_context(Server(self.plumb, line))

    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        if self.language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        said, script = "", []
        for line in lines:
            if served := re.match(r"plumb serve ([^&#]*)", line):
                said += self.shell(self.swapped("\n".join(script)))
                script = []
                self.serve(served[1])
            else:
                script.append(line)
        said += self.shell(self.swapped("\n".join(script)), self.code)
        if self.language == "console" and not self.output_varies:
            assert_shown(self.text, said)

    def python(self):
        source = f"{self.given}\n{self.swapped(self.text)}{self.then}\n"
        Path("example.py").write_text(source)
        self.interpreter = self.interpreter or self.stack.enter_context(Interpreter(self.env))
        self.interpreter.run(source)

    def c(self):
        """A program is run. A module is left for the commands that follow it."""
        source = self.given + self.text + self.then
        for name in ("agree.c", "mine.c"):
            Path(name).write_text(source)
        lib = self.plumb.build / "lib"
        line = f"cc -std=c11 -Wall -Werror -I {ROOT}/include agree.c -o agree"
        if "int main(" in source:
            self.shell(f"{line} -L {lib} -Wl,-rpath,{lib} -lplumb\n./agree", self.code)
        else:
            assert "plumb_module" in self.text, "make this block a whole program or module"
            self.shell(f"{line} -shared -fPIC")


class Interpreter:
    """One Python for a page's examples, so that each sees what the earlier ones have defined."""

    LOOP = """import ast, sys, numpy, plumb
names = {"__name__": "__main__", "numpy": numpy, "plumb": plumb}
for line in sys.stdin:
    exec(compile(ast.literal_eval(line), "example.py", "exec"), names)
    print("\\n<done>", flush=True)
"""

    def __init__(self, env):
        self.process = subprocess.Popen(
            [sys.executable, "-c", self.LOOP],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, source):
        print(repr(source), file=self.process.stdin, flush=True)
        said = ""
        while not said.endswith("<done>\n"):
            line = self.process.stdout.readline()
            assert line, f"{source}\n{said}"
            said += line

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            said = self.process.communicate(timeout=60)[0]
            assert failure or self.process.returncode == 0, said
        finally:
            self.process.kill()


def assert_shown(block, said):
    """Each word that the page shows is in the output, but for figures and names in quotes."""

    def words(text):
        return set(re.findall(r"\b[A-Za-z]{3,}\b", re.sub(r"(?<!\w)'[^']*'", "", text)))

    shown = "\n".join(line for line in block.splitlines() if not line.startswith("$ "))
    assert words(shown) <= words(said), f"{words(shown) - words(said)} are not in:\n{said}"


@pytest.mark.parametrize("page", PAGES)
def test_examples(release, page):
    found = examples(page)
    if any("--cuda" in text for _, text in found):
        release.on("simulated")
    with ExitStack() as stack:
        reader = Reader(release, stack)
        for language, text in found:
            reader.follow(language, text)


def prose(path):
    return FENCED.sub("", path.read_text())


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_leads_to_every_page():
    readme, manual = ROOT / "README.md", set(ROOT.glob("docs/*.md"))
    broken, unlisted = [], set(manual)
    for page in (readme, ROOT / "examples/README.md", *manual):
        text = re.sub(r"`[^`]*`", "", prose(page))
        for name, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
            unlisted -= {target} if page == readme else set()
    assert (broken, unlisted) == ([], set())


def test_each_source_file_that_a_page_names_is_there():
    folders = "|".join(path.name for top in (ROOT, ROOT / "src") for path in top.glob("[a-z]*/"))
    named = {
        name
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for name in re.findall(rf"`((?:{folders})/[\w/*]+\.(?:c|h|py))`", prose(page))
    }
    assert len(named) > 50
    assert {name for name in named if not [*ROOT.glob(name), *ROOT.glob(f"src/{name}")]} == set()


def test_the_subcommand_in_the_architecture_compiles():
    _, added = blocks("docs/architecture.md", "diff")
    Path("count.c").write_text(re.sub(r"(?m)^\+", "", added))
    flags = f"-D_GNU_SOURCE -Wall -Wextra -Werror -I{ROOT}/include -I{ROOT}/src -fsyntax-only"
    subprocess.run(["cc", *flags.split(), "count.c"], check=True)
