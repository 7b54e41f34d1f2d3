"""The questions and orders that go to Kafka's admin interface, each with a deadline."""

import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from projector.engine.clients import Clients
from projector.engine.names import TopicPlan
from projector.problems import Halted

TIMEOUT = 5.0
Partition = tuple[str, int]
Place = Literal["start", "stable", "end"]
"""`stable` is as far as a read_committed consumer can go now; `end` is the true high watermark."""


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: int

    @property
    def all(self) -> list[Partition]:
        return [(self.name, partition) for partition in range(self.partitions)]


class Admin:
    """May be shared between threads."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    @cached_property
    def _client(self) -> AdminClient:
        return self._clients.admin()

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those that exist, as a broker says now and not from a cache."""
        wanted = list(dict.fromkeys(names))
        futures = self._client.describe_topics(TopicCollection(wanted), request_timeout=TIMEOUT) if wanted else {}
        found = self._results(futures, KafkaError.UNKNOWN_TOPIC_OR_PART)
        return {name: Topic(name, str(topic.topic_id), len(topic.partitions)) for name, topic in found.items()}

    def permissions(self, names: Iterable[str]) -> dict[str, set[str]]:
        """What this user may do to each topic, spelled as in an ACL. One that does not exist may be left out."""
        wanted = TopicCollection(list(dict.fromkeys(names)))
        futures = self._client.describe_topics(wanted, request_timeout=TIMEOUT, include_authorized_operations=True)
        allowed: dict[str, set[str]] = {}
        for name, future in futures.items():
            try:
                for topic in self._results({name: future}, KafkaError.UNKNOWN_TOPIC_OR_PART).values():
                    allowed[name] = {one.name.title().replace("_", "") for one in topic.authorized_operations or ()}
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise
                allowed[name] = set()
        return allowed

    def offsets(self, partitions: Collection[Partition], place: Place | int) -> dict[Partition, int]:
        """A number is a time: it gives the first offset from then on, or -1 if there is none."""
        if not partitions:
            return {}
        if isinstance(place, int):
            spec = OffsetSpec.for_timestamp(max(place, 0))
        else:
            spec = OffsetSpec.earliest() if place == "start" else OffsetSpec.latest()
        isolation = IsolationLevel.READ_UNCOMMITTED if place == "end" else IsolationLevel.READ_COMMITTED
        found = self._list_offsets(partitions, spec, isolation)
        # The client also gives -1, and no error, for a partition whose leader it could not reach.
        if unanswered := [partition for partition, offset in found.items() if offset < 0]:
            if not isinstance(place, int):
                raise KafkaException(KafkaError(KafkaError._TRANSPORT, "a partition's leader gave no offset"))
            self.offsets(unanswered, "end")
            found |= self._list_offsets(unanswered, spec, isolation)
        return found

    def _list_offsets(
        self, partitions: Collection[Partition], spec: OffsetSpec, isolation: IsolationLevel
    ) -> dict[Partition, int]:
        asked, deadline = {TopicPartition(*partition): spec for partition in partitions}, time.monotonic() + TIMEOUT
        while True:
            futures = self._client.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
            try:
                return {(at.topic, at.partition): found.offset for at, found in self._results(futures).items()}
            except KafkaException as error:
                # The client does not wait for the leader of a new topic, or for one that has just been elected.
                if error.args[0].code() not in _NEW_LEADER or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def offset(self, topic: str, partition: int, place: Place) -> int:
        return self.offsets([(topic, partition)], place)[topic, partition]

    def setting(self, topics: Iterable[str], name: str) -> dict[str, str]:
        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        found = self._results(self._client.describe_configs(resources, request_timeout=TIMEOUT))
        return {resource.name: config[name].value for resource, config in found.items()}

    def create(self, plan: TopicPlan, replication_factor: int | None) -> None:
        topic = NewTopic(plan.name, plan.partitions, replication_factor or -1, config=plan.config)
        futures = self._client.create_topics([topic], request_timeout=3 * TIMEOUT, operation_timeout=2 * TIMEOUT)
        try:
            self._results(futures, KafkaError.TOPIC_ALREADY_EXISTS)
        except KafkaException as error:
            if error.args[0].code() not in _REFUSED_TOPIC:
                raise
            raise Halted(
                "TopicRefused",
                f"Kafka will not create {plan.name} ({error.args[0].str()}). Change spec.kafka.internalTopics.",
            ) from None

    def trim(self, offsets: Mapping[Partition, int]) -> None:
        partitions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        self._results(self._client.delete_records(partitions, request_timeout=TIMEOUT, operation_timeout=TIMEOUT))

    def busy_groups(self, groups: Iterable[str]) -> list[str]:
        """Those that have members."""
        wanted = list(dict.fromkeys(groups))
        futures = self._client.describe_consumer_groups(wanted, request_timeout=TIMEOUT) if wanted else {}
        return [name for name, group in self._results(futures, KafkaError.GROUP_ID_NOT_FOUND).items() if group.members]

    def delete_topic(self, name: str) -> None:
        futures = self._client.delete_topics([name], request_timeout=3 * TIMEOUT, operation_timeout=2 * TIMEOUT)
        self._results(futures, KafkaError.UNKNOWN_TOPIC_OR_PART)

    def delete_group(self, name: str) -> None:
        futures = self._client.delete_consumer_groups([name], request_timeout=TIMEOUT)
        self._results(futures, KafkaError.GROUP_ID_NOT_FOUND)

    def _results(self, futures: Mapping[Any, Future[Any]], harmless: int | None = None) -> dict[Any, Any]:
        results = {}
        try:
            for key, future in futures.items():
                try:
                    results[key] = future.result(4 * TIMEOUT)
                except KafkaException as error:
                    if error.args[0].code() != harmless:
                        raise
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
        finally:
            self._client.poll(0)  # Delivers the link failures that explain a time-out.
        return results


_NEW_LEADER = {KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.OFFSET_NOT_AVAILABLE}
_REFUSED_TOPIC = {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}
