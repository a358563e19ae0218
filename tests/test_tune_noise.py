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


def winner(runner, probe_speed, first_trial_speed=1):
    """The winning runner, where the given one at first seems so many times as fast as it is."""
    spells = [first_trial_speed]

    def run(task):
        reply = json.loads(task.run())
        kind = json.loads(task.order)["kind"] if runner in task.order else None
        if kind == "probe":
            for cost in reply["curve.costs"]:
                cost["alone_s"] /= probe_speed
                cost["crowded_s"] /= probe_speed
        if kind == "trial" and spells:
            speed, point = spells.pop(), reply["point"]
            point["throughput"] *= speed
            point["throughput_interval"] = [e and e * speed for e in point["throughput_interval"]]
        return json.dumps(reply)

    paced(runner=DEFAULT)
    study = plumb.tune(
        "models",
        workers=plumb.Workers(plumb.Machine.here(), lambda tasks: list(map(run, tasks))),
        runners=[FAST, SLOWER],
        duration_seconds=0.4,
        concurrency=2,
        run_config_search_max_model_batch_size=1,
        run_config_search_max_instance_count=1,
    )
    assert study.best.confirms
    return study.config.stage.runner


def test_a_slow_spell_during_its_probe_does_not_rule_the_best_runner_out():
    assert winner(FAST, probe_speed=0.71) == FAST


def test_a_winner_that_was_lucky_loses_the_rematch():
    assert winner(SLOWER, probe_speed=1.35, first_trial_speed=1.29) == FAST
