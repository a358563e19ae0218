"""A pipe's requests and answers over HTTP, for its Ray Serve deployment."""

import asyncio
import base64
import io
import json
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from .._base.errors import QueueFull, need

JSON, NPY, BYTES = "application/json", "application/x-npy", "application/octet-stream"
# Reading or writing more than this would hold up the event loop.
LARGE_BYTES = 1 << 16
# Any other failure of a request is 400. The first that fits counts.
STATUSES = ((QueueFull, 503), (TimeoutError, 504), (MemoryError, 500))


def _array_of(values: Any, dtype: Any = None) -> Any:
    array = np.asarray(values, dtype=dtype)
    if array.dtype.kind not in "biuf":
        raise ValueError("an array must hold numbers")
    return array.astype(np.float32) if dtype is None and array.dtype.kind == "f" else array


def _data_of(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"base64"}:
        return base64.b64decode(value["base64"], validate=True)
    if isinstance(value, dict) and "values" in value and value.keys() <= {"values", "dtype"}:
        return _array_of(value["values"], value.get("dtype"))
    if isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        return [_data_of(item) for item in value]
    return _array_of(value) if isinstance(value, list) else value


def _read(body: bytes, kind: str) -> dict[str, Any]:
    if kind == NPY:
        return {"data": np.lib.format.read_array(io.BytesIO(body), allow_pickle=False)}
    if kind != JSON:
        return {"data": body}
    request = json.loads(body)
    if not isinstance(request, dict) or "data" not in request:
        raise ValueError('it must be an object with "data"')
    return request | {"data": _data_of(request["data"])}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _can_be_sent(value: Any) -> bool:
    try:
        json.dumps(value, default=_plain)
    except (TypeError, ValueError):
        return False
    return True


def _write(answer: dict[str, Any], accepted: str) -> tuple[bytes, str]:
    result = answer.get("result")
    if NPY in accepted and isinstance(result, np.ndarray):
        file = io.BytesIO()
        np.save(file, result, allow_pickle=False)
        return file.getvalue(), NPY
    if BYTES in accepted and isinstance(result, bytes):
        return result, BYTES
    # What stages leave for each other, such as a function, is of no use to a client.
    sent = {key: value for key, value in answer.items() if key == "result" or _can_be_sent(value)}
    return json.dumps(sent, default=_plain).encode(), JSON


def _is_small(answer: dict[str, Any]) -> bool:
    return all(
        getattr(value, "nbytes", len(value) if isinstance(value, bytes | str) else LARGE_BYTES)
        < LARGE_BYTES // 16
        for value in answer.values()
    )


async def answer_http(
    request: Any, infer: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]
) -> Any:
    responses = need("starlette.responses", "ray")

    def refusal(status: int, cause: object) -> Any:
        return responses.JSONResponse({"error": str(cause)}, status)

    if request.method != "POST":
        return refusal(405, "send a request with POST")
    body = await request.body()
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    accepted = request.headers.get("accept", "").lower()
    try:
        is_small = len(body) < LARGE_BYTES
        asked = _read(body, kind) if is_small else await asyncio.to_thread(_read, body, kind)
    except Exception as error:  # NumPy lets out whatever Python's own parser makes of a header.
        return refusal(400, f"the body is not valid {kind}: {error}")
    try:
        answer = await infer({**request.query_params, **asked})
    except (RuntimeError, LookupError, ValueError, TypeError, TimeoutError, MemoryError) as error:
        return refusal(next((s for t, s in STATUSES if isinstance(error, t)), 400), error)
    if "result" not in answer:
        cause = answer.get("error", "a stage gave no result")
        return refusal(422, cause.decode(errors="replace") if isinstance(cause, bytes) else cause)
    try:
        content, media_type = (
            _write(answer, accepted)
            if _is_small(answer)
            else await asyncio.to_thread(_write, answer, accepted)
        )
    except (TypeError, ValueError) as error:
        return refusal(500, f"the result cannot be sent: {error}")
    return responses.Response(content, media_type=media_type)
