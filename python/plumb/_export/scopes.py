"""Which of a module's layers each exported node came from."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from .._base.model import Model, Node

NAME_SCOPES = "pkg.torch.onnx.name_scopes"
# These may give something new each time, though they name no input that does.
NEVER_CONSTANT = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")


def short_name(path: str) -> str:
    """What a scope calls a module: `layer.3` for `encoder.layer.3`."""
    atoms = path.split(".")
    named = [index for index, atom in enumerate(atoms) if not atom.isdigit()]
    return ".".join(atoms[named[-1] if named else 0 :])


def scope_names(node: Node) -> list[str] | None:
    """The calls that a node was made in, outermost first, as either exporter notes them."""
    if NAME_SCOPES in node.metadata:
        try:
            paths = ast.literal_eval(node.metadata[NAME_SCOPES])
            return [short_name(path.partition("@")[0]) for path in paths[:-1] if path]
        except (ValueError, SyntaxError, TypeError, AttributeError, KeyError):
            return None
    return node.name.split("/")[1:-1] if node.name.startswith("/") else None


@dataclass(eq=False)
class Scope:
    """A place in the tree of calls. Modules of one short name under one caller share it."""

    parent: "Scope | None" = None
    children: dict[str, "Scope"] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)  # Of the module, for each call.
    has_nodes: bool = False
    entries: dict[str, None] = field(default_factory=dict)  # Tensors that its nodes take in,
    exits: dict[str, None] = field(default_factory=dict)  # give out,
    relays: dict[str, None] = field(default_factory=dict)  # or may hand from call to call.

    def child(self, paths: Sequence[str]) -> "Scope":
        """The scope of a module that is called here, and has these names."""
        scope = self.children.setdefault(short_name(paths[0]), Scope(self))
        for alias in paths[1:]:
            self.children.setdefault(short_name(alias), scope)
        return scope

    def lineage(self) -> list["Scope"]:
        return [self, *self.parent.lineage()] if self.parent else [self]

    def nearby(self, depth: int) -> Iterator["Scope"]:
        yield self
        for child in self.children.values() if depth else ():
            yield from child.nearby(depth - 1)

    def follow(self, names: Sequence[str]) -> tuple["Scope", Sequence[str]]:
        """The deepest scope that the names lead to, and those that are left."""
        if not names:
            return self, names
        # The TorchScript exporter numbers a module's later calls: relu, relu_1.
        child = self.children.get(names[0]) or self.children.get(re.sub(r"_\d+$", "", names[0]))
        return child.follow(names[1:]) if child else (self, names)


def _align(root: Scope, names: Collection[Sequence[str]]) -> tuple[Scope, int]:
    """Where the graph's scopes start, and how many to drop, as either side may have a wrapper."""

    def fit(choice: tuple[Scope, int]) -> int:
        start, dropped = choice
        return sum(len(path[dropped:]) - len(start.follow(path[dropped:])[1]) for path in names)

    return max(((start, dropped) for dropped in range(3) for start in root.nearby(2)), key=fit)


class ScopedGraph:
    """A model's nodes, placed in the tree of a module's calls, whose scopes it fills in."""

    def __init__(self, model: Model, root: Scope) -> None:
        self.root = root
        self.nodes = model.nodes
        self.makers = {
            name: i for i, node in enumerate(self.nodes) for name in node.outputs if name
        }
        self.scopes: dict[int, Scope] = {}
        self.uncalled: dict[int, str] = {}  # A node's layer, where PyTorch did not call that.
        self.varying = {value.name for value in model.inputs}
        for node in self.nodes:
            if node.op.startswith(NEVER_CONSTANT) or not self.varying.isdisjoint(node.inputs):
                self.varying.update(filter(None, node.outputs))
        self._place()
        self.matched = any(scope is not root for scope in self.scopes.values())
        self.borders: dict[str, None] = {}
        self._find_borders([value.name for value in model.outputs])

    def _place(self) -> None:
        found = {i: scope_names(node) for i, node in enumerate(self.nodes)}
        named = {i: tuple(names) for i, names in found.items() if names is not None}
        start, dropped = _align(self.root, set(named.values()))
        for index, names in named.items():
            self.scopes[index], rest = start.follow(names[dropped:])
            if rest:
                self.uncalled[index] = rest[0]
            for scope in self._lineage(index):
                scope.has_nodes = True

    def _lineage(self, node: int | None) -> list[Scope]:
        return [self.root] if node not in self.scopes else self.scopes[node].lineage()

    def _find_borders(self, outputs: Iterable[str]) -> None:
        uses: list[tuple[str, int | None]] = [(name, None) for name in outputs]
        uses += [(name, i) for i, node in enumerate(self.nodes) for name in node.inputs]
        for name, reader in uses:
            maker = self.makers.get(name)
            if name not in self.varying and (maker is None or not self.nodes[maker].inputs):
                continue
            made_in, read_in = self._lineage(maker), self._lineage(reader)
            lists = [scope.exits for scope in made_in if scope not in read_in]
            if name in self.varying:
                lists += [scope.entries for scope in read_in if scope not in made_in]
                if lists or len(made_in[0].paths) > 1:
                    lists += [scope.relays for scope in made_in if len(scope.paths) > 1]
            for names in lists:
                names[name] = self.borders[name] = None

    def between(self, known: Collection[str], tensor: str) -> list[int]:
        """The nodes that compute a tensor from the known ones, but for constants and shapes."""
        found: set[int] = set()
        waiting = [tensor]
        while waiting:
            name = waiting.pop()
            index = self.makers.get(name)
            if index is None or index in found or name in known:
                continue
            found.add(index)
            if self.nodes[index].op not in ("Shape", "Size"):
                waiting += self.varying.intersection(self.nodes[index].inputs)
        return sorted(found)
