"""TensorFlow graphs, written field by field so that they need no TensorFlow and may be wrong."""

from pathlib import Path

import numpy as np

# TensorFlow's numbers.
TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "string": 7, "int64": 9, "bool": 10}
TYPES |= {"float16": 19, "resource": 20}


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def dims(shape):
    return b"".join(field(2, field(1, size)) for size in shape)


def of_type(name):
    return field(6, TYPES[name])


def node(name, op, *inputs, **attributes):
    """Each attribute is an AttrValue's bytes. T is float32 unless the node has a dtype."""
    if "dtype" not in attributes:
        attributes.setdefault("T", of_type("float32"))
    parts = [field(1, name), field(2, op), *(field(3, source) for source in inputs)]
    parts += [field(5, field(1, key) + field(2, value)) for key, value in attributes.items()]
    return field(1, b"".join(parts))


def placeholder(name, *shape, dtype="float32"):
    return node(name, "Placeholder", dtype=of_type(dtype), shape=field(7, dims(shape)))


def const(name, shape, values, dtype="float32"):
    """`values` is an array, or the bytes of a TensorProto's fields."""
    values = field(4, values.tobytes()) if isinstance(values, np.ndarray) else values
    tensor = field(1, TYPES[dtype]) + field(2, dims(shape)) + values
    return node(name, "Const", dtype=of_type(dtype), value=field(8, tensor))


def graph(*nodes, path="graph.pb"):
    Path(path).write_bytes(b"".join(nodes) + field(4, field(1, 1000)))
