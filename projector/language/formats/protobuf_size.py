"""Refuses a Protobuf value that would fill memory, before the library has parsed it.

Two bytes make an empty message, for which the parser sets aside room for every field. So a megabyte can claim
gigabytes. Only a value that is long enough to be such a one is counted.
"""

from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from projector.language.formats.logical import MAX_PARTS, too_many_parts
from projector.language.values import MAX_DEPTH, too_deep

_HARMLESS_FIELDS = 8 * MAX_PARTS  # At up to 16 bytes each.


def harmless_length(descriptor: Descriptor) -> int:
    """Data up to this length needs no check."""
    reached, pending = {descriptor}, [descriptor]
    while pending:
        found = {field.message_type for field in pending.pop().fields if field.message_type} - reached
        reached |= found
        pending += found
    return 2 * _HARMLESS_FIELDS // max(1 + len(message.fields) for message in reached)


def check_size(descriptor: Descriptor, data: bytes) -> None:
    """Raises BadValue, or the library's DecodeError."""
    _count(descriptor, _fields(data), 0, 1)


def _fields(data: bytes) -> Any:
    return UnknownFieldSet(Empty.FromString(data))


def _count(descriptor: Descriptor, fields: Iterable[Any], parts: int, depth: int) -> int:
    parts += 1 + len(descriptor.fields)
    if parts > MAX_PARTS:
        raise too_many_parts()
    if depth > MAX_DEPTH:
        raise too_deep()
    for found in fields:
        field = descriptor.fields_by_number.get(found.field_number)
        if field and field.message_type and not isinstance(found.data, int):
            inner = _fields(found.data) if isinstance(found.data, bytes) else found.data  # A group comes parsed.
            parts = _count(field.message_type, inner, parts, depth + 1)
    return parts
