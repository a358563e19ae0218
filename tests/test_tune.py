"""`plumb tune`, mostly on the runtime of tests/modules/paced.c, whose best settings are known."""

import csv
import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from pictures import photo, saved
from serving import Server, add, ensemble, parameter, until
from support import DIGITS, model

IDENTITY = "(float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }"
PORTS = "".join(
    f'{kind} {{ name: "{name}" data_type: TYPE_FP32 dims: [3] }}\n'
    for kind, name in (("input", "x"), ("output", "y"))
)
# A batch of 8 takes a fifth longer than one row.
SLOW = "paced:us=7000,row_us=200"
SMALL = "-d 0.1 --run-config-search-max-model-batch-size 8 --run-config-search-max-instance-count 1"


def paced(name="m", runner=SLOW, graph=IDENTITY):
    add(name, graph, f"max_batch_size: 1 {PORTS}" + parameter("runner", runner))


def tune(plumb, flags="", code=0, runner=SLOW):
    return plumb.report(f"tune models {SMALL} --runner {runner} {flags}", code)


def failures(report):
    return " ".join(p["failure"] for p in report["points"] if p.get("failure"))


def test_it_finds_batching_and_what_it_writes_is_served(plumb):
    paced()
    report = tune(plumb, "--latency-budget 1000")
    best = report["best"]
    assert best["config"]["max_batch_size"] == 8 and best["confirms"] and best["p99_ms"] < 1000
    assert report["gain"] > 2 and report["default"]["config"]["name"] == "m_config_default"
    assert report["default"]["confirms"]
    assert len(report["points"]) <= 15 and all(p["checked"] for p in report["points"])
    for path in ("tuned/m.yaml", "tuned/repository"):
        with Server(plumb, path) as server:
            line = f"bench -m m -u 127.0.0.1:{server.ports['http']} --request-count 64 --check"
            (point,) = plumb.report(f"{line} --concurrency-range {best['concurrency']}")["points"]
            assert point["throughput"] > 1.5 * report["default"]["throughput"]
    plumb("report checkpoints -o again.json -o page.html")
    assert json.loads(Path("again.json").read_text())["best"] == best


def test_a_budget_that_nothing_meets_shows_the_nearest_and_writes_nothing(release):
    paced()
    said = release(
        f"tune models {SMALL} --runner {SLOW} --latency-budget 2 --save-report r.json", 1
    )
    report = json.loads(Path("r.json").read_text())
    assert "The nearest does not pass" in said and "FAILED | " in said
    assert report["best"] is None and report["nearest"]["p99_ms"] > 7
    assert not Path("tuned").exists()


def test_a_faster_runner_with_other_answers_does_not_count(release):
    paced()
    report = tune(release, "--runner paced:wrong_from=1")
    assert report["best"]["config"]["runner"] == SLOW
    (left_out,) = report["rejected"]
    assert "wrong_from" in left_out["what"] and "'y' is off by up to 1" in left_out["why"]


def test_a_runner_that_is_wrong_only_in_large_batches_wins_only_with_small_ones(release):
    paced()
    report = tune(release, runner=f"{SLOW},wrong_from=5")
    assert "checked replies are wrong" in failures(report)
    assert 1 < report["best"]["config"]["max_batch_size"] <= 4


def test_a_model_that_mixes_its_batch_is_not_batched(release):
    graph = "(float[N, 3] x) => (float[N, 3] y) <int64[1] a = {0}> {"
    model(graph + "m = ReduceMean(x, a) y = Add(x, m) }")
    report = release.report(f"tune model.onnx --onnxrt {SMALL}")
    with Server(release, "tuned/repository") as server:
        line = f"bench model.onnx -u 127.0.0.1:{server.ports['http']} --check --request-count 200"
        release(f"{line} --concurrency-range 16")
    assert not report["best"]["mismatches"]


@pytest.mark.parametrize(
    ("fault", "words"), [("dies_from", "memory may have run out"), ("hangs_from", "timeout")]
)
def test_a_setting_that_dies_or_hangs_is_a_result(release, fault, words):
    paced()
    flags = "--perf-analyzer-timeout 2"
    report = tune(release, flags, runner=f"{SLOW},{fault}=4")
    assert words in report["rejected"][0]["why"] and report["best"]["config"]["max_batch_size"] == 2


def test_a_server_that_dies_under_load_is_a_result_too(plumb):
    paced(runner=f"{SLOW},dies_from=4")
    Path("c.yaml").write_text(
        "model_repository: models\nconcurrency: [8]\nprofile_models:\n  m:\n"
        "    model_config_parameters: {max_batch_size: [2, 8], dynamic_batching: {}}\n"
    )
    report = plumb.report("tune -f c.yaml -d 0.1 --mode brute")
    assert "memory may have run out" in failures(report)
    assert report["best"]["config"]["max_batch_size"] == 2


