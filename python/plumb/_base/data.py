"""The shapes that inputs and results may be given in, as the library takes them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _native
from .elements import is_array
from .errors import InvalidError
from .markup import printable

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any

PathLike = str | os.PathLike[str]
Arrays = dict[str, Array]
# One iteration is a dict of arrays, an array, or a tuple or a list of arrays. Several are a list or
# another iterable of dicts. Or they are in a file, or in a list of files.
DataLike = Any


def some_of(names: list[str]) -> str:
    """The names of tensors, for a repr."""
    return ", ".join(names) if len(names) < 5 else f"{len(names)} tensors"


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Series(list[Arrays]):
    """A dict of arrays for each iteration, under the name of the runner that gave them."""

    def __init__(self, iterations: Iterable[Arrays] = (), name: str = "") -> None:
        super().__init__(iterations)
        self.name = name

    def __repr__(self) -> str:
        names = f" of {some_of(list(self[0]))}" if self else ""
        title = f"plumb.Series {self.name}".rstrip()
        return printable(f"<{title}: {count_of(len(self), 'iteration')}{names}>")


class HasOutputs:
    """Stands for its `outputs` wherever results are wanted."""

    @property
    def outputs(self) -> list[Series]:
        raise NotImplementedError


def series_of(pairs: Iterable[tuple[str, list[Arrays]]]) -> list[Series]:
    return [Series(iterations, name) for name, iterations in pairs]


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def listed(value: Any) -> list[Any]:
    """One value, several or None as a list."""
    if value is None:
        return []
    is_one = isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def _is_list_of(value: Any, test: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(test, value))


def paths_in(data: DataLike) -> list[PathLike] | None:
    return [data] if is_path(data) else list(data) if _is_list_of(data, is_path) else None


def unnamed(value: Any) -> list[Any] | None:
    """The arrays of one iteration that has no names."""
    if _is_list_of(value, is_array):
        return list(value)
    if _is_list_of(value, lambda item: isinstance(item, Mapping | Series | HasOutputs)):
        return None
    nested = isinstance(value, list | tuple | range | str | bytes)
    return [value] if is_array(value) or nested or not isinstance(value, Iterable) else None


def named(value: Any) -> Arrays:
    """One iteration. The library pairs arrays that have numpy.savez's names by their position."""
    if isinstance(value, Mapping):
        return dict(value)
    arrays = unnamed(value)
    if arrays is None:
        raise TypeError(f"an iteration must be a dict of arrays, not {type(value).__name__}")
    return {f"arr_{place}": array for place, array in enumerate(arrays)}


def by_name(names: list[str], arrays: tuple[Any, ...], named: Arrays) -> Arrays:
    """A call's arguments: arrays in the order of `names`, or by name, or one dict of them."""
    if len(arrays) == 1 and isinstance(first := arrays[0], Mapping):
        return {**first, **named}
    if len(arrays) > len(names) or not named.keys().isdisjoint(names[: len(arrays)]):
        raise InvalidError(f"the inputs are {', '.join(names)}; give each of them once")
    return dict(zip(names, arrays, strict=False)) | named


def iterations(data: DataLike) -> list[Arrays] | Iterator[Arrays]:
    """An iterable is read only as the library asks, since it may fill one array again and again."""
    if isinstance(data, HasOutputs):
        raise TypeError("a result has both inputs and outputs; give its .inputs")
    if isinstance(data, list | tuple) and (not data or unnamed(data) is None):
        return [named(item) for item in data]
    return [named(data)] if isinstance(data, Mapping) or unnamed(data) else map(named, data)


def results(data: DataLike, name: str) -> list[tuple[str, Any]]:
    """The series in one argument, each with its name."""
    if isinstance(data, HasOutputs):
        if not data.outputs:
            raise InvalidError("that result holds no outputs; only one of plumb.run does")
        data = data.outputs
    if is_path(data):
        return [(os.fsdecode(data), _native.data_load(data, True))]
    if _is_list_of(data, lambda item: isinstance(item, Series | HasOutputs | os.PathLike)):
        return [pair for place, item in enumerate(data) for pair in results(item, f"{name}{place}")]
    return [((data.name or name) if isinstance(data, Series) else name, iterations(data))]
