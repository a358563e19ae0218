"""The JSON report, the HTML report in a browser, and the pictures."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from browsing import BROWSER, HOSTILE, browse
from support import DIGITS, SAMPLES, f32

# Uses the page as a reader would, and leaves what it saw in the document.
READER = """<script>
const names = () => [...document.querySelectorAll('tbody tr')]
  .filter(r => !r.hidden).map(r => r.cells[2].textContent);
const click = title => [...document.querySelectorAll('th button')]
  .find(b => b.textContent === title).click();
const seen = {heading: document.querySelector('h1').textContent, first: names(),
  images: document.images.length,
  dots: [...document.querySelectorAll('circle')].map(c => c.cy.baseVal.value),
  overflows: document.documentElement.scrollWidth > innerWidth};
click('Max abs'); seen.up = names();
click('Max abs'); seen.down = names();
document.getElementById('only').click(); seen.failures = names();
document.body.textContent = 'SEEN' + JSON.stringify(seen) + 'SEEN';
</script>"""


def test_report_keeps_every_key_of_its_stored_sample(plumb):
    sample = json.loads((SAMPLES / "report-1.json").read_text())
    found = plumb.report(
        f"run --load-outputs {SAMPLES}/results-1.npz {SAMPLES}/results-1.json --validate", 1
    )
    assert found["version"] == sample["version"] and found.keys() >= sample.keys()
    for key in ("runners", "pairs", "tensors"):
        for new, old in zip(found[key], sample[key], strict=True):
            assert new.keys() >= old.keys() and new.get("passed") == old.get("passed")


def test_depth_is_the_longest_path(plumb):
    tensors = plumb.report(f"run {DIGITS} --onnxrt --onnx-outputs mark all --validate")["tensors"]
    assert [t["depth"] for t in tensors] == list(range(1, 12))


@pytest.mark.skipif(not BROWSER, reason="there is no Chromium")
def test_html_report_sorts_filters_and_keeps_names_as_text(release):
    errors = {"ten": 10, "none": 0, HOSTILE: 9, "small": 1e-7, "nan": np.nan}
    a = {name: f32(error, 1) for name, error in errors.items()}
    release.compare(a, dict.fromkeys(a, f32(0, 1)), "--save-report r.HTML", 1)
    seen = browse("r.HTML", READER)
    assert seen["heading"] == "FAILED" and seen["first"] == list(errors)
    assert not seen["images"] and not seen["overflows"]
    assert seen["up"] == ["none", "small", HOSTILE, "ten", "nan"] == seen["down"][::-1]
    assert seen["failures"] == ["nan", "ten", HOSTILE]
    assert [name for _, name in sorted(zip(seen["dots"], errors, strict=True))] == seen["down"]


def test_pictures_stay_in_their_folder_and_show_the_error(plumb):
    b = np.ones((4, 8), np.float32)
    a = b.copy()
    a[1, 6] = 3
    name = "../" + HOSTILE
    plumb.compare(
        {name: a}, {name: b}, "--save-heatmaps out/maps --save-error-metrics-plot out/maps", 1
    )
    files = sorted(Path("out/maps").iterdir())
    assert len(files) == 2
    for path in files:
        assert name in "".join(ElementTree.parse(path).getroot().itertext())
    text = plumb("run --load-outputs a.npz b.npz --show-heatmaps", 1)
    assert re.findall(r"^ +\|(.*)\|$", text, re.MULTILINE) == [
        " " * 8,
        "      @ ",
        " " * 8,
        " " * 8,
    ]
