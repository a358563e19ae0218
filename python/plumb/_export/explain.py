"""Why a module and its export disagree: the export, the runtime, or only rounding."""

import logging
import math
import threading
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from .._base.data import Arrays
from .._base.errors import Error
from .._base.model import Model
from .._base.options import JudgeKeywords, RunnerKeywords
from .._base.result import Result
from .._callables.torch_module import ModuleRunner
from .._debug import Blame, blame
from .._verify import compare, run
from .layers import search_layers
from .verdict import Cause, Explanation, LayerSearch


class Inquiry:
    """About the first iteration that fails."""

    def __init__(
        self,
        module: ModuleRunner,
        model: Model,
        runtime: str,
        result: Result,
        options: Mapping[str, Any],
    ) -> None:
        self.module, self.model, self.runtime, self.result = module, model, runtime, result
        self.judging: Any = {k: v for k, v in options.items() if k in JudgeKeywords.__annotations__}
        self.running: Any = {
            k: v for k, v in options.items() if k in RunnerKeywords.__annotations__
        }
        found, expected = result.outputs
        pairs = enumerate(zip(found, expected, strict=False) if len(expected) > 1 else ())
        first = next((index for index, pair in pairs if not compare(*pair, **self.judging)), 0)
        self.feed, self.expected = result.inputs[first], expected[first]
        self.runtime_name = result.report["runners"][0]["runtime"]
        self.doubts: list[str] = []

    def _compute(self, runner: str, names: list[str] | None = None) -> Arrays:
        done = run(self.model, runner, inputs=self.feed, outputs=names, **self.running)
        self.doubts += [
            f"{warning}. Its faults there would pass for the export's"
            for warning in done.warnings
            if "ONNX Runtime stood in" in warning
        ]
        return done.outputs[0][0]

    def _search(self, runner: str) -> LayerSearch | str:
        return search_layers(
            self.module, self.model, self.feed, lambda names: self._compute(runner, names)
        )

    @cached_property
    def _blame(self) -> Blame | None:
        if self.runtime == "ref":
            return None
        runners = ["ref", self.runtime]
        return blame(self.model, runners, inputs=self.feed, atol=0, rtol=0, **self.running)

    def _runtime_fault(self) -> Explanation | None:
        if self._blame is None or self._blame.verdict != "fault":
            return None
        nodes = ", ".join(f"'{node.node}' ({node.op})" for node in self._blame.culprits[:4])
        lines = (
            f"The runtime is at fault: on Plumb's reference the export matches {self.module.name}",
            f"{self.runtime_name} is wrong on {nodes}",
            f"plumb.blame(model, ['ref', {self.runtime!r}], inputs=result.comparison.inputs) "
            "says more, and writes a bug report",
        )
        culprits = tuple(node.node for node in self._blame.culprits)
        return Explanation("runtime", lines, culprits=culprits)

    def _layer_fault(self, cause: Cause, headline: str, search: LayerSearch) -> Explanation:
        if search.unmatched or search.difference is None:
            reason = f"Its layers cannot be matched with the nodes: {search.unmatched}"
            return Explanation(cause, (headline, reason))
        return Explanation(cause, (headline, *search.difference.lines()), search.difference)

    def _no_fault(self, search: LayerSearch) -> Explanation:
        needed = [tensor.passing_atol for tensor in self.result.tensors if not tensor.passed]
        if not all(map(math.isfinite, needed)):
            return _unexplained(
                "No layer differs, but no tolerance covers these outputs; NaN and infinities match "
                "only with nans_compare_equal and infinities_compare_equal"
            )
        if self._blame is not None and self._blame.verdict == "unexplained":
            return _unexplained(f"No layer differs. Of {self.runtime_name}: {self._blame.summary}")
        return Explanation(
            "rounding",
            (
                "No fault was found: rounding has added up to more than the tolerance",
                f"Each of the {search.compared} tensors that enter or leave a layer agrees, given "
                "the same inputs"
                if search.compared and not search.unmatched
                else "The outputs are as near to PyTorch's as its own rounding explains",
            ),
        )

    def explain(self) -> Explanation:
        try:
            exact = self._compute("ref")
        except Error as error:
            search = self._search(self.runtime)
            headline = f"The reference cannot tell the export's faults from the runtime's: {error}"
            if not isinstance(search, str) and search.difference:
                return self._layer_fault("unexplained", headline, search)
            return _unexplained(headline)
        if compare(exact, self.expected, **self.judging) and (fault := self._runtime_fault()):
            return fault
        search = self._search("ref")
        if isinstance(search, str):
            return _unexplained(search)
        if search.difference:
            headline = f"The export is at fault: it differs from {self.module.name} on any runtime"
            return self._layer_fault("export", headline, search)
        if not search.settled:
            return _unexplained("The search for a layer that differs came to no end")
        return self._runtime_fault() or self._no_fault(search)


def _unexplained(reason: str) -> Explanation:
    return Explanation("unexplained", ("The outputs differ, and the cause is not known", reason))


def explain(
    module: ModuleRunner, model: Model, runtime: str, result: Result, options: Mapping[str, Any]
) -> Explanation:
    """The mismatch stands, whatever goes wrong in looking for its cause."""
    logger, thread = logging.getLogger("plumb"), threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    # The inquiry's runs would repeat the comparison's warnings, or speak of inner tensors.
    logger.addFilter(from_elsewhere)
    try:
        inquiry = Inquiry(module, model, runtime, result, options)
        found = inquiry.explain()
        return found._replace(lines=(*found.lines, *inquiry.doubts[:1]))
    except Exception as error:
        return _unexplained(f"Looking for it failed: {type(error).__name__}: {error}")
    finally:
        logger.removeFilter(from_elsewhere)
