"""The size of the wheel."""

import os
import sys
import zipfile
from pathlib import Path

from harness import ROOT, WORK, Ratio, output_of


def wheel_size() -> list[Ratio]:
    tools = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    output_of(["env", tools, str(ROOT / "scripts/pack"), "wheel", "dist"])
    (wheel,) = WORK.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        kernels = sum(f.compress_size for f in archive.infolist() if "libdnnl" in f.filename)
    whole = wheel.stat().st_size
    print(f"  {wheel.name}: {whole / 1e6:.1f} MB, of which oneDNN takes {kernels / 1e6:.1f} MB")
    return [Ratio("MB without oneDNN", (whole - kernels) / 1e6, 15, at_most=True)]
