"""The examples of the README and the manual."""

import re
import textwrap

from support import ROOT

FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
# A command in a sentence or a table is an example if it names a file or a server.
INLINE = re.compile(r"`(plumb [^`]*(?:\w\.(?:onnx|plumb|npz|json|yaml|csv|pb)|localhost)\b[^`]*)`")


def examples(page):
    """The language and the text of each example of a page, such as "docs/run.md", in order."""
    text = (ROOT / page).read_text()
    found = [(m.start(), m[2], textwrap.dedent(m[3])) for m in FENCED.finditer(text)]
    prose = FENCED.sub(lambda m: " " * len(m[0]), text)
    found += [(m.start(), "inline", " ".join(m[1].split())) for m in INLINE.finditer(prose)]
    return [(language, text) for _, language, text in sorted(found)]


def blocks(page, *languages):
    return [text for language, text in examples(page) if language in languages]
