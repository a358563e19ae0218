"""`plumb plugin`."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from .. import _native
from .._base.data import PathLike, is_path
from .._base.markup import element, table
from .._base.model import Model, ModelLike, model_handle


class PluginMatch(NamedTuple):
    """A part of a model, and the node that is to take its place."""

    plugin: str
    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class PluginMatches(list[PluginMatch]):
    """A list of matches. Leave out those that are not to be replaced."""

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a config.yaml."""
        return cls(_from_json(_native.plugins_load(path)))

    def save(self, path: PathLike) -> None:
        """Writes the config.yaml that `plumb plugin replace` reads."""
        _native.plugins_save(_to_json(self), path)

    def _repr_html_(self) -> str:
        titles = [field.capitalize() for field in PluginMatch._fields]
        return table(titles, self) if self else element("p", "No plug-in matches")


def _from_json(text: str) -> list[PluginMatch]:
    import json

    return [
        PluginMatch(
            plugin["name"],
            plugin["op"],
            plugin["domain"],
            tuple(instance["inputs"]),
            tuple(instance["outputs"]),
            instance["attributes"],
        )
        for plugin in json.loads(text)
        for instance in plugin["instances"]
    ]


def _to_json(matches: Iterable[PluginMatch]) -> str:
    import json

    plugins: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for match in matches:
        if not isinstance(match, PluginMatch):
            raise TypeError(f"a match comes from plumb.match_plugins, and {match!r:.60} does not")
        plugins.setdefault(match[:3], []).append(
            {"inputs": match.inputs, "outputs": match.outputs, "attributes": match.attributes}
        )
    listed = [
        {"name": name, "op": op, "domain": domain, "instances": instances}
        for (name, op, domain), instances in plugins.items()
    ]
    return json.dumps(listed, ensure_ascii=False, allow_nan=False)


def match_plugins(
    model: ModelLike,
    plugin_dir: PathLike,
    *,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
) -> PluginMatches:
    """Finds the parts of a model that each `plugin_dir/NAME/pattern.onnx` describes."""
    options = {"folder": plugin_dir, "include": include, "exclude": exclude}
    return PluginMatches(_from_json(_native.plugins_match(model_handle(model), options)))


def replace_plugins(model: ModelLike, matches: Iterable[PluginMatch] | PathLike) -> Model:
    """Puts one node in the place of each match, or of each that a config.yaml lists.

    The new model is not verified, since that needs the plug-ins. Compare the two with `run`."""
    given: Any = matches
    text = _native.plugins_load(given) if is_path(given) else _to_json(given)
    return Model(_native.plugins_replace(model_handle(model), text))
