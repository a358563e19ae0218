"""The fenced blocks of the README and the manual."""

import re
import textwrap

from support import ROOT

FENCED = re.compile(r"^( *)```(\w+)\n(.*?)^\1```$", re.M | re.S)


def blocks(page, *languages):
    """The text of each block of a page, such as "docs/run.md", that is in one of the languages."""
    found = FENCED.findall((ROOT / page).read_text())
    return [textwrap.dedent(text) for _, language, text in found if language in languages]
