"""The default search on a machine whose speed drifts. Workers misreport what they have measured."""

import json

import pytest
from piping import plumb
from test_tune import paced
from tuning import MODULES

FAST, SLOWER, DEFAULT = (f"paced:us={us}" for us in (20000, 24000, 48000))


@pytest.fixture(autouse=True)
def _paced_runtime(monkeypatch):
    monkeypatch.setenv("PLUMB_MODULE_PATH", MODULES)


def misreport(point, speed):
    point["throughput"] *= speed
    point["throughput_interval"] = [end and end * speed for end in point["throughput_interval"]]


def tune(run, **options):
    workers = plumb.Workers(plumb.Machine.here(), lambda tasks: list(map(run, tasks)))
    options = {"run_config_search_max_model_batch_size": 1} | options
    return plumb.tune("models", workers=workers, **options)


def winner(runner, probe_speed, first_trial_speed=1):
    """The winning runner, where the given one at first seems so many times as fast as it is.

    All else is reported at its nominal pace, so that this machine's own drift plays no part."""
    spells = [first_trial_speed]

    def run(task):
        reply = json.loads(task.run())
        own = next((each for each in (FAST, SLOWER) if each in task.order), DEFAULT)
        seconds = int(own.split("=")[1]) / 1e6
        for cost in reply.get("curve.costs") or []:
            cost["alone_s"] = cost["crowded_s"] = seconds / (probe_speed if own == runner else 1)
        if point := reply.get("point"):
            speed = spells.pop() if own == runner and spells else 1
            misreport(point, speed / seconds / point["throughput"])
        return json.dumps(reply)

    paced(runner=DEFAULT)
    study = tune(
        run,
        runners=[FAST, SLOWER],
        duration_seconds=0.4,
        concurrency=2,
        run_config_search_max_instance_count=1,
    )
    assert study.best.confirms
    return study.config.stage.runner


def test_a_slow_spell_during_its_probe_does_not_rule_the_best_runner_out():
    assert winner(FAST, probe_speed=0.71) == FAST


def test_a_winner_that_was_lucky_loses_the_rematch():
    assert winner(SLOWER, probe_speed=1.35, first_trial_speed=1.29) == FAST


def test_an_instance_that_can_idle_gets_more_callers_though_noise_hides_the_gain():
    """The tail of two callers leaves no room for four, and three seem to serve a little less."""

    def run(task):
        reply = json.loads(task.run())
        point = reply.get("point")
        has_both = point and point["throughput"] > 15
        if has_both and point["concurrency"] == 2:
            point["p95_ms"] = point["p99_ms"] = point["max_ms"] = 140
        if has_both and point["concurrency"] == 3:
            misreport(point, 0.95)
        return json.dumps(reply)

    paced(runner="paced:us=100000")
    study = tune(
        run,
        runners=["paced:us=100000"],
        duration_seconds=1,
        latency_budget=280,
        run_config_search_min_instance_count=2,
        run_config_search_max_instance_count=2,
    )
    assert study.best.confirms and study.best.concurrency == 3


def test_a_batch_that_the_callers_can_fill_is_tried_before_a_larger_one_that_seems_as_good():
    """The probe is scripted. By it, batches of 8 and 4 in turn beat those of 4 by a few percent."""

    def run(task):
        reply = json.loads(task.run())
        for power, cost in enumerate(reply.get("curve.costs") or []):
            cost["alone_s"] = cost["crowded_s"] = 0.006 + 0.005 * 2**power
        return json.dumps(reply)

    paced(runner="paced:us=6000,row_us=5000")
    study = tune(
        run,
        runners=["paced:us=6000,row_us=5000"],
        duration_seconds=0.2,
        concurrency=14,
        run_config_search_max_model_batch_size=8,
        run_config_search_min_instance_count=2,
        run_config_search_max_instance_count=2,
    )
    tried = [p.config.stage for p in study.points]
    assert next(s.max_batch_size for s in tried if s.instances == 2) == 4
