"""The parts of `plumb.ray`."""
