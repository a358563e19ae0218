"""What the functions share that change a model and then check their work."""

from typing import TYPE_CHECKING, Any, TypeVar

from .. import _native
from .._base.errors import Error
from .._base.help import group
from .._base.hooks import is_ours
from .._base.markup import element, printable, table
from .._base.model import Model, load
from .._base.options import (
    GenerateKeywords,
    InputKeywords,
    JudgeKeywords,
    Keywords,
    RunnerKeywords,
    input_fields,
    judge_options,
    runner_options,
)
from .._base.result import Result

if TYPE_CHECKING:
    from .engine import Engine

# plumb_check_outcome, of plumb/surgeon.h.
SKIPPED, PASSED, IMPOSSIBLE, DIFFERS, BROKEN = range(5)


@group
class CheckingKeywords(JudgeKeywords, GenerateKeywords, RunnerKeywords, total=False):
    """`runner` runs both models. With `verify=False` nothing is compared."""

    verify: bool
    runner: str | None


class VerifyKeywords(CheckingKeywords, InputKeywords, total=False):
    pass


class NotVerifiedWarning(UserWarning):
    """A new model could not be compared with its original, as when that cannot run."""


class VerificationError(Error):
    """A new model or an engine does not give the original's answers.

    `made` is that model or engine, to be looked into, and `result` the comparison. That is None if
    it does not even run."""

    made: "Rewritten | Engine"
    result: Result | None


for _kind in (NotVerifiedWarning, VerificationError):
    _kind.__module__ = "plumb"


class Checked:
    """How the check of a new model or an engine went. It is true only if it is `verified`.

    That is, if it was compared with the original and matched. `summary` says so in a sentence, and
    `verification` is the comparison, or None if there was none."""

    verified: bool = False
    summary: str = ""
    verification: Result | None = None

    def __bool__(self) -> bool:
        return self.verified

    def _failure_html(self) -> str:
        if self.verified or self.verification is None:
            return ""
        return self.verification._repr_html_()


class Rewritten(Checked, Model):
    """A model that was made from another, and then checked against it."""

    def __reduce__(self) -> tuple[Any, ...]:
        check = {name: getattr(self, name) for name in Checked.__annotations__}
        return _rewritten_from, (self.to_bytes(),), check

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {'' if self.verified else 'not '}verified>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.summary}"

    def _repr_html_(self) -> str:
        if self._handle.closed:
            return element("p", repr(self))
        sides = {"Input": self.inputs, "Output": self.outputs}
        rows = [(side, *spec[:3]) for side, specs in sides.items() for spec in specs]
        heading = element("p", f"From {self.name}, with {len(self.nodes)} nodes. {self.summary}")
        return heading + table(("", "Name", "Type", "Shape"), rows) + self._failure_html()


def _rewritten_from(data: bytes) -> Rewritten:
    return Rewritten(load(data)._handle)


def checking(options: Keywords) -> dict[str, Any]:
    """For a plumb_checking."""
    verify = options.get("verify", True)
    if not isinstance(verify, bool):
        raise TypeError(f"verify must be True or False, not {verify!r:.60}")
    fields = input_fields(options)
    return {
        "load_inputs": fields.pop("load_inputs"),
        "skip_verify": not verify,
        "verify_options": {
            **fields,
            "runner": options.get("runner"),
            "runner_options": runner_options(options),
            "judge_options": judge_options(options),
        },
    }


_Made = TypeVar("_Made", bound="Rewritten | Engine")


def _advice(lowered: bool, engine: bool) -> str:
    if lowered:
        return "plumb.precision finds the nodes that must stay float32, and keep= names them"
    if engine:
        return "verify_tactics=True drops a wrong tactic, and atol= and rtol= set a tolerance"
    return 'If the runner may be at fault, verify on another, such as runner="ref"'


def conclude(made: _Made, returned: list[Any]) -> _Made:
    """Takes what the library returned. Raises if the check failed, and warns if there was none."""
    outcome, summary, lowered, _, engine, result = returned
    made.summary = printable(summary)
    made.verified = outcome == PASSED
    made.verification = Result(result) if outcome in (PASSED, DIFFERS) else None
    if outcome == IMPOSSIBLE:
        import sys
        import warnings

        # The warning belongs to the first caller outside the package.
        level, frame = 1, sys._getframe()
        while frame.f_back and is_ours(frame):
            level, frame = level + 1, frame.f_back
        warnings.warn(made.summary, NotVerifiedWarning, stacklevel=level)
    if outcome not in (DIFFERS, BROKEN):
        return made
    details = f"\n{made.verification}" if outcome == DIFFERS else ""
    advice = f"{_advice(lowered, engine is not None)}. This exception's `made` is what was made"
    error = VerificationError(f"{made.summary}{details}\n{advice}")
    error.made, error.result = made, made.verification
    raise error


def rewritten(returned: list[Any]) -> Rewritten:
    handle: _native.Handle = returned[3]
    return conclude(Rewritten(handle), returned)
