"""Opening a report in Chromium."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
HOSTILE = "</title></script><img src=x onerror=\"document.title='owned'\">'&amp;"


def browse(path, reader):
    """Run a script in a page, and return the JSON that it leaves between two SEENs."""
    page = Path(path).read_text()
    assert not re.search(r"<(link|img|iframe)|<script [^>]*src|url\(|@import", page)
    Path("used.html").write_text(page.replace("</body>", reader + "</body>"))
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--user-data-dir=profile",
    ]
    dom = subprocess.run(
        [BROWSER, *options, "--dump-dom", Path("used.html").resolve().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    return json.loads(html.unescape(dom.split("SEEN")[1]))
