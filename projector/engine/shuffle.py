"""The shuffle's messages, and how route packs records into them. No I/O."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from zlib import crc32

import msgspec

from projector.language.events import MAX_ROW_BYTES, Bad, Event, Extracted, Halt, Record
from projector.language.program import Program
from projector.versioned import Format, Versioned, encode

MESSAGE_BYTES = 900 << 10
_MOST_RECORDS = 1 << 17


class Rejected(msgspec.Struct, array_like=True):
    offset: int
    cause: str
    message: str
    payload: tuple[bytes | None, bytes | None] | None = None
    """The record's key and value, if dead letters are to hold them."""


class Range(msgspec.Struct, array_like=True, gc=False):
    """One shard's share of the offsets from `start` to below `end`."""

    topic: str
    partition: int
    generation: int
    origin: int
    """Where this generation of the partition starts, for a shard that has not heard of it yet."""
    start: int
    end: int
    read: list[tuple[int, int]]
    """The half-open runs of offsets that held a record, whichever shard it went to."""
    timestamp: int | None
    events: list[Event]
    bad: list[Rejected]
    ignored: dict[str, list[int]]


class Parcel(Versioned):
    logic: int
    ranges: list[Range]
    warnings: set[str]


PARCEL = Format(Parcel, 1, "A shuffle message")


@dataclass
class Lane:
    """Route's place in one source partition."""

    topic: str
    partition: int
    generation: int
    origin: int
    next: int
    stride: int = 4096
    """How many records to extract at once, so that a shard's share fits in a message."""


def runs(records: Sequence[Record]) -> list[tuple[int, int]]:
    if not records:
        return []
    first, last = records[0].offset(), records[-1].offset()
    if last - first + 1 == len(records):
        return [(first, last + 1)]
    return runs(records[: len(records) // 2]) + runs(records[len(records) // 2 :])


class Packer:
    """Gives every shard every range. Events that one `extract` returned stay in one message, since it may have left
    out others for their sake."""

    def __init__(self, program: Program, logic: int) -> None:
        spec = program.spec
        self._program, self._logic, self._shards = program, logic, spec.shards
        self._halts = spec.on_bad_record == "Halt"
        self._keeps_payload = spec.on_bad_record == "DeadLetter" and spec.dead_letter.include_payload
        self._ranges: list[list[bytes]] = [[] for _ in range(spec.shards)]
        self._warnings: set[str] = set()

    def add(self, lane: Lane, records: Sequence[Record], end: int, now: int) -> None:
        """Moves the lane to `end`. On Halt, it has moved up to the record that halts it."""
        done = 0
        while True:
            part = records[done : done + lane.stride]
            last = done + len(part) == len(records)
            try:
                size = self._add(lane, part, end if last else part[-1].offset() + 1, now)
            except Halt as halt:
                self.add(lane, part[: bisect_left(part, halt.offset, key=record_offset)], halt.offset, now)
                raise
            if size > MESSAGE_BYTES and len(part) > 1:
                lane.stride = max(1, len(part) * MESSAGE_BYTES // size // 2)
            elif last:
                return
            else:
                done += len(part)
                if size < MESSAGE_BYTES // 3:
                    lane.stride = min(_MOST_RECORDS, lane.stride * 2)

    def parcels(self) -> Iterator[tuple[int, bytes]]:
        """Takes out what was added, as (shard, message)."""
        for shard, ranges in enumerate(self._ranges):
            held: list[msgspec.Raw] = []
            size = 0
            for encoded in ranges:
                if held and size + len(encoded) > MESSAGE_BYTES:
                    yield shard, encode((PARCEL.version, self._logic, held, self._warnings))
                    held, size = [], 0
                held.append(msgspec.Raw(encoded))
                size += len(encoded)
            if held:
                yield shard, encode((PARCEL.version, self._logic, held, self._warnings))
            ranges.clear()
        self._warnings = set()

    def _add(self, lane: Lane, records: Sequence[Record], end: int, now: int) -> int:
        """The size of the largest share. If that is too large and the records can be split, nothing is added."""
        found = self._program.extract(lane.topic, lane.partition, records, now) if records else _NOTHING
        if found.bad and self._halts:
            raise bad_record_halt(lane.topic, lane.partition, found.bad[0])
        shards = self._shards
        shares: list[list[Event]] = [[] for _ in range(shards)]
        for event in found.events:
            shares[crc32(event[1]) % shards].append(event)  # `shard_of`, without the cost of a call.
        timestamp = records[-1].timestamp()[1] if records else None
        head = (lane.topic, lane.partition, lane.generation, lane.origin, lane.next, end, runs(records), timestamp)
        counted = ([rejected(bad, records, self._keeps_payload) for bad in found.bad], found.ignored)
        encoded = [
            encode((*head, events, *(counted if shard == lane.partition % shards else ([], {}))))
            for shard, events in enumerate(shares)
        ]
        size = max(map(len, encoded))
        if size <= MESSAGE_BYTES or len(records) == 1:
            for ranges, share in zip(self._ranges, encoded, strict=True):
                ranges.append(share)
            self._warnings |= found.warnings
            lane.next = end
        return size


def rejected(bad: Bad, records: Sequence[Record], keep_payload: bool) -> Rejected:
    payload = None
    if keep_payload:
        record = records[bisect_left(records, bad.offset, key=record_offset)]
        key, value = record.key(), record.value()
        payload = (key, value) if len(key or b"") + len(value or b"") <= 2 * MAX_ROW_BYTES else None
    return Rejected(bad.offset, bad.cause, bad.message, payload)


def bad_record_halt(topic: str, partition: int, bad: Bad) -> Halt:
    return Halt(
        bad.offset,
        "BadRecord",
        f"The record at {topic}:{partition}:{bad.offset} is bad ({bad.cause}: {bad.message}). "
        "Change the spec to fit it, or set onBadRecord to DeadLetter or Skip.",
    )


def record_offset(record: Record) -> int:
    return record.offset()


_NOTHING = Extracted([], [], {}, set())
