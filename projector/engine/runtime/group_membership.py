"""Shares tasks between the replicas through a consumer group.

The group decides who works on what. Its consumer is paused and reads no records: each task opens a consumer of its own,
at the offset that stored state gives. A task that outlives its assignment is harmless (route), or fenced by its
transactional id (publish), or also by the group's generation (reduce).
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from projector.engine.kafka.admin import Partition
from projector.engine.kafka.clients import Clients
from projector.engine.runtime.tasks import Task, WorkerReporter
from projector.lifecycle_log import LineType, log_step

Attempt = Callable[[Task], None]
TaskFactory = Callable[[list[Partition]], Mapping[str, Attempt]]
"""Gives the tasks for an assignment, by name. A task whose name is still there after a rebalance keeps running."""
OffsetsFor = Callable[[list[Partition]], dict[Partition, int]]
"""Gives the offsets to commit under an assignment."""

_FOR_MEMBERSHIP = {"partition.assignment.strategy": "cooperative-sticky", "topic.metadata.refresh.interval.ms": 3000}
_STOP_SECONDS = 5
"""How long a rebalance waits for the revoked tasks to finish their batch."""
_LEAVE_SECONDS = 2
"""How long leaving waits for a rebalance that is under way. The client cannot unsubscribe before that has ended."""
_REFUSALS = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError._FATAL,
}


class GroupMember:
    """Keeps one task running for each part of this process's assignment.

    A worker's main thread calls `poll`, and the client calls the `on_` methods from within that call.
    """

    def __init__(self, consumer: Consumer, group: str, reporter: WorkerReporter, task_factory: TaskFactory) -> None:
        self._consumer, self._group, self._reporter, self._task_factory = consumer, group, reporter, task_factory
        self.has_joined = False
        """Whether the group has given it an assignment, even an empty one."""
        self._assignment: set[Partition] = set()
        self._tasks: dict[str, Task] = {}
        self._committed: dict[Partition, int] = {}
        self._metadata = b""

    def poll(self, seconds: float) -> None:
        event = self._consumer.poll(seconds)
        if event is not None and (error := event.error()) and error.code() in _REFUSALS:
            raise KafkaException(error)

    def commit_offsets(self, offsets_for: OffsetsFor) -> None:
        """Commits group offsets for lag monitors and autoscalers. The projector never reads them."""
        known = offsets_for(sorted(self._assignment))
        if known and known != self._committed:
            self._consumer.commit(offsets=[TopicPartition(*partition, at) for partition, at in known.items()])
            self._committed = known

    def on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._metadata = consumer.consumer_group_metadata()
        at_end = [TopicPartition(one.topic, one.partition, OFFSET_END) for one in partitions]
        consumer.incremental_assign(at_end)
        consumer.pause(at_end)
        self.has_joined = True
        self._assignment |= self._log("Assigned", "has assigned", partitions)
        self._reconcile_tasks()

    def on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._assignment -= self._log("Revoked", "has revoked", partitions)
        self._reconcile_tasks()

    def on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._assignment -= self._log("AssignmentLost", "has ended this replica's session and taken", partitions)
        self._reconcile_tasks()

    def leave(self) -> None:
        """Stops the tasks and leaves the group, so that closing the consumer has nothing to revoke.

        If `close` finds a rebalance callback pending, it adds its own and shuts the group down after the first. A
        request made in the second may then get no answer, and the client waits for it with the interpreter lock held.
        That stays possible if a slow rebalance ends just at the deadline, and the supervisor then replaces the process.
        """
        self._task_factory = lambda _: {}
        self._reconcile_tasks()
        self._consumer.unsubscribe()
        deadline = time.monotonic() + _LEAVE_SECONDS
        while (self._assignment or self._consumer.memberid()) and time.monotonic() < deadline:
            self._consumer.poll(0.01)

    def _log(self, type_: LineType, verb: str, partitions: list[TopicPartition]) -> set[Partition]:
        changed = {(one.topic, one.partition) for one in partitions}
        if by_topic := _by_topic(changed):
            listed = "; ".join(f"{topic} {numbers}" for topic, numbers in by_topic.items())
            log_step(type_, f"The group {self._group} {verb} {listed}", group=self._group, partitions=by_topic)
        return changed

    def _reconcile_tasks(self) -> None:
        wanted = self._task_factory(sorted(self._assignment)) if self._assignment else {}
        leaving = [self._tasks.pop(name) for name in list(self._tasks) if name not in wanted]
        for task in leaving:
            task.stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for task in leaving:
            task.thread.join(max(0, deadline - time.monotonic()))
        starting = {name: Task(name, self._reporter, wanted[name]) for name in wanted.keys() - self._tasks.keys()}
        self._tasks |= starting
        for task in self._tasks.values():
            task.group_metadata = self._metadata
        for task in starting.values():
            task.thread.start()


def _by_topic(partitions: Iterable[Partition]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for topic, number in sorted(partitions):
        numbers.setdefault(topic, []).append(number)
    return numbers


@contextmanager
def join(
    clients: Clients, group: str, topics: list[str], reporter: WorkerReporter, task_factory: TaskFactory
) -> Iterator[GroupMember]:
    """When the block ends, the tasks stop and the consumer leaves the group."""
    with clients.consumer(_FOR_MEMBERSHIP, group) as consumer:
        member = GroupMember(consumer, group, reporter, task_factory)
        if topics:
            consumer.subscribe(topics, on_assign=member.on_assign, on_revoke=member.on_revoke, on_lost=member.on_lost)
        try:
            yield member
        finally:
            member.leave()
