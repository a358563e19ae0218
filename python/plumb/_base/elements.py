"""Any kind of array as the elements of a tensor, and tensors as NumPy arrays."""

import sys
from typing import Any

from .errors import need
from .hooks import export_array, is_torch

# Plumb's names for the types that NumPy has only through ml_dtypes, and theirs.
_ML_DTYPES = {
    "bfloat16": "bfloat16",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float4e2m1": "float4_e2m1fn",
    **{name: name for name in ("int4", "uint4", "int2", "uint2")},
}
_PACKED_BITS = {"float4e2m1": 4, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2}
_NAMES = {theirs: ours for ours, theirs in _ML_DTYPES.items()}
_NAMES |= {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_CPU = 1  # From DLPack.


def dtype_name(dtype: Any) -> str:
    """Plumb's name for a type that is given as text, or as NumPy or PyTorch has it."""
    name = dtype.__name__ if isinstance(dtype, type) else str(getattr(dtype, "name", dtype))
    name = name.lower().removeprefix("torch.")
    return _NAMES.get(name, name)


def is_array(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__dlpack__") or (hasattr(kind, "__array__") and hasattr(kind, "__len__"))


def _encoded(name: str, item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if isinstance(item, bytes):
        return bytes(item)
    raise TypeError(
        f"{name!r} must be an array of numbers or of text, and holds {type(item).__name__}"
    )


def _described(name: str, array: Any) -> dict[str, Any]:
    numpy = need("numpy")
    if array.dtype.kind in "OSTU":
        items = tuple(_encoded(name, item) for item in array.flat)
        return {"dtype": "string", "dims": array.shape, "elements": items}
    dtype = dtype_name(array.dtype)
    plain = array.dtype.kind in "biufc" and array.dtype.char not in "gG"
    if dtype not in _ML_DTYPES and not (plain and array.dtype.type.__module__ == "numpy"):
        raise TypeError(f"{name!r} is of {array.dtype}, which ONNX lacks; convert it with astype")
    native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    elements = numpy.ascontiguousarray(native).reshape(-1).view(numpy.uint8)
    if bits := _PACKED_BITS.get(dtype):
        lowest = numpy.unpackbits(elements[:, None], axis=1, count=bits, bitorder="little")
        elements = numpy.packbits(lowest, bitorder="little")
    return {"dtype": dtype, "dims": array.shape, "elements": elements}


def _hides_elements(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_hides_elements(item) for item in value if not isinstance(item, int | float))
    return bool(sys.modules["numpy.ma"].is_masked(value))


def as_ndarray(name: str, value: Any) -> Any:
    """As numpy.asarray, but for where that would change what the value says."""
    numpy = need("numpy")
    if "numpy.ma" in sys.modules and _hides_elements(value):
        raise TypeError(f"{name!r} has masked elements, which ONNX lacks; use its filled(value)")
    array = numpy.asarray(value)
    if isinstance(value, numpy.ndarray):
        return array
    # NumPy would turn numbers that stand among text into text, and drop NULs at its end.
    if array.dtype.kind in "SU":
        return numpy.asarray(value, object)
    # It would round integers of which only some need uint64.
    if array.dtype == numpy.float64 and (array >= 2**63).any():
        items = numpy.asarray(value, object)
        if all(isinstance(item, int | numpy.integer) for item in items.flat):
            if (array < 0).any():
                raise TypeError(f"{name!r} holds integers that fit neither int64 nor uint64")
            return items.astype(numpy.uint64)
    return array


def portable(name: str, value: Any, dlpack: bool) -> Any:
    """A DLPack capsule if that is allowed and serves, or else the type, shape and elements."""
    numpy = need("numpy")
    if is_torch(value):
        value = value.detach().to_dense().cpu()
    if hasattr(type(value), "__dlpack__") and not isinstance(value, numpy.ndarray):
        if dlpack and (capsule := export_array(value)) is not None:
            return capsule
        if not hasattr(value, "__array__") and value.__dlpack_device__()[0] == _CPU:
            value = numpy.from_dlpack(value)
    return _described(name, as_ndarray(name, value))


def make_array(tensor: Any, elements: Any) -> Any:
    numpy, dtype, shape = need("numpy"), tensor.dtype, tensor.shape
    if dtype == "string":
        texts = [item.decode(errors="surrogateescape") for item in elements]
        return numpy.array(texts, object).reshape(shape)
    if bits := _PACKED_BITS.get(dtype):
        packed, count = numpy.frombuffer(elements, numpy.uint8), int(numpy.prod(shape))
        spread = numpy.unpackbits(packed, count=count * bits, bitorder="little")
        elements = numpy.packbits(spread.reshape(count, bits), axis=1, bitorder="little")
    kind = getattr(need("ml_dtypes"), _ML_DTYPES[dtype]) if dtype in _ML_DTYPES else dtype
    return numpy.frombuffer(elements, kind).reshape(shape)
