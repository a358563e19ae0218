"""The default search on a machine whose speed drifts. Workers misreport what they have measured."""

import json
import os
import re
from itertools import takewhile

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


def tune(alter, **options):
    """`alter` gets each worker's reply to change, and the order that it answers."""

    def run(task):
        reply = json.loads(task.run())
        alter(reply, task.order)
        return json.dumps(reply)

    workers = plumb.Workers(plumb.Machine.here(), lambda tasks: list(map(run, tasks)))
    options = {"run_config_search_max_model_batch_size": 1} | options
    return plumb.tune("models", workers=workers, **options)


def search(runner, probe_speed, first_trial_speed=1, runners=(FAST, SLOWER), **options):
    """The given runner at first seems so many times as fast as it is.

    All else is reported at its nominal pace, so that this machine's own drift plays no part."""
    spells = [first_trial_speed]

    def alter(reply, order):
        own = next((each for each in runners if each in order), DEFAULT)
        seconds = int(own.split("=")[1]) / 1e6
        for cost in reply.get("curve.costs") or []:
            cost["alone_s"] = cost["crowded_s"] = seconds / (probe_speed if own == runner else 1)
        if point := reply.get("point"):
            speed = spells.pop() if own == runner and spells else 1
            misreport(point, speed / seconds / point["throughput"])

    paced(runner=DEFAULT)
    study = tune(
        alter,
        runners=list(runners),
        duration_seconds=0.4,
        concurrency=2,
        run_config_search_max_instance_count=1,
        **options,
    )
    assert study.best.confirms
    return study


def test_a_slow_spell_during_its_probe_does_not_rule_the_best_runner_out():
    assert search(FAST, probe_speed=0.71).config.stage.runner == FAST


def test_a_winner_that_was_lucky_loses_the_rematch():
    assert search(SLOWER, probe_speed=1.35, first_trial_speed=1.29).config.stage.runner == FAST


@pytest.mark.parametrize(("time_limit", "is_tried"), [(120, True), (25, False)])
def test_what_is_forecast_a_little_behind_does_not_take_the_time_of_a_rematch(time_limit, is_tried):
    runners = (FAST, "paced:us=20400", "paced:us=21000")
    study = search(FAST, probe_speed=1, runners=runners, time_limit=time_limit)
    assert (runners[2] in {point.config.stage.runner for point in study.points}) == is_tried


@pytest.mark.parametrize(("time_limit", "count"), [(120, 2), (10, 1)])
def test_a_default_that_misses_at_the_end_is_tried_again_only_if_there_is_time(time_limit, count):
    has_won = []

    def alter(reply, order):
        if (point := reply.get("point")) and FAST in order:
            has_won.append(True)
        elif point and has_won:
            point["p95_ms"] = point["p99_ms"] = point["max_ms"] = 5000

    paced(runner=DEFAULT)
    options = {"run_config_search_min_concurrency": 1, "run_config_search_max_concurrency": 2}
    study = tune(
        alter,
        runners=[FAST],
        duration_seconds=0.4,
        latency_budget=2000,
        time_limit=time_limit,
        **options,
    )
    assert sum(p.confirms and p.config.stage.runner == DEFAULT for p in study.points) == count


def test_an_instance_that_can_idle_gets_more_callers_though_noise_hides_the_gain():
    """The tail of two callers leaves no room for four, and three seem to serve a little less."""

    def alter(reply, order):
        point = reply.get("point")
        has_both = point and point["throughput"] > 15
        if has_both and point["concurrency"] == 2:
            point["p95_ms"] = point["p99_ms"] = point["max_ms"] = 140
        if has_both and point["concurrency"] == 3:
            misreport(point, 0.95)

    paced(runner="paced:us=100000")
    study = tune(
        alter,
        runners=["paced:us=100000"],
        duration_seconds=1,
        latency_budget=280,
        run_config_search_min_instance_count=2,
        run_config_search_max_instance_count=2,
    )
    assert study.best.confirms and study.best.concurrency == 3


def test_a_batch_that_the_callers_can_fill_is_tried_before_a_larger_one_that_seems_as_good():
    """The probe is scripted. By it, batches of 8 and 4 in turn beat those of 4 by a few percent."""

    def alter(reply, order):
        for power, cost in enumerate(reply.get("curve.costs") or []):
            cost["alone_s"] = cost["crowded_s"] = 0.006 + 0.005 * 2**power

    paced(runner="paced:us=6000,row_us=5000")
    study = tune(
        alter,
        runners=["paced:us=6000,row_us=5000"],
        duration_seconds=0.2,
        concurrency=14,
        run_config_search_max_model_batch_size=8,
        run_config_search_min_instance_count=2,
        run_config_search_max_instance_count=2,
    )
    tried = [p.config.stage for p in study.points]
    assert next(s.max_batch_size for s in tried if s.instances == 2) == 4


def test_a_runner_whose_probe_was_slow_is_tried_before_more_batch_sizes_on_the_leader():
    """Batches gain next to nothing here, so each size on the leader seems to beat the other."""
    best, leader = "paced:us=0,row_us=10000", "paced:us=0,row_us=11000"

    def alter(reply, order):
        row_s = 0.01 if best in order else 0.011 if leader in order else 0.048
        for power, cost in enumerate(reply.get("curve.costs") or []):
            cost["alone_s"] = cost["crowded_s"] = (0.012 if best in order else row_s) * 2**power
        if point := reply.get("point"):
            misreport(point, 1 / row_s / point["throughput"])

    paced(runner=DEFAULT)
    study = tune(
        alter,
        runners=[best, leader],
        duration_seconds=0.4,
        concurrency=8,
        run_config_search_max_model_batch_size=4,
        run_config_search_max_instance_count=1,
    )
    before = takewhile(lambda s: s.runner != best, (p.config.stage for p in study.points))
    assert len({s.max_batch_size for s in before if s.runner == leader}) == 1
    assert study.config.stage.runner == best


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
@pytest.mark.parametrize(("lead", "is_threaded"), [(1.03, False), (1.08, True)])
def test_several_threads_must_be_clearly_ahead_of_instances_of_one(lead, is_threaded):
    def alter(reply, order):
        several = not re.search(r'threads=1\b|threads\\"[^"]*"1\\"', order)
        rate = 20 if FAST not in order else 100 * lead if several else 100
        for cost in reply.get("curve.costs") or []:
            cost["alone_s"] = cost["crowded_s"] = (1 if several else 2) / rate
        if point := reply.get("point"):
            misreport(point, rate / point["throughput"])

    paced(runner=DEFAULT)
    options = {"duration_seconds": 0.4, "concurrency": 4, "run_config_search_max_instance_count": 2}
    study = tune(alter, runners=[FAST], **options)
    tried = {p.config.stage.threads > 1 for p in study.points if p.config.stage.runner == FAST}
    assert tried == {False, True} and (study.config.stage.threads > 1) == is_threaded
