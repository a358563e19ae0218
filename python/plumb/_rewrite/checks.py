"""`plumb check`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal, NamedTuple, Unpack

from .. import _native
from .._base.data import PathLike, count_of, is_path
from .._base.help import lists
from .._base.model import ModelLike, model_handle
from .._base.options import (
    CriteriaKeywords,
    InputKeywords,
    Keywords,
    RunnerKeywords,
    check_keywords,
    criteria,
    input_fields,
    runner_options,
    switch,
)
from .._base.report import Report


class LintKeywords(InputKeywords, RunnerKeywords, total=False):
    strict: bool | None


class BatchKeywords(LintKeywords, CriteriaKeywords, total=False):
    pass


class Finding(NamedTuple):
    """`source` is the stage that found it. `node` and `op` are None if it is about no one node."""

    level: Literal["info", "warning", "fault"]
    source: str
    node: str | None
    op: str | None
    message: str


class Findings(Report):
    """What a check found. It is false if any finding is a fault."""

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(
            Finding(
                "fault" if entry["level"] == "exception" else entry["level"],
                entry["source"],
                entry.get("nodes", [None])[0],
                entry.get("op"),
                entry["message"],
            )
            for entry in self.report[
                "lint_entries" if "lint_entries" in self.report else "findings"
            ]
        )

    @property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.level == "fault")

    @property
    def warnings(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.level == "warning"]

    def __repr__(self) -> str:
        counts = count_of(len(self.faults), "fault"), count_of(len(self.warnings), "warning")
        return f"{super().__repr__()[:-1]}: {', '.join(counts)}>"


def _fields(runner: str | None, options: Keywords) -> dict[str, Any]:
    return {
        "runner": runner,
        "runner_options": runner_options(options),
        "strict": switch(options, "strict"),
        **input_fields(options),
    }


@lists(LintKeywords)
def lint(
    model: ModelLike,
    *,
    runner: str | None = None,
    external_data_dir: PathLike | None = None,
    **options: Unpack[LintKeywords],
) -> Findings:
    """Finds all that is wrong with a model, each fault with its node, as `plumb check lint` does.

    A file that is there but is no model is a fault too."""
    check_keywords("lint", options, LintKeywords)
    fields = _fields(runner, options)
    if not is_path(model):
        return Findings(_native.lint_model(model_handle(model, external_data_dir), fields))
    fields["model_options"] = {"data_dir": external_data_dir}
    return Findings(_native.lint_file(model, fields))


@lists(BatchKeywords)
def check_batch(
    model: ModelLike, *, runner: str | None = None, **options: Unpack[BatchKeywords]
) -> Findings:
    """Says whether each sample along axis 0 gets the answer that it would get alone.

    If not, a fault names the node that mixes them."""
    check_keywords("check_batch", options, BatchKeywords)
    fields = {**_fields(runner, options), "criteria": criteria(options)}
    return Findings(_native.check_batch(model_handle(model), fields))
