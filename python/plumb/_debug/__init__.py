"""The searches of `plumb debug`. docs/debug.md describes each.

Ctrl-C ends one with KeyboardInterrupt, whose `result` is the best that had been found."""

from __future__ import annotations

from typing import Unpack

from .._base.help import lists
from .._base.model import ModelLike
from .._base.options import Precision, Runners
from . import searches
from .checker import Candidate, CheckLike, RepeatedCheck
from .diagnosis import (
    Blame,
    Diagnosis,
    Fault,
    FuzzFinding,
    Fuzzing,
    MixedPrecision,
    NamedNode,
    Reduction,
    Repetition,
    Trial,
)
from .searches import (
    BlameKeywords,
    BuildKeywords,
    FuzzKeywords,
    PrecisionKeywords,
    ReduceKeywords,
    RepeatKeywords,
    Until,
)

__all__ = [
    "Blame",
    "Candidate",
    "Diagnosis",
    "Fault",
    "FuzzFinding",
    "Fuzzing",
    "MixedPrecision",
    "NamedNode",
    "Reduction",
    "Repetition",
    "Trial",
    "blame",
    "debug_build",
    "fuzz",
    "precision",
    "reduce",
    "repeat",
]


@lists(BlameKeywords)
def blame(model: ModelLike, runners: Runners, **options: Unpack[BlameKeywords]) -> Blame:
    """Names the nodes on which the second runner is wrong. The first is trusted.

    It hides no fusion, and tells a fault from rounding that has only added up."""
    return searches.blame(model, runners, options)


@lists(PrecisionKeywords)
def precision(
    model: ModelLike, precision: Precision = "fp16", **options: Unpack[PrecisionKeywords]
) -> MixedPrecision:
    """Finds the few nodes that must stay float32 for a lower precision to pass."""
    return searches.precision(model, precision, options)


@lists(ReduceKeywords)
def reduce(model: ModelLike, check: CheckLike, **options: Unpack[ReduceKeywords]) -> Reduction:
    """Cuts a model down to the least on which a check still fails.

    A check is a command, or a function of a `Candidate` that gives True if that is good."""
    return searches.reduce(model, check, options)


@lists(RepeatKeywords)
def repeat(check: RepeatedCheck, until: Until, **options: Unpack[RepeatKeywords]) -> Repetition:
    """Runs a check that many times, or up to its first "good" or "bad" answer.

    A function takes no argument here."""
    return searches.repeat(check, until, options)


@lists(BuildKeywords)
def debug_build(
    model: ModelLike, runners: Runners = (), **options: Unpack[BuildKeywords]
) -> Diagnosis:
    """Names the tactic that makes an engine wrong, by building with other tactics each time.

    The last runner is the engine, by default "cpu". One before it is trusted, by default "ref"."""
    return searches.build(model, runners, options)


@lists(FuzzKeywords)
def fuzz(runners: Runners = (), **options: Unpack[FuzzKeywords]) -> Fuzzing:
    """Looks for faults in runtimes, on random graphs. The first runner is trusted.

    One runner alone is held against "ref", and with none those that are installed are."""
    return searches.fuzz(runners, options)
