"""Route: reads source partitions and sends their events to the shards. It needs no transaction, and keeps no state
but the shards' checkpoints: after any failure it starts again from them."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import NoReturn, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from projector.engine.admin import Partition
from projector.engine.context import Projection, now_millis
from projector.engine.errors import Again
from projector.engine.jobs import Job
from projector.engine.lanes import offsets_applied, open_lanes
from projector.engine.ledger import Revision, Start
from projector.engine.logs import drain, offset_of, send, sift
from projector.engine.shuffle import Lane, Packer
from projector.language.events import Halt, Record
from projector.problems import Halted

BACKLOG_LIMIT = 128
"""Route pauses while a shard is this many shuffle messages behind."""

_FOR_SOURCES = {"enable.partition.eof": True, "queued.min.messages": 50_000, "queued.max.messages.kbytes": 8192}
_A_READ = 5000
_BATCH_RECORDS = 100_000
_BATCH_BYTES = 16 << 20
_CHECK_SECONDS = 0.5


def route(
    projection: Projection, revision: Revision, partitions: Sequence[Partition], applied: dict[Partition, int], job: Job
) -> NoReturn:
    """Keeps `applied` up to date with the offset that every shard has reached."""
    lanes = open_lanes(projection, revision, partitions, job)
    with projection.clients.consumer(_FOR_SOURCES) as consumer, projection.clients.producer() as producer:
        Router(projection, revision, consumer, producer, applied, job).run(lanes)


class Router:
    def __init__(
        self,
        projection: Projection,
        revision: Revision,
        consumer: Consumer,
        producer: Producer,
        applied: dict[Partition, int],
        job: Job,
    ) -> None:
        self._projection, self._revision, self._job, self._applied = projection, revision, job, applied
        self._consumer, self._producer = consumer, producer
        self._packer = Packer(projection.program, revision.logic)
        self._interval = projection.spec.commit_interval / 1000
        self._lanes: dict[Partition, Lane] = {}
        self._halted: set[Partition] = set()
        self._delivered = [0] * revision.shards
        self._failure: KafkaError | None = None
        self._probe: tuple[list[int], dict[Partition, int]] | None = None
        self._unchecked = True
        self._sent_at = 0.0

    def run(self, lanes: Sequence[tuple[Lane, int]]) -> NoReturn:
        for lane, offset in lanes:
            self._lanes[lane.topic, lane.partition] = lane
            # This tells the shards of a new partition, or of an accepted loss.
            self._packer.add(lane, [], offset, now_millis())
        self._send({lane.topic for lane, _ in lanes})
        self._consumer.assign([TopicPartition(lane.topic, lane.partition, offset) for lane, offset in lanes])
        began = checked = time.monotonic()
        while True:
            self._job.pulse()
            if moved := self._pack(*self._gather()):
                self._send(moved)
            if moved or time.monotonic() > began + 3:
                self._job.report(None)
            if self._unchecked and time.monotonic() > checked + _CHECK_SECONDS:
                self._check_shards()
                checked = time.monotonic()

    def _gather(self) -> tuple[dict[Partition, list[Message]], dict[Partition, int]]:
        """Records, and the offset that each partition has reached. It ends when nothing more has been fetched, but a
        busy source is sent on at most four times an interval."""
        records: dict[Partition, list[Message]] = {}
        reached: dict[Partition, int] = {}
        messages = drain(self._consumer, _A_READ, 0.2)
        count, size, deadline = 0, 0, time.monotonic() + self._interval
        while messages:
            count, size = count + len(messages), size + sum(map(len, messages))
            messages, ends = self._sift(messages)
            reached |= {(end.topic() or "", end.partition() or 0): offset_of(end) for end in ends}
            for topic, of_topic in groupby(messages, Message.topic):
                for partition, run in groupby(of_topic, Message.partition):
                    records.setdefault((topic or "", partition or 0), []).extend(run)
            now = time.monotonic()
            if count >= _BATCH_RECORDS or size >= _BATCH_BYTES or now >= deadline:
                break
            messages = self._consumer.consume(_A_READ, max(0.0, min(0.15, self._sent_at + self._interval / 4 - now)))
        # The position also moves over markers and aborted records, which never show as messages.
        for place in self._consumer.position([TopicPartition(*partition) for partition in self._lanes]):
            reached[place.topic, place.partition] = max(place.offset, reached.get((place.topic, place.partition), -1))
        return records, reached

    def _sift(self, messages: list[Message]) -> tuple[list[Message], list[Message]]:
        try:
            return sift(messages)
        except KafkaException as error:
            if error.args[0].code() in _PLACE_IS_GONE:
                raise Again(0.5) from None  # Opening the lanes again, or the steward, names the cause.
            raise

    def _pack(self, records: dict[Partition, list[Message]], reached: dict[Partition, int]) -> set[str]:
        moved, now = set(), now_millis()
        for partition, lane in self._lanes.items():
            read = records.pop(partition, [])
            end = max(reached[partition], offset_of(read[-1]) + 1 if read else 0)
            if end <= lane.next or partition in self._halted:
                continue
            if read and offset_of(read[0]) < lane.next:
                raise Again  # The client has gone back by itself, so this is not the log that it was.
            moved.add(lane.topic)
            try:
                self._packer.add(lane, cast(Sequence[Record], read), end, now)
            except Halt as halt:
                self._job.report(Halted(halt.reason, str(halt)).problem, f"{lane.topic}:{lane.partition}")
                self._halted.add(partition)
                self._consumer.pause([TopicPartition(*partition)])
        return moved

    def _send(self, topics: set[str]) -> None:
        """The client follows a re-created topic in silence, so the ids are checked between reading and sending."""
        found = self._projection.admin.topics(topics)
        if any(topic not in found or found[topic].id != self._revision.sources[topic].id for topic in topics):
            raise Again(1)
        for shard, parcel in self._packer.parcels():
            send(self._producer, self._projection.names.shuffle, parcel, None, shard, on_delivery=self._on_delivery)
        self._producer.poll(0)
        self._sent_at, self._unchecked = time.monotonic(), True

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failure = error
        else:
            self._delivered[message.partition() or 0] = offset_of(message) + 1

    def _check_shards(self) -> None:
        """Waits out a backlog. A shard that has read all that was sent and still trails has missed a range."""
        while self._producer.flush(0.5):
            self._job.pulse()
        if self._failure:
            raise KafkaException(self._failure)
        sent = (list(self._delivered), {partition: lane.next for partition, lane in self._lanes.items()})
        delivered, reached = self._probe = self._probe or sent
        while True:
            heads = self._projection.board.heads()
            read = [head.checkpoint.shuffle_offset if head.readable else -BACKLOG_LIMIT for head in heads]
            if all(offset + BACKLOG_LIMIT >= end for offset, end in zip(read, self._delivered, strict=True)):
                break
            self._job.wait(0.05)
        if all(offset >= end for offset, end in zip(read, delivered, strict=True)):
            for partition, lane in self._lanes.items():
                start = Start(lane.generation, lane.origin)
                self._applied[partition] = min(offsets_applied([head.checkpoint for head in heads], partition, start))
                if self._applied[partition] < reached[partition]:
                    raise Again
            self._unchecked, self._probe = self._probe != sent, None


_PLACE_IS_GONE = {
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}
