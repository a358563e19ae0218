"""The caller's own judge of a search's candidates: a command, or a function."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from .._base.data import Arrays, PathLike, listed
from .._base.errors import InvalidError
from .._base.files import load_data
from .._base.help import group
from .._base.options import switch
from .._base.report import Report

if TYPE_CHECKING:
    import numpy as np


class Candidate(os.PathLike[str]):
    """What a check that is a function is given. It serves wherever a path does."""

    def __init__(self, path: str, inputs_path: str | None) -> None:
        self.path = os.path.abspath(path)
        """The model or the engine. The file lasts as long as the call."""
        self._inputs_path = inputs_path and os.path.abspath(inputs_path)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<plumb.Candidate {self.path}>"

    @property
    def inputs(self) -> list[Arrays] | None:
        """In `reduce`, its true inputs for every iteration, if a runner could give them."""
        if not self._inputs_path or not os.path.exists(self._inputs_path):
            return None
        return load_data(self._inputs_path)


Command = str | Sequence[PathLike]
CheckLike = Command | Callable[[Candidate], "bool | np.bool_ | Report"]
RepeatedCheck = Command | Callable[[], "bool | np.bool_ | Report"]


@group
class CheckKeywords(TypedDict, total=False):
    """A command is bad with only the exit codes of `fail_code`, or never with those of the next; a
    signal is its number, negated. It is bad too if it prints a `fail_regex`, or takes over
    `check_timeout` seconds. What it prints is logged when it is bad, unless the next two say else.
    For any check, `artifacts` are moved after each iteration into good/ or bad/ in `art_dir`, by
    default polygraphy_artifacts, and the file `iter_info` has the iteration's number."""

    fail_code: int | Sequence[int]
    ignore_fail_code: int | Sequence[int]
    fail_regex: str | Sequence[str]
    check_timeout: float
    show_output: bool
    hide_fail_output: bool
    artifacts: PathLike | Sequence[PathLike]
    art_dir: PathLike
    iter_info: PathLike


@group
class CandidateKeywords(CheckKeywords, total=False):
    """Each candidate is put at `iter_artifact`: for a command by default polygraphy_debug.onnx.
    With `remove_intermediate=False` the last one is left there."""

    iter_artifact: PathLike
    remove_intermediate: bool


FOR_COMMANDS = list(CheckKeywords.__annotations__)[:6]


def _codes(options: CheckKeywords, keyword: str) -> list[int]:
    codes = listed(options.get(keyword))
    if not all(isinstance(code, int) and -64 <= code <= 255 for code in codes):
        raise InvalidError(
            f"{keyword} takes exit codes up to 255, or a signal's number negated, not {codes}"
        )
    return codes


def _words(command: Any) -> list[Any]:
    import shlex

    if not isinstance(command, Iterable | os.PathLike):
        raise TypeError(f"check must be a command or a function, not {command!r:.60}")
    try:
        words = shlex.split(command) if isinstance(command, str) else listed(command)
    except ValueError as error:
        raise InvalidError(f"the check {command!r:.60} cannot be split: {error}") from None
    if not words:
        raise InvalidError("the search needs a check: a command, or a function")
    return words


def _shower(options: CheckKeywords) -> Callable[[bool, bytes, bytes], None]:
    import logging

    def show(good: bool, out: bytes, err: bytes) -> None:
        if out + err and (
            options.get("show_output") if good else not options.get("hide_fail_output")
        ):
            text = (out + err).decode(errors="replace").rstrip()
            logging.getLogger("plumb").info("The check printed:\n%s", text)

    return show


def _asker(function: Callable[..., object], inputs: str | None) -> Callable[[bytes | None], bool]:
    def ask(path: bytes | None) -> bool:
        import numpy as np

        answer = function() if path is None else function(Candidate(os.fsdecode(path), inputs))
        # Whatever was made of a forgotten `return`, the search would end on a wrong answer.
        if not isinstance(answer, bool | np.bool_ | Report):
            raise TypeError(f"it must return True for good or False for bad, not {answer!r}")
        return bool(answer)

    return ask


class Check:
    """A check as the library takes it. A function's files go into `folder`."""

    def __init__(
        self,
        check: CheckLike | RepeatedCheck,
        options: CandidateKeywords,
        folder: str,
        candidate: str,
        inputs: PathLike | None,
    ) -> None:
        for one, other in ("fail_code", "ignore_fail_code"), ("show_output", "hide_fail_output"):
            if options.get(one) and options.get(other):
                raise InvalidError(f"give {one} or {other}, not both")
        if not (options.get("check_timeout") or 0) >= 0:
            raise InvalidError("check_timeout cannot be negative; 0 means no limit")
        keep = not switch(options, "remove_intermediate", True)
        folder = folder if callable(check) and not keep else ""
        path = options.get("iter_artifact") or os.path.join(folder, candidate)
        self.inputs = os.fsdecode(inputs or os.path.join(folder, "polygraphy_debug_inputs.npz"))
        self.ask = _asker(check, self.inputs) if callable(check) else None
        self.fields: dict[str, object] = {
            "candidate": path,
            "keep_candidate": keep,
            "iteration_info": options.get("iter_info"),
            "artifacts": listed(options.get("artifacts")),
            "artifacts_dir": options.get("art_dir"),
            "ask": self.ask,
        }
        own = [path, self.inputs, *listed(options.get("iter_info"))]
        self.files = [os.fsdecode(name) for name in own + listed(options.get("artifacts"))]
        if not self.ask:
            self.fields |= {
                "command": _words(check),
                "fail_codes": _codes(options, "fail_code"),
                "good_codes": _codes(options, "ignore_fail_code"),
                "fail_patterns": listed(options.get("fail_regex")),
                "timeout_s": options.get("check_timeout"),
                "show": _shower(options),
            }
        elif unused := [keyword for keyword in FOR_COMMANDS if options.get(keyword)]:
            raise InvalidError(f"{unused[0]} is for a check that is a command, and not a function")
