"""Frozen dataclasses to JSON and back.

Unknown keys are ignored and missing ones take the field's default. So a field with a default can be
added to a format without a new version.
"""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def encode(value: object) -> bytes:
    return json.dumps(value, default=vars, separators=(",", ":"), allow_nan=False).encode()


def decode(kind: type[T], data: bytes) -> T:
    """Raises ValueError unless `data` has the shape of `kind`."""
    try:
        return typing.cast(T, _build(kind, json.loads(data)))
    except (TypeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind)}


def _build(kind: Any, value: Any) -> Any:
    if type(value) is kind:
        return value
    if kind is float and type(value) is int:
        return float(value)
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal and value in inner:
        return value
    if origin is tuple and isinstance(value, list):
        return tuple(_build(inner[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {name: _build(inner[1], item) for name, item in value.items()}
    if origin in (types.UnionType, typing.Union):
        for choice in inner:
            try:
                return _build(choice, value)
            except TypeError:
                continue
    if isinstance(value, dict) and hasattr(kind, "__dataclass_fields__"):
        return kind(**{name: _build(t, value[name]) for name, t in _fields(kind).items() if name in value})
    raise TypeError(f"{value!r:.60} is not {getattr(kind, '__name__', kind)}")
