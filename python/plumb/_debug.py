"""The public names of one area."""

__all__: list[str] = []
