"""Everything that is stored is a MessagePack array whose first element is its format version."""

from typing import Generic, Protocol, TypeVar

import msgspec

from projector.problems import Halted


class Versioned(msgspec.Struct, array_like=True):
    """Later releases may append fields with defaults. Any other change takes a new version."""

    format: int


class _HasFormat(Protocol):
    format: int


T = TypeVar("T", bound=_HasFormat)
encode = msgspec.msgpack.encode


class Format(Generic[T]):
    def __init__(self, type_: type[T], version: int, what: str) -> None:
        self.version, self._what = version, what
        self._decode = msgspec.msgpack.Decoder(type_).decode

    def decode(self, data: bytes) -> T:
        try:
            decoded = self._decode(data)
        except msgspec.DecodeError:
            raise unreadable(data, self.version, self._what) from None
        if decoded.format != self.version:
            raise unreadable(data, self.version, self._what)
        return decoded


def unreadable(data: bytes, known: int, what: str) -> Halted:
    try:
        version = msgspec.msgpack.decode(data, type=Versioned).format
    except msgspec.DecodeError:
        version = 0
    if version > known:
        return Halted(
            "NewerFormat",
            f"{what} has format version {version}; this release reads up to {known}. Run the release that wrote it.",
        )
    return Halted(
        "ForeignData",
        f"{what} was not written by a projector. Stop whatever wrote it, then set a new spec.revision to rebuild.",
    )
