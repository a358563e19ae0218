"""Measuring, tuning and serving."""

from .benching import bench
from .serving import Server, serve
from .study import Config, Estimate, Point, Search, StageConfig, Study, report
from .tuning import Machine, TuneTask, Workers, tune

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
