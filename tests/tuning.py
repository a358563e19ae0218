"""A small search on the runtime of tests/modules/paced.c, whose best setting is known."""

from piping import PACKAGE
from test_tune import SLOW

MODULES = str(PACKAGE.parent / "tests/modules")
SMALL = {
    "runners": SLOW,
    "duration_seconds": 0.1,
    "run_config_search_max_model_batch_size": 8,
    "run_config_search_max_instance_count": 1,
}


def choice(study):
    """Which of two short delays wins is chance."""
    stage = study.config.stage
    return stage.runner, stage.instances, stage.max_batch_size
