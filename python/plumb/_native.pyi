from collections.abc import Callable, Sequence
from typing import Any, final

version: str

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Pipe:
    def __call__(
        self, requests: dict[str, Any] | Sequence[dict[str, Any]], /, **entries: Any
    ) -> None: ...
    def close(self) -> None: ...
    def _open(
        self,
        settings: tuple[tuple[str | None, str | None, bytes], ...],
        file: bytes,
        stages: tuple[tuple[str, tuple[Any, Any]], ...],
        filters: tuple[tuple[str, tuple[Any, Any]], ...],
        wrap: Callable[[Tensor, Any], Any],
        /,
    ) -> None: ...
    def _submit(
        self, request: dict[str, Any], done: Callable[[Exception | None], None], /
    ) -> None: ...
    def _stats(
        self,
    ) -> list[tuple[str, bytes, tuple[int, int, int, int, int, int, int, float, float]]]: ...
