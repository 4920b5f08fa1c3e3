"""Frozen dataclasses to JSON and back, under the keys in `names`.

Unknown keys are ignored and missing ones take the field's default. So a field with a default can be
added to a format without a new version.
"""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, TypeVar

from kmatrix.formats import names

T = TypeVar("T")


def encode(value: object) -> bytes:
    return json.dumps(value, default=_as_object, separators=(",", ":"), allow_nan=False).encode()


def decode(kind: type[T], data: bytes) -> T:
    """Raises ValueError unless `data` has the shape of `kind`."""
    try:
        return typing.cast(T, _build(kind, json.loads(data)))
    except (TypeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


@functools.cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    """The key, name and type of each. A class from outside `formats` is for our own processes alone."""
    types_ = {field.name: field.type for field in dataclasses.fields(kind)}
    listed = names.KEYS[kind.__name__].split() if kind.__module__.startswith("kmatrix.formats.") else types_
    keys = {word.rpartition("=")[2]: word.partition("=")[0] for word in listed}
    if unmatched := keys.keys() ^ types_.keys():
        raise LookupError(f"names.KEYS and the class {kind.__name__} disagree about {sorted(unmatched)}")
    return [(key, name, types_[name]) for name, key in keys.items()]


def _as_object(value: Any) -> dict[str, Any]:
    return {key: getattr(value, name) for key, name, _ in _fields(value.__class__)}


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
        return kind(**{name: _build(t, value[key]) for key, name, t in _fields(kind) if key in value})
    raise TypeError(f"{value!r:.60} is not {getattr(kind, '__name__', kind)}")