def test_a_killed_search_goes_on_and_a_changed_model_starts_afresh(release):
    paced()
    line = f"tune models {SMALL} --runner {SLOW} --mode brute -c 8"
    with Path("said").open("w") as log:
        search = subprocess.Popen(
            [release.program, *shlex.split(line)], env=release.env, stdout=log
        )
    until(lambda: Path("said").read_text().count(" | concurrency") >= 3)
    search.kill()
    search.wait()
    assert "cut short" in release("report checkpoints")
    assert [p["reused"] for p in release.report(line)["points"]][:3] == [True] * 3
    paced(graph=IDENTITY.replace("Identity", "Abs"))
    line += " --run-config-search-disable"
    assert not any(p["reused"] for p in release.report(line)["points"])
    assert not any(p["reused"] for p in release.report(f"{line} --seed 5")["points"])


def test_ctrl_c_keeps_what_was_measured(plumb):
    paced()
    line = f"tune models -d 0.1 --runner {SLOW} --mode brute --save-report r.json"
    with Path("said").open("w") as log:
        search = subprocess.Popen([plumb.program, *shlex.split(line)], env=plumb.env, stdout=log)
    until(lambda: " | concurrency" in Path("said").read_text())
    search.send_signal(signal.SIGINT)
    assert search.wait(60) == 128 + signal.SIGINT
    report = json.loads(Path("r.json").read_text())
    assert report["points"] and not report["passed"] and not Path("tuned").exists()


def test_quick_climbs_to_the_largest_batch_and_exports_model_analyzers_table(release):
    paced()
    report = tune(release, "--mode quick --concurrency-sweep-disable -e export")
    assert report["best"]["config"]["max_batch_size"] == 8
    rows = list(
        csv.DictReader(Path("export/results/metrics-model-inference.csv").read_text().splitlines())
    )
    assert rows[0]["Max Batch Size"] == "8" and rows[0]["Satisfies Constraints"] == "Yes"


def test_a_rate_is_found_that_the_server_keeps_up_with(release):
    paced()
    best = tune(release, "--request-rate-search-enable --latency-budget 500")["best"]
    assert 150 < best["request_rate"] < 1000 and not best["overloaded"]


def test_models_are_tuned_together_and_an_ensemble_by_its_steps(plumb):
    paced("lone")
    add("step", IDENTITY, f"max_batch_size: 4 {PORTS}" + parameter("runner", SLOW))
    add("both", config=ensemble("x", "y", *[("step", {"x": a}, {"y": b}) for a, b in ("xt", "ty")]))
    best = tune(plumb, "--latency-budget 2000")["best"]
    assert sorted(part["model"] for part in best["parts"]) == ["both", "lone"]
    stages = {stage["name"]: stage["max_batch_size"] for stage in best["config"]["stages"]}
    assert stages.keys() == {"lone", "step"} and min(stages.values()) > 1
    with Server(plumb, "tuned/repository") as server:
        assert server.infer("both", [[1.0, 2.0, 3.0]]) == (200, [1, 2, 3])


def test_each_node_of_a_pipeline_has_its_settings(release):
    model("(float[N, 3, 8, 8] x) => (float[N, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    Path("p.yaml").write_text(
        "decode: {backend: 'S[DecodeMat, ResizeMat]', resize_h: 8, resize_w: 8, next: pool}\n"
        "pool: {model: model.onnx, runner: onnxrt}\n"
    )
    Path("a.jpg").write_bytes(saved(photo(), "JPEG"))
    release.refuses("tune p.yaml", "give real ones with --input-data")
    report = release.report(f"tune p.yaml --onnxrt {SMALL} --input-data a.jpg -o out/best.yaml")
    assert [stage["name"] for stage in report["best"]["config"]["stages"]] == ["decode", "pool"]
    release("bench out/best.yaml --input-data a.jpg --request-count 5")
    Path("out").rename("moved")
    Path("model.onnx").unlink()
    release("bench moved/best_repository --input-data a.jpg --request-count 5")


def test_a_lower_precision_is_tried_only_if_asked_and_must_pass(release):
    graph = "(float[N, 3] x) => (float[N, 3] y) <float big = {4096}> {"
    model(graph + "a = Add(x, big) y = Sub(a, big) }")
    line = "tune model.onnx --cpu -d 0.1 --run-config-search-disable -c 1"
    assert not release.report(line)["rejected"]
    for spelled in (line, line.replace("--cpu", "--runner CPU")):
        (left_out,) = release.report(f"{spelled} --fp16")["rejected"]
        assert "precision=fp16" in left_out["what"] and "fails the comparison" in left_out["why"]


