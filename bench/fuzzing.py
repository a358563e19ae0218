"""Random graphs on the reference, ONNX Runtime, OpenVINO and the CPU engine."""

import json

from harness import PLUMB, WORK, Ratio, measure

GRAPHS = 20_000
RUNTIMES = ("onnxrt", "openvino")


def random_graphs() -> list[Ratio]:
    # It exits 1, since the two runtimes have faults.
    line = f"debug fuzz --ref --onnxrt --openvino --cpu --graphs {GRAPHS} --timeout 5"
    line += " --log-file fuzz.log --save-report fuzz.json"
    seconds = measure("time", PLUMB, line, 1).seconds
    report = json.loads((WORK / "fuzz.json").read_text())
    print(f"  {report['summary']}, in {seconds:.0f} s")
    grades = ("agreed", "rounding", "refused", "unexplained", "fault")
    for suspect in report["suspects"]:
        print(f"  {suspect['name']:<10}" + "".join(f"{suspect[g]:7} {g}" for g in grades))
    for fault in report["faults"]:
        if fault["kind"] == "unexplained" or fault["suspect"] not in RUNTIMES:
            print(f"  {fault['replay']}\n    {fault['finding']}")
    ours = [suspect for suspect in report["suspects"] if suspect["name"] not in RUNTIMES]
    least = min(suspect["compared"] for suspect in report["suspects"] if suspect["runtime"])
    unexplained = sum(suspect["unexplained"] for suspect in report["suspects"])
    wrong = sum(suspect["fault"] + suspect["refused"] for suspect in ours)
    return [
        Ratio("of the graphs compared, on the runner that refuses most", least / GRAPHS, 0.5),
        Ratio("disagreements left unexplained", unexplained, 0, at_most=True),
        Ratio("faults in the engine and the passes", wrong, 0, at_most=True),
    ]
