"""Texts, bytes and numbers as Kafka's own Java serdes write them."""

import struct
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from projector.language.formats.logical import bytes_text, double_value, nearest_double, parse_bytes, whole_number
from projector.language.values import BadValue, dumps, kind_of

_DOUBLE = struct.Struct(">d")


def read_string(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise BadValue("InvalidUTF8", "not valid UTF-8; binary data needs a format such as Bytes or Int64") from None


def _sized(data: bytes, size: int, name: str) -> bytes:
    if len(data) != size:
        raise BadValue("InvalidLength", f"{name} takes {size} bytes, and there are {len(data)}")
    return data


READERS: dict[str, Callable[[bytes], Any]] = {
    "String": read_string,
    "Bytes": bytes_text,
    "Int32": lambda data: int.from_bytes(_sized(data, 4, "Int32"), signed=True),
    "Int64": lambda data: int.from_bytes(_sized(data, 8, "Int64"), signed=True),
    "Double": lambda data: double_value(_DOUBLE.unpack(_sized(data, 8, "Double"))[0]),
}


def _write_string(value: Any) -> bytes:
    if type(value) in (bool, int, Decimal):
        return dumps(value)
    return str.encode(value)


_WRITERS: dict[str, tuple[Callable[[Any], bytes], str]] = {
    "String": (_write_string, "a text, a number or a boolean"),
    "Bytes": (parse_bytes, "a text in base64"),
    "Int32": (lambda value: whole_number(value, 32).to_bytes(4, signed=True), "a whole number of 32 bits"),
    "Int64": (lambda value: whole_number(value, 64).to_bytes(8, signed=True), "a whole number of 64 bits"),
    "Double": (lambda value: _DOUBLE.pack(nearest_double(value)), "a number within the range of a double"),
}


def primitive_writer(name: str) -> Callable[[Any], bytes]:
    convert, expected = _WRITERS[name]

    def write(value: Any) -> bytes:
        try:
            return convert(value)
        except (TypeError, ValueError):
            raise BadValue("DoesNotFit", f"{name} takes {expected}; the value is {kind_of(value)}") from None

    return write
