"""Configurations, from dictionaries and TOML, as the settings that the library takes."""

import codecs
import os
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import FileError, InvalidError

Setting = tuple[str | None, str | None, str]


def _text(key: str, value: Any) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple | set) or value is None:
        raise InvalidError(f"{key} is {value!r}; give one number or one text, such as '1,2'")
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings_of(table: Mapping[str, Any], node: str | None = None) -> Iterator[Setting]:
    """A table inside a table is a node too, with a full stop between their names."""
    if node is not None and not table:
        yield node, None, ""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from settings_of(value, str(key) if node is None else f"{node}.{key}")
        else:
            yield node, str(key), _text(key, value)


def by_node(table: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    nodes: dict[str, dict[str, str]] = {}
    for node, key, value in settings_of(table):
        nodes.setdefault(node or "global", {}).update({} if key is None else {key: value})
    return nodes


def parse_toml(path: str | os.PathLike[str]) -> dict[str, dict[str, str]]:
    """Each node's keys as text, with the defaults under "global"."""
    import tomllib

    try:
        with open(os.fspath(path), "rb") as file:
            saved = file.read()
        wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        table = tomllib.loads(saved.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidError(f"{os.fspath(path)} is not valid TOML: {error}") from None
    return by_node(table)