def test_a_precision_that_a_later_key_takes_back_earns_no_wider_tolerance(release):
    paced()
    Path("data.json").write_text(json.dumps({"data": [{"x": [256, 300, 400]}]}))
    flags = "--input-data data.json --run-config-search-disable -c 1 --runner paced:wrong_from=1"
    assert not tune(release, f"{flags},precision=bf16")["rejected"]
    (left_out,) = tune(release, f"{flags},precision=bf16,precision=fp32")["rejected"]
    assert "fails the comparison" in left_out["why"]


def test_bad_input_is_refused_before_anything_is_measured(plumb):
    paced()
    Path("c.yaml").write_text("model_repository: models\nlatency_budgit: 5\n")
    plumb.refuses("tune -f c.yaml", "latency_budget")
    plumb.refuses("tune", "name a model")
    plumb.refuses("tune models --mode optuna", "predict")
    plumb.refuses("tune models --latency-budget soon", "latency_budget")
    plumb.refuses("tune models --output-model-repository-path models", "being tuned")
    for rate in ("1e-300", "1e9"):
        plumb.refuses(f"tune models --request-rate {rate}", "a request rate can be from")
    Path("c.yaml").write_text("perf_analyzer_flags: {concurrency-range: '8:2'}")
    plumb.refuses("tune models -f c.yaml", "must rise")
    plumb.refuses(f"tune {DIGITS} -o c.yaml/out", "cannot write into")
    plumb.refuses(f"tune {DIGITS} --runner nonesuch", "nonesuch")
    Path("models/m/1/model.onnx").write_text("not a model")
    plumb.refuses("tune models", "model.onnx")


def test_a_constraint_on_what_was_not_measured_is_no_pass(release):
    paced()
    Path("c.yaml").write_text(
        "model_repository: models\ngpus: []\nconstraints: {gpu_used_memory: {max: 9}}"
    )
    release.refuses(f"tune -f c.yaml {SMALL} --runner {SLOW}", "gpu_used_memory")


@pytest.mark.parametrize(
    ("gpus", "visible", "refused"),
    [("[1]", None, True), ("[1]", "0", True), ("[1]", "1", False), ("[0, 1]", None, False)],
)
def test_no_gpu_serves_unwatched(release, gpus, visible, refused):
    """The stand-in for NVML has two. What is not refused for them fails for its missing model."""
    Path("c.yaml").write_text(f"model_repository: absent\ngpus: {gpus}")
    release.env.pop("CUDA_VISIBLE_DEVICES", None)
    env = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    words = "CUDA_VISIBLE_DEVICES=1" if refused else "absent"
    release.refuses("tune -f c.yaml", words, LD_LIBRARY_PATH=f"{release.build}/tests/nvml", **env)


def test_a_gpu_that_is_named_twice_does_not_pass_for_two(release):
    paced()
    Path("c.yaml").write_text("model_repository: models\ngpus: [0, 0]")
    release.refuses("tune -f c.yaml", "named twice", LD_LIBRARY_PATH=f"{release.build}/tests/nvml")


def test_a_full_batch_is_checked_though_the_load_never_fills_one(release):
    paced()
    line = "-c 2 --run-config-search-min-model-batch-size 8 --mode brute"
    report = tune(release, line, runner=f"{SLOW},wrong_from=5")
    assert "with full batches" in failures(report)
    assert report["best"]["config"]["name"] == "m_config_default"


def test_samples_of_many_lengths_are_batched_and_all_fit_the_result(release):
    add("m", IDENTITY.replace("3", "K"), parameter("runner", SLOW))
    steps = [{"x": [1] * (3 if i % 30 else 4 + i)} for i in range(70)]
    Path("data.json").write_text(json.dumps({"data": steps}))
    report = tune(release, "--input-data data.json --run-config-search-min-concurrency 8")
    assert not report["rejected"] and report["best"]["config"]["max_batch_size"] > 1
    release("bench tuned/m.yaml --input-data data.json --request-count 70 --concurrency-range 8")


def test_no_file_of_the_users_is_replaced_and_none_gets_two_settings(plumb):
    paced()
    Path("m.yaml").write_text("model_repository: models\n")
    plumb.refuses("tune -f m.yaml -o .", "which this search reads")
    plumb.refuses("tune models -o .", "did not write")
    add("both", config=ensemble("x", "y", ("m", {"x": "x"}, {"y": "y"}), more="max_batch_size: 1"))
    plumb.refuses("tune models --profile-models both,m", "only one setting")


def test_a_search_that_runs_out_of_time_says_so(release):
    paced()
    assert "The time ran out" in " ".join(
        tune(release, "--mode brute --time-limit 0.1")["warnings"]
    )
