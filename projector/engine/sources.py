"""Reads source partitions in batches, for route and for forwards."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from projector.engine.admin import Partition
from projector.engine.context import Projection
from projector.engine.errors import Again
from projector.engine.ledger import Revision
from projector.engine.logs import drain, offset_of, sift
from projector.language.events import Record
from projector.problems import Halted

_FOR_SOURCES = {"enable.partition.eof": True, "queued.min.messages": 50_000, "queued.max.messages.kbytes": 8192}
_A_READ = 5000
_BATCH_RECORDS = 100_000
_BATCH_BYTES = 16 << 20
_PLACE_IS_GONE = {
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}

Batch = dict[Partition, tuple[Sequence[Record], int]]
"""For each partition that has moved: its records, and the offset that it has reached."""


def data_lost(partition: Partition, first: int, last: int) -> Halted:
    return Halted(
        "SourceDataLost",
        f"Partition {partition[1]} of {partition[0]} has lost offsets {first}-{last}. "
        "Set onDataLoss to Earliest or Latest to go on without them.",
    )


def check_identity(projection: Projection, revision: Revision, topics: Iterable[str]) -> None:
    """The client follows a re-created topic in silence, so call this between reading records and using them."""
    wanted = set(topics)
    found = projection.admin.topics(wanted)
    if any(topic not in found or found[topic].id != revision.sources[topic].id for topic in wanted):
        raise Again(1)


@contextmanager
def read_sources(projection: Projection, revision: Revision, offsets: Mapping[Partition, int]) -> Iterator["Sources"]:
    with projection.clients.consumer(_FOR_SOURCES) as consumer:
        consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])
        yield Sources(projection, revision, consumer, dict(offsets))


class Sources:
    def __init__(
        self, projection: Projection, revision: Revision, consumer: Consumer, offsets: dict[Partition, int]
    ) -> None:
        self._projection, self._revision, self._consumer, self._offsets = projection, revision, consumer, offsets
        self._interval = projection.spec.commit_interval / 1000
        self._last_batch = 0.0

    def leave(self, partition: Partition) -> None:
        del self._offsets[partition]
        self._consumer.pause([TopicPartition(*partition)])

    def next(self) -> Batch:
        """Empty after a short wait if nothing has come."""
        records, reached = self._gather()
        batch: Batch = {}
        # The position also moves over markers and aborted records, which never show as messages.
        for place in self._consumer.position([TopicPartition(*partition) for partition in self._offsets]):
            partition = (place.topic, place.partition)
            read, start = records.get(partition, []), self._offsets[partition]
            if read and offset_of(read[0]) < start:
                raise Again  # The client has gone back by itself, so this is not the log that it was.
            end = max(place.offset, reached.get(partition, 0), offset_of(read[-1]) + 1 if read else 0)
            if end > start:
                batch[partition], self._offsets[partition] = (cast(Sequence[Record], read), end), end
        if batch:
            self._last_batch = time.monotonic()
            check_identity(self._projection, self._revision, (topic for topic, _ in batch))
        return batch

    def _gather(self) -> tuple[dict[Partition, list[Message]], dict[Partition, int]]:
        """A batch ends when nothing more has been fetched, but a busy source gives at most four an interval."""
        records: dict[Partition, list[Message]] = {}
        reached: dict[Partition, int] = {}
        messages = drain(self._consumer, _A_READ, 0.2)
        count, size, deadline = 0, 0, time.monotonic() + self._interval
        while messages:
            count, size = count + len(messages), size + sum(map(len, messages))
            messages, ends = _sift(messages)
            reached |= {(end.topic() or "", end.partition() or 0): offset_of(end) for end in ends}
            for topic, of_topic in groupby(messages, Message.topic):
                for partition, run in groupby(of_topic, Message.partition):
                    records.setdefault((topic or "", partition or 0), []).extend(run)
            now = time.monotonic()
            if count >= _BATCH_RECORDS or size >= _BATCH_BYTES or now >= deadline:
                break
            messages = self._consumer.consume(_A_READ, max(0.0, min(0.15, self._last_batch + self._interval / 4 - now)))
        return records, reached


def _sift(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    try:
        return sift(messages)
    except KafkaException as error:
        if error.args[0].code() in _PLACE_IS_GONE:
            raise Again(0.5) from None  # Finding the place again, or the steward, names the cause.
        raise
