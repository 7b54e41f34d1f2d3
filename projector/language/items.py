"""A page item, as both the HTTP API and `preview` show it."""

import msgspec

from projector.language.times import format_time


def item_json(key: bytes, row: bytes, window: tuple[int, int] | None) -> bytes:
    """One line of JSON. `window` is its start and end in epoch milliseconds."""
    # JSON allows a raw line break only between tokens, where it means nothing.
    item = b'{"key":%b,"value":%b' % (msgspec.json.encode(key.decode()), row.translate(None, b"\r\n"))
    if window is None:
        return item + b"}"
    start, end = map(format_time, window)
    return item + b',"window":%b}' % msgspec.json.encode({"start": start, "end": end})
