"""Engines and replays on the files in ../shared, where that folder exists."""

import pytest
from test_shared import DATA, GOLDEN, cases, flags, pytestmark  # noqa: F401


@cases("models.tsv")
def test_model_runs_on_the_engine(plumb, case, monkeypatch):
    monkeypatch.chdir(DATA / "models")
    line = f"run {case['model']} --cpu {flags(case)}"
    if case["runs_onnxrt"] == "yes":
        plumb(f"{line} --ref --atol 1e-3 --rtol 1e-3")
    else:
        plumb(line, 0 if "bf16" in case["model"] and "weightless" not in case["model"] else (0, 2))


@pytest.mark.parametrize(
    "form", ["pair_legacy_marker", "pair", "triple", "tensorinfo_with_format", "tensorinfo"]
)
def test_tensorrts_replays_are_shown(plumb, form):
    text = plumb(f"inspect tactics {GOLDEN}/tactics/{form}.json")
    assert "Layer: conv + relu" in text and "DataType.FLOAT" in text
    assert "Algorithm: (Implementation: 2147483657, Tactic: -7777264329408437953) | Inputs:" in text


def test_tensorrts_replays_are_compared(plumb):
    text = plumb(f"inspect diff-tactics --dir {GOLDEN}/tactics/diff")
    assert text.count("Layer: ") == text.count("Algorithm: ") == 1
    assert "Layer: layer0" in text and "Tactic: 2)" in text
