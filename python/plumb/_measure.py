"""Measuring, tuning and serving."""

from ._bench import bench
from ._serve import Server, serve
from ._study import Config, Estimate, Point, Search, StageConfig, Study, report
from ._tune import Machine, TuneTask, Workers, tune

__all__ = [
    "Config",
    "Estimate",
    "Machine",
    "Point",
    "Search",
    "Server",
    "StageConfig",
    "Study",
    "TuneTask",
    "Workers",
    "bench",
    "report",
    "serve",
    "tune",
]
