"""From changed records to the Redis edits that keep a shard's hash and its sorted set in step. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from projector.language.state import MEMBER, RECORD_FORMAT, ROW, SEEN, Stored, encode_time
from projector.store.indexes import index_entries
from projector.store.layout import AGING, EXPIRY
from projector.versioned import Format

_RECORD = Format(Stored, RECORD_FORMAT, "A changelog record")
_RECORDS_A_SCRIPT = 500
_BYTES_A_SCRIPT = 1 << 20


@dataclass
class Edit:
    """The work of one script, which blocks readers while it runs."""

    put: list[bytes] = field(default_factory=list)
    """Fields and values, in turn."""
    delete: list[bytes] = field(default_factory=list)
    unlist: list[bytes] = field(default_factory=list)
    enlist: list[bytes] = field(default_factory=list)


def entries(id_: bytes, record: bytes, paths: Sequence[str]) -> list[bytes]:
    """The sorted set's members that depend on a record's content."""
    stored = _RECORD.decode(record)
    found = index_entries(id_, stored.row, paths) if paths and stored.row is not None else []
    if stored.expires is not None:
        found.append((AGING if id_.startswith(SEEN) else EXPIRY) + encode_time(stored.expires) + id_)
    return found


def edits(records: Mapping[bytes, bytes | None], before: Mapping[bytes, bytes], paths: Sequence[str]) -> Iterator[Edit]:
    """At least one edit. A record and its entries are always in the same one."""
    edit, count, size = Edit(), 0, 0
    for id_, record in records.items():
        if count >= _RECORDS_A_SCRIPT or size >= _BYTES_A_SCRIPT:
            yield edit
            edit, count, size = Edit(), 0, 0
        count += 1
        old = before.get(id_)
        was = entries(id_, old, paths) if old is not None else []
        if record is None:
            edit.delete.append(id_)
            edit.unlist += (id_, *was)
            continue
        size += len(record)
        edit.put += (id_, record)
        if old is None and id_.startswith((ROW, MEMBER)):
            edit.enlist.append(id_)
        now = entries(id_, record, paths)
        if now != was:
            edit.unlist += (entry for entry in was if entry not in now)
            edit.enlist += (entry for entry in now if entry not in was)
    yield edit
