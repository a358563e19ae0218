"""Tensors inside tuples, lists, dicts and dataclasses."""

from collections.abc import Iterator, Mapping
from typing import Any

Place = tuple[Any, ...]


def parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by key or index, in the order in which exporters flatten it."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if hasattr(type(value), "__dataclass_fields__"):
        from dataclasses import fields

        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    if hasattr(type(value), "to_legacy_cache"):  # The key-value caches of transformers.
        return parts(value.to_legacy_cache())
    return None


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Everything that is neither a container nor None, with the keys that lead to it."""
    inner = parts(value)
    if inner is not None:
        for key, part in inner.items():
            yield from leaves(part, (*place, key))
    elif value is not None:
        yield place, value
